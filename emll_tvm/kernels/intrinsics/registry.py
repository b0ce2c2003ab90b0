"""Registers tensor intrinsics with TVM.

An intrinsic has two halves. The description says what it computes, and `Schedule.tensorize`
refuses loops that compute anything else. The implementation then replaces those loops.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import dropwhile
from typing import NamedTuple

from tvm import s_tir, te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import Extent, wide
from emll_tvm.kernels.compute.gemm import DERIVED_AXES, Term, with_derived


class Tile(NamedTuple):
    """The part of a tensor that an intrinsic reads or writes."""

    dtype: str
    axes: Sequence[str]  # those of the whole tensor
    scope: str = "global"


def register(
    name: str,
    extents: Mapping[str, Extent],
    output: Tile,
    inputs: Sequence[Tile],
    term: Term,
    implement: Callable[..., None],
    *,
    has_start: bool = False,
) -> str:
    """Describes `output = term`, or `output += term` if some axes are not the output's.

    `extents` names the intrinsic's axes, outermost first. A symbolic extent must be the kernel's
    own variable. `implement` takes the output's buffer, and then those of the inputs.
    `has_start` says that the sums began as another tensor, which TVM then counts as read.
    """
    loops = {axis: n for axis, n in extents.items() if axis not in DERIVED_AXES}
    tiles = [*([output._replace(scope="global")] if has_start else []), *inputs, output]
    accumulates = not set(loops) <= set(output.axes)

    def own_axes(tile: Tile) -> list[str]:
        return list(dropwhile(lambda axis: axis not in extents, tile.axes))

    def describe(*buffers: tirx.Buffer) -> None:
        with T.grid(*map(wide, loops.values())) as counters, T.sblock("tile"):
            index, counters = {}, counters if len(loops) > 1 else [counters]
            for (axis, n), counter in zip(loops.items(), counters, strict=True):
                bind = T.axis.spatial if axis in output.axes else T.axis.reduce
                # TVM keeps a loop of extent 1, but drops its axis.
                single = isinstance(n, int) and n == 1
                index[axis] = wide(0) if single else bind(wide(n), counter, "int64")
            index = with_derived(index, extents)
            places = [[index.get(axis, wide(0)) for axis in own_axes(tile)] for tile in tiles]
            *read, result = (x[tuple(at)] for x, at in zip(buffers, places, strict=True))
            T.reads(*([result] if accumulates else []), *read)
            T.writes(result)
            value = term(index, *read[has_start:])
            T.buffer_store(buffers[-1], result + value if accumulates else value, places[-1])

    def half(emit: Callable[..., None]) -> tirx.PrimFunc:
        with IRBuilder() as builder, T.prim_func(s_tir=True):
            buffers = [
                _match(f"tile{n}", tile, [extents.get(axis, 1) for axis in own_axes(tile)])
                for n, tile in enumerate(tiles)
            ]
            with T.sblock("root"):
                *read, written = (b[tuple(slice(0, n) for n in b.ty.shape)] for b in buffers)
                T.reads(*([written] if accumulates else []), *read)
                T.writes(written)
                emit(*buffers)
        return builder.get()

    implementation = half(lambda *buffers: implement(buffers[-1], *buffers[has_start:-1]))
    s_tir.TensorIntrin.register(name, half(describe), implementation, override=True)
    return name


def _match(name: str, tile: Tile, shape: Sequence[Extent]) -> tirx.Buffer:
    return T.match_buffer(
        T.arg(name, T.handle()),
        [wide(extent) for extent in shape],
        tile.dtype,
        strides=[te.var(f"{name}_stride{n}", "int64") for n in range(len(shape))],
        offset_factor=1,
        align=1,
        scope=tile.scope,
    )
