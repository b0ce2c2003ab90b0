"""Computes nodes in numpy: constants, shapes, and the sample on which precisions are compared."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emll_tvm.graph.ir import nodes
from emll_tvm.graph.ir.nodes import Contract, Known, Node, in_order
from emll_tvm.graph.ir.numpy_ops import REDUCERS, applied, applied_to_sizes
from emll_tvm.graph.ir.views import margins
from emll_tvm.reference.dynamic import quantize_blocks
from emll_tvm.spec.sizes import Size, Symbol, lowest, substitute
from emll_tvm.spec.types import Array

_MOST_CACHED = 1 << 14  # elements. Weights are computed again, rather than all held at once


def value_of(node: Node) -> Array:
    """Of a node that is known before any data is. An array of objects holds sizes."""
    if node.known == Known.WITH_DATA:
        raise ValueError("a shape, an axis or the like depends on data, which is not supported")
    if node.cached is not None:
        return node.cached
    for each, value in _values([node], lambda size: size, {}):
        if value.size <= _MOST_CACHED:
            each.cached = value
    return value


def evaluate(
    roots: Sequence[Node], inputs: Mapping[str, Array], symbols: Mapping[Symbol, int]
) -> Iterator[tuple[Node, Array]]:
    """Gives every node's value, in order."""
    return _values(roots, lambda size: substitute(size, symbols), inputs)


def _values(
    roots: Sequence[Node], resolve: Callable[[Size], Any], inputs: Mapping[str, Array]
) -> Iterator[tuple[Node, Array]]:
    def is_new(node: Node) -> bool:
        return node.cached is None or (bool(inputs) and node.cached.dtype == object)

    order = in_order(roots, is_new)
    entered = set(filter(is_new, order))
    uses = Counter(x for node in entered for x in node.inputs)
    alive: dict[Node, Array] = {}
    for node in order:
        if node.cached is not None and node not in entered:
            value = node.cached
        elif isinstance(node.op, nodes.ModelInput):
            value = inputs[node.op.name]
        else:
            with np.errstate(all="ignore"):
                value = _computed(node, [alive[x] for x in node.inputs], resolve)
            uses.subtract(node.inputs)
            for x in {x for x in node.inputs if not uses[x]}:
                del alive[x]
        alive[node] = value
        yield node, value


def _computed(node: Node, inputs: list[Array], resolve: Callable[[Size], Any]) -> Array:
    def whole(sizes: Sequence[Size]) -> list[int]:
        if not nodes.is_fixed(found := [resolve(size) for size in sizes]):
            raise ValueError("a shape is computed from a tensor whose own size has a range")
        return found

    shape, has_sizes = whole(node.shape), any(x.dtype == object for x in inputs)
    match node.op:
        case nodes.Constant(read):
            return read()
        case nodes.SizeList(sizes):
            return _settled(np.array([resolve(size) for size in sizes], object), node.dtype)
        case nodes.Counting():
            return np.arange(shape[0], dtype=node.dtype)
        case nodes.Apply(name) if has_sizes:
            return _settled(applied_to_sizes(name, inputs, node.dtype), node.dtype)
        case nodes.Apply(name):
            return np.broadcast_to(applied(name, inputs, node.dtype), shape)
        case nodes.Reshape():
            return inputs[0].reshape(shape)
        case nodes.Restride(walks, starts):
            return _settled(_restrided(inputs[0], shape, walks, whole(starts)), node.dtype)
        case nodes.Reduce(kind, axes):
            return _settled(REDUCERS[kind](inputs[0], axes), node.dtype)
        case nodes.Gather(follows):
            given, grid = iter(inputs[1:]), np.indices(shape, sparse=True)
            index = tuple(next(given) if axis is None else grid[axis] for axis in follows)
            return _settled(np.broadcast_to(inputs[0][index], shape), node.dtype)
        case nodes.Assemble(starts):
            result = np.empty(shape, object if has_sizes else node.dtype)
            for piece, start in zip(inputs, map(whole, starts), strict=True):
                result[tuple(map(slice, start, np.add(start, piece.shape)))] = piece
            return result
    assert isinstance(node.op, Contract)
    return _contracted(node.op, *inputs).astype(node.dtype)


def _settled(array: Array, dtype: str) -> Array:
    """As numbers, unless it holds a size with a range."""
    if array.dtype == object and any(hasattr(x, "terms") for x in array.flat):
        return array
    return array.astype(dtype, copy=False)


def _restrided(
    x: Array, shape: list[int], walks: Sequence[nodes.Walk | None], starts: list[int]
) -> Array:
    if 0 in shape:
        return np.empty(shape, x.dtype)
    if x.dtype == object:
        numbers = np.arange(x.size).reshape(x.shape)
        return x.ravel()[_restrided(numbers, shape, walks, starts).ravel()].reshape(shape)
    if min(map(lowest, margins(x.shape, shape, walks, starts)), default=0) < 0:
        raise ValueError("it would read outside a tensor")  # which as_strided does not check
    first = x[tuple(slice(start, None) for start in starts)] if starts else x
    pairs = zip(walks, shape, strict=True)
    strides = [x.strides[walk.axis] * walk.step if walk and n > 1 else 0 for walk, n in pairs]
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


def _contracted(op: Contract, a: Array, b: Array, *rest: Array) -> Array:
    exact = np.float32 if a.dtype.kind == "f" else np.float64
    a, b = a.astype(exact), b.astype(exact)
    lead = b.ndim - op.summed - 1
    if op.blocks:
        a = np.multiply(*quantize_blocks(a, op.blocks.size), dtype=exact)
        zero_points, scales = (x.repeat(op.blocks.size, 0)[: b.shape[-2]] for x in rest)
        b, rest = (b - zero_points) * scales, (np.zeros((), exact),)
    if op.depthwise:
        sums = (a * b).sum(tuple(range(lead, lead + op.summed)))
    else:
        k = math.prod(b.shape[lead:-1])
        a, b = a.reshape(*a.shape[:lead], k), b.reshape(*b.shape[:lead], k, b.shape[-1])
        sums = np.einsum("...k,...kn->...n", a, b, optimize=True)
    return np.asarray(sums + rest[0] if exact is np.float32 else sums.astype(np.int64) + rest[0])
