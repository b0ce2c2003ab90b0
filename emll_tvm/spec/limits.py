"""Sizes that Python and the runtime must agree on. C has each as EMLL_<NAME>, in facts.h."""

MAX_EXTENT = 2**31 - 1  # low enough that no product of two extents overflows
MAX_THREADS = 256
MAX_RECIPES = 32  # in one pack
CACHE_LINE = 64

MAX_ROWS = 8  # of a tile
MAX_COLUMNS = 64  # of a panel
IN_PLACE_ROWS = 4  # of a tile that reads a row-major b where it lies
SHORT_VECTOR = 16  # the columns that an output stage reads at a time
MAX_OPERANDS = 6  # of an element-wise kernel

MATRIX_VECTOR = 64  # the bytes in a vector of the matrix unit, which is the only length in use
MATRIX_ROWS = 32  # of its tile
FEWEST_MATRIX_ROWS, FEWEST_MATRIX_COLUMNS = 4, 16  # fewer would leave most of the unit idle
LONGEST_MATRIX_K = 16384  # of a dynamic product, a strip of which has to fit the scratch whole

BLOCK_SIDE = 4096  # the most rows, and the most columns, in a block
DEPTH_UNIT = 64  # blocks of K end at its multiples, as do the steps and loads of every path

MAX_RANK = 8  # of a model's inputs and outputs
MAX_SYMBOLS = 256  # a model's extents that have a range, and do not follow from others

SCALE_BLOCK = 32  # the quantized weights, or inputs, that usually share a scale
SHORT_SCALE_BLOCK = 16  # the fewest weights that may
SCALE_BLOCK_COLUMNS = 8  # of a panel of such weights
SCALE_BLOCK_HEADER = 32  # the bytes before each block of a; see kernels/compute/scale_blocks.py
