"""Matrix products, of floats and of integers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_letters

import numpy as np

from emll_tvm.graph.importer.operands import (
    eight_bit,
    float_operands,
    may_wrap,
    nibbles,
    quantized_on,
    scaled,
)
from emll_tvm.graph.importer.registry import converts, whole_numbers
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Node, Walk
from emll_tvm.graph.ir.quantized import (
    Encoded,
    as_quantized,
    compact,
    integer_sums,
    product_in_blocks,
    quantize_dynamically,
)
from emll_tvm.graph.ir.views import cut, reshape, transpose
from emll_tvm.spec.limits import SCALE_BLOCK, SHORT_SCALE_BLOCK
from emll_tvm.spec.sizes import product, smaller


def _of_matrices(multiply: Callable[[Node, Node], Node], a: Node, b: Node) -> Node:
    """As in numpy, a vector is a row or a column that the result then lacks."""
    if not a.rank or not b.rank:
        raise ValueError("an operand has no axes")
    c = multiply(views.with_rank(a, max(a.rank, 2)), b if b.rank > 1 else reshape(b, (b.size, 1)))
    return reshape(c, c.shape[:-2] + c.shape[-2:-1] * (a.rank > 1) + c.shape[-1:] * (b.rank > 1))


def _aligned(a: Node, b: Node) -> tuple[Node, Node]:
    """As `ops.contract` takes them: b gets an axis for a's rows."""
    rank = max(a.rank, b.rank)
    return views.with_rank(a, rank), reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))


def _integers(a: Node, a_zero: Node, b: Node, b_zero: Node) -> Node:
    a, b = _aligned(a, b)
    return integer_sums(a, a_zero, b, b_zero)


def _product(a: Node, b: Node, bias: Node | None = None) -> Node:
    rows, columns = quantized_on(a, *range(a.rank - 1)), quantized_on(b, *range(b.rank - 2), -1)
    if rows and columns and not may_wrap(columns, -2):
        sums = _integers(rows.values, rows.zero_point, columns.values, columns.zero_point)
        if rows.scale.size == 1:
            return scaled(sums, ops.multiply(rows.scale, columns.scale), bias)
        c = ops.multiply(scaled(sums, columns.scale, None), rows.scale)
    elif a.is_constant and b.is_constant and a.dtype != "float32":
        c = ops.constant(value_of(a) @ value_of(b))
    else:
        float_operands(a, b)
        c = _product_with_blocks(a, b) or ops.contract(*_aligned(a, b))
    return ops.add(c, bias) if bias else c


def _product_with_blocks(a: Node, b: Node) -> Node | None:
    """If b is dequantized weights whose factors change only between blocks."""
    found = as_quantized(b) if b.is_constant and b.rank == 2 else None
    if not found or found.scale.shape[0] == 1:
        return None
    values, scales, zeros = np.broadcast_arrays(*map(value_of, found))
    low, high = int(min(values.min(), zeros.min())), int(max(values.max(), zeros.max()))
    for size in (SCALE_BLOCK, SHORT_SCALE_BLOCK) if high - low < 256 else ():
        firsts = np.arange(len(values)) // size * size
        if all((x[firsts] == x).all() for x in (scales, zeros)):
            steps, middles = (
                ops.constant(np.int32(x) - low, "uint8") for x in (values, zeros[::size])
            )
            weights = Encoded(steps, ops.constant(scales[::size]), middles)
            return product_in_blocks(a, weights, 4 if high - low < 16 else 8, size)
    return None


@converts("MatMul")
def matmul(a: Node, b: Node) -> Node:
    return _of_matrices(_product, a, b)


@converts("Gemm")
def gemm(
    a: Node,
    b: Node,
    c: Node | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    if not a.rank or b.rank != 2:
        raise ValueError(f"its operands have {a.rank} and {b.rank} axes")
    a, b = _flipped(a, transA), _flipped(b, transB)
    c = None if not c or not beta else c if beta == 1 else ops.multiply(c, beta)
    if alpha == 1:
        return _of_matrices(partial(_product, bias=c and views.with_rank(c, max(c.rank, 2))), a, b)
    result = ops.multiply(matmul(a, b), alpha)
    return ops.add(result, c) if c else result


def _flipped(x: Node, flag: int) -> Node:
    return views.move_axis(x, -1, -2) if flag and x.rank > 1 else x


@converts("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Node,
    b: Node,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Node:
    """With transBatch, an operand's first axis belongs to its matrices."""
    a = views.move_axis(a, 0, -2) if transBatchA else a
    b = views.move_axis(b, 0, -2) if transBatchB else b
    c = matmul(_flipped(a, transA), _flipped(b, transB))
    return c if alpha == 1 else ops.multiply(c, alpha)


def per_row(factor: Node) -> Node:
    """Of a matrix a, whose vector of scales or zero points has one for each row."""
    return reshape(factor, (factor.size, 1)) if factor.rank == 1 and factor.size != 1 else factor


@converts("MatMulInteger")
def matmul_integer(
    a: Node, b: Node, a_zero_point: Node | None = None, b_zero_point: Node | None = None
) -> Node:
    (a, a_zero), (b, b_zero) = eight_bit(a, a_zero_point), eight_bit(b, b_zero_point)
    return _of_matrices(lambda x, y: _integers(x, per_row(a_zero), y, compact(b_zero)), a, b)


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Node,
    b: Node,
    a_scale: Node,
    b_scale: Node,
    a_zero_point: Node | None = None,
    b_zero_point: Node | None = None,
    bias: Node | None = None,
) -> Node:
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    return scaled(sums, ops.multiply(per_row(a_scale), b_scale), bias)


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    a: Node, b: Node, b_scale: Node, b_zero_point: Node | None = None, bias: Node | None = None
) -> Node:
    values, scale, zero_point = quantize_dynamically(a, range(a.rank))
    scale, zero_point = reshape(scale, ()), reshape(zero_point, ())
    return matmul_integer_to_float(values, b, scale, b_scale, zero_point, b_zero_point, bias)


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Node,
    b: Node,
    scales: Node,
    zero_points: Node | None = None,
    g_idx: Node | None = None,
    bias: Node | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Node:
    if bits not in (4, 8) or block_size < 1 or block_size % SHORT_SCALE_BLOCK:
        raise ValueError(
            f"it must have 4 or 8 bits, and blocks of a multiple of {SHORT_SCALE_BLOCK}"
        )
    if g_idx or (zero_points and zero_points.dtype != "uint8"):
        raise ValueError("g_idx and zero points of floats are not supported")
    if not all(x.is_constant for x in (b, scales, zero_points or b)):
        raise ValueError("its weights must be constants")
    float_operands(a)
    blocks = -(-K // block_size)
    values, scales = _columns(b, bits, N, K), transpose(reshape(scales, (N, blocks)), (1, 0))
    middles = ops.filled((blocks, N), 1 << bits - 1, "uint8")
    zeros = _columns(zero_points, bits, N, blocks) if zero_points else middles
    size = math.gcd(block_size, SCALE_BLOCK)
    owners = ops.constant(np.arange(0, K, size) // block_size)
    weights = Encoded(values, ops.take(scales, 0, owners), ops.take(zeros, 0, owners))
    c = product_in_blocks(views.fitted(a, (*a.shape[:-1], K)), weights, bits, size)
    return ops.add(c, bias) if bias else c


def _columns(stored: Node, bits: int, columns: int, count: int) -> Node:
    """[count, columns], from a line of bytes for each column, which may end in padding."""
    lines = reshape(stored, (columns, stored.size // columns))
    lines = nibbles(lines) if bits == 4 else lines
    lines = cut(lines, 1, 0, smaller(count, lines.shape[1]))
    return transpose(views.fitted(lines, (columns, count)), (1, 0))


@converts("Einsum")
def einsum(*operands: Node, equation: str) -> Node:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    pairs = list(zip(operands, given.split(","), strict=True))
    spare = [letter for letter in ascii_letters if letter not in equation]
    dots = "".join(spare[: max(x.rank - len(text.replace("...", "")) for x, text in pairs)])
    terms = [
        _diagonal(x, text.replace("...", dots[len(dots) + len(text) - 3 - x.rank :]))
        for x, text in pairs
    ]
    once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    wanted = wanted.replace("...", dots) if arrow else dots + "".join(once)
    x, axes = terms.pop(0)
    while terms:
        y, others = terms.pop(0)
        x, axes = _pair(x, axes, y, others, wanted + "".join(text for _, text in terms))
    return _arranged(x, axes, wanted)


def _diagonal(x: Node, axes: str) -> tuple[Node, str]:
    """A letter that stands twice takes the diagonal of those axes."""
    if len(axes) != x.rank:
        raise ValueError(f"its equation has {len(axes)} axes for a tensor of {x.rank}")
    letters = "".join(dict.fromkeys(axes))
    if letters == axes:
        return x, axes
    x = views.fitted(x, [x.shape[axes.index(letter)] for letter in axes])
    strides = whole_numbers(ops.size_list([product(x.shape[n + 1 :]) for n in range(x.rank)]))
    steps = [sum(s for s, each in zip(strides, axes, strict=True) if each == a) for a in letters]
    shape = [x.shape[axes.index(letter)] for letter in letters]
    return views.restride(reshape(x, (x.size,)), shape, [Walk(0, n) for n in steps], (0,)), letters


def _arranged(x: Node, axes: str, wanted: Sequence[str]) -> Node:
    """Sums over the axes that are not wanted. A wanted one that x lacks gets the extent 1."""
    gone = [n for n, letter in enumerate(axes) if letter not in wanted]
    kept = [axes.index(letter) for letter in wanted if letter in axes]
    x = transpose(ops.reduced("sum", x, gone), gone + kept)
    extents = iter(x.shape[len(gone) :])
    return reshape(x, [next(extents) if letter in axes else 1 for letter in wanted])


def _pair(x: Node, left: str, y: Node, right: str, kept: str) -> tuple[Node, str]:
    inner = [letter for letter in left if letter in right and letter not in kept]
    lead = [letter for letter in left if letter in kept]
    columns = [letter for letter in right if letter in kept and letter not in left]
    a, b = _arranged(x, left, lead + inner), _arranged(y, right, lead + inner + columns)
    split, end, result = len(lead), len(lead) + len(inner), "".join(lead + columns)
    if not inner or x.dtype != "float32":
        terms = ops.multiply(reshape(a, a.shape + (1,) * len(columns)), b)
        return _arranged(terms, "".join(lead + inner + columns), result), result
    k = product(a.shape[split:])
    c = ops.contract(
        reshape(a, (*a.shape[:split], k)), reshape(b, (*b.shape[:split], k, product(b.shape[end:])))
    )
    return reshape(c, c.shape[:-1] + b.shape[end:]), result
