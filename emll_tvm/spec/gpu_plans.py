"""What shapes an OpenCL GEMM kernel. No choice here changes the operands' layout."""

from dataclasses import dataclass

# Both operands are reshaped to signed bytes, with K in steps, and padded with zeros. These are as
# in runtime/gpu/product.c.
STEP = 4  # values of K that a dot product takes
QUAD = 4  # rows or columns whose step is one vector load
PADDING = 16  # rows and columns come in multiples of this, which every tile divides

TILE_SIDES = (4, 8, 16)
GROUP_SIDES = (1, 2, 4, 8, 16, 32, 64)
MAX_GROUP = 256
RESULT_TYPES = ("int8", "int16", "int32")  # an unsigned result has the bits of a signed one


@dataclass(frozen=True)
class GpuPlan:
    """The defaults keep 32 sums, within a Mali's registers, in work groups that every GPU takes."""

    rows: int = 4  # of the tile that one work item keeps in registers
    columns: int = 8
    group_rows: int = 8  # work items in a work group
    group_columns: int = 8
    dot: bool = False  # whether it uses cl_arm_integer_dot_product_int8

    @property
    def tile(self) -> str:
        """What shapes the kernel. The work group is given at its launch."""
        return f"{'dot' if self.dot else 'mad'}_{self.rows}x{self.columns}"

    @property
    def name(self) -> str:
        return f"{self.tile} in groups of {self.group_rows}x{self.group_columns}"

    def validate(self) -> None:
        if self.rows not in TILE_SIDES or self.columns not in TILE_SIDES:
            raise ValueError("a tile's rows and columns can be 4, 8 or 16")
        sides = (self.group_rows, self.group_columns)
        if any(side not in GROUP_SIDES for side in sides) or sides[0] * sides[1] > MAX_GROUP:
            raise ValueError(f"a work group has sides of 1 to 64, and at most {MAX_GROUP} items")


def kernel_name(plan: GpuPlan, dtype: str) -> str:
    return f"emll_cl_gemm_{plan.tile}_s{dtype.removeprefix('int')}"
