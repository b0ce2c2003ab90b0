"""Prefetches for loops that stream through memory.

LLVM reorders the loads and stores of a long loop body, so that they no longer reach the cache lines
in ascending order, which a core's own prefetcher relies on.
"""

from collections.abc import Iterator
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from emll_tvm.spec.limits import CACHE_LINE
from emll_tvm.spec.types import size_of

_DISTANCE = "prefetch_distance"


def prefetch(schedule: s_tir.Schedule, loop: Any, distance: int) -> None:
    """Each pass of `loop` will ask for what lies `distance` bytes beyond each vector it loads."""
    if distance:
        schedule.annotate(loop, _DISTANCE, distance)


def insert_prefetches(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Runs once buffers are flat and loops are vectorized."""

    def insert(loop: tirx.For) -> tirx.For:
        if _DISTANCE not in loop.annotations:
            return loop
        requests = list(_requests(loop.body, int(loop.annotations[_DISTANCE])))
        body = tirx.SeqStmt([*requests, loop.body]) if requests else loop.body
        return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, body)

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.For, insert)))


def _requests(body: tirx.Stmt, distance: int) -> Iterator[tirx.Stmt]:
    """For loads only: a core can write whole lines without fetching them."""
    streams: dict[int, tvm.ir.TensorLoad] = {}

    def note(load: tvm.ir.TensorLoad) -> tvm.ir.TensorLoad:
        (index,) = load.indices
        if isinstance(index, tirx.Ramp) and not isinstance(index.base, tirx.IntImm):
            streams[tvm_ffi.structural_hash(load)] = load
        return load

    without_inner_loops = tvm_ffi.structural_map(body, (tirx.For, lambda _: tirx.Evaluate(0)))
    tvm_ffi.structural_map(without_inner_loops, (tvm.ir.TensorLoad, note))
    read, into_l1, data = 0, 3, 1
    for load in streams.values():
        (index,), size = load.indices, size_of(str(load.source.dtype))
        for ahead in range(distance, distance + int(index.lanes) * size, CACHE_LINE):
            address = tirx.address_of(load.source[index.base + ahead // size])
            request = tirx.call_intrin("void", "tirx.prefetch", address, read, into_l1, data)
            yield tirx.Evaluate(request)
