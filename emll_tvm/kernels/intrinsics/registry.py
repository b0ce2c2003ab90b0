"""Registers tensor intrinsics with TVM."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tvm import s_tir, te, tirx
from tvm.ir import Expr
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import wide


class Tile(NamedTuple):
    name: str
    shape: tuple[int | Expr, ...]
    dtype: str
    scope: str = "global"


def register(
    name: str,
    inputs: Sequence[Tile],
    output: Tile,
    describe: Callable[..., None],
    implement: Callable[..., None],
    *,
    accumulates: bool = False,
) -> str:
    """Both functions take the inputs' buffers and then the output's, whose strides are free."""

    def half(emit: Callable[..., None]) -> tirx.PrimFunc:
        with IRBuilder() as builder, T.prim_func(s_tir=True):
            buffers = [_match(tile) for tile in (*inputs, output)]
            with T.sblock("root"):
                *read, written = (b[tuple(slice(0, n) for n in b.ty.shape)] for b in buffers)
                T.reads(*([written] if accumulates else []), *read)
                T.writes(written)
                emit(*buffers)
        return builder.get()

    s_tir.TensorIntrin.register(name, half(describe), half(implement), override=True)
    return name


def _match(tile: Tile) -> tirx.Buffer:
    return T.match_buffer(
        T.arg(tile.name, T.handle()),
        [wide(extent) for extent in tile.shape],
        tile.dtype,
        strides=[te.var(f"{tile.name}_stride{n}", "int64") for n in range(len(tile.shape))],
        offset_factor=1,
        align=1,
        scope=tile.scope,
    )


@contextmanager
def described_block(kinds: str, extents: Sequence[int | Expr]) -> Iterator[list[Expr]]:
    """A description's loops and block, with axes that are Spatial or Reducing.

    TVM keeps a loop of extent 1 but drops its axis, so such an axis is the constant 0.
    """
    bind = {"S": T.axis.spatial, "R": T.axis.reduce}
    with T.grid(*map(wide, extents)) as loops, T.sblock("tile"):
        yield [
            wide(0) if isinstance(n, int) and n == 1 else bind[kind](wide(n), loop, "int64")
            for kind, n, loop in zip(kinds, extents, loops, strict=True)
        ]
