"""Makes an emll_map_kernel of a definition that says what happens to one element."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import axis_of, type_of, wide
from emll_tvm.kernels.schedules.columns import Span, spans
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.kernels.schedules.prefetch import prefetch
from emll_tvm.spec.limits import MAX_OPERANDS
from emll_tvm.spec.maps import Map

Element = Callable[..., tuple[Expr, ...]]
Rows = tuple[Pointer, Expr]  # an operand's first element, and its stride
ROW_GROUP = 2  # more rows, a power of two apart, would fight over one set of the cache


def elementwise(f: CFunction, spec: Map) -> None:
    rows, columns, constants, outputs, inputs = _parameters(f, spec)
    inputs |= {name: (inputs[name][0], wide(0)) for name in spec.row_invariant}
    runs = [(0, rows, 1)]
    if spec.row_invariant:
        runs = [(0, rows % ROW_GROUP, 1), (rows % ROW_GROUP, rows // ROW_GROUP, ROW_GROUP)]
    for first, count, group in runs:
        for span in spans(f, count, columns, spec.lanes, spec.prefetch):
            results = []
            for row in range(group):
                member = partial(_every_nth_row, first + row, group)
                element = _element(spec, span, constants, {k: member(v) for k, v in inputs.items()})
                results += [(partial(_pick, element, n), *member(o)) for n, o in enumerate(outputs)]
            span.store(*results)


def _every_nth_row(first: Expr, n: int, operand: Rows) -> Rows:
    pointer, stride = operand
    return pointer + first * stride, stride * n


def reduction(f: CFunction, spec: Map) -> None:
    """Folds the first row into each output, a single value that the caller has started."""
    _, columns, constants, outputs, inputs = _parameters(f, spec)
    for span in spans(f, wide(1), columns, spec.lanes, spec.prefetch):
        _reduce(spec, span, _element(spec, span, constants, inputs), [p for p, _ in outputs])


def _reduce(spec: Map, span: Span, element: Element, outputs: list[Pointer]) -> None:
    combine, zero = _find(spec.combine), wide(0)
    started = [span.vector(1, pointer)(zero) for pointer in outputs]
    chunk, lane = (axis_of(n) for n in (span.chunks, span.lanes))
    if span.vectorized:
        # Every lane starts from 0, so 0 must be harmless: sums, and ranges that include 0.
        zeros = tuple(tirx.const(0, type_of(value)) for value in started)
        by_lane = te.comm_reducer(combine, lambda *_: zeros)
        shape = (wide(span.lanes),)
        lanes = te.compute(shape, lambda n: by_lane(element(zero, chunk, n), chunk), "lanes")
        values = tuple(tensor(lane) for tensor in lanes)
    else:
        values = element(zero, zero, lane)
    fold = te.comm_reducer(combine, lambda *_: tuple(started))
    totals = te.compute((wide(1),), lambda _: fold(values, lane), "totals")
    schedule = span.f.part(*zip(totals, (Strided(p, (1,)) for p in outputs), strict=True))
    if span.vectorized:
        across, along = schedule.get_loops("lanes")
        schedule.reorder(along, across)
        schedule.vectorize(across)
        schedule.decompose_reduction("lanes", along)
        prefetch(schedule, along, span.prefetch)
    schedule.decompose_reduction("totals", schedule.get_loops("totals")[-1])


def _parameters(f: CFunction, spec: Map) -> tuple[Expr, Expr, Pointer, list[Rows], dict[str, Rows]]:
    def operand(name: str, dtype: str) -> Rows:
        return f.pointer(name, dtype), f.integer(f"{name}_stride")

    rows, columns = f.integer("rows"), f.integer("columns")
    constants = f.pointer("constants", "int32")
    outputs = [operand(f"out{n}", dtype) for n, dtype in enumerate(spec.outputs)]
    inputs = {name: operand(name, dtype) for name, dtype in (spec.inputs | spec.per_row).items()}
    for unused in range(len(outputs) + len(inputs), MAX_OPERANDS):
        operand(f"unused{unused}", "uint8")
    return rows, columns, constants, outputs, inputs


def _element(spec: Map, span: Span, constants: Pointer, inputs: Mapping[str, Rows]) -> Element:
    matrices = {name: span.matrix(*inputs[name]) for name in spec.inputs}
    vectors = {name: span.vector(span.rows, *inputs[name]) for name in spec.per_row}
    words = span.vector(max(1, len(spec.constants)), constants)

    def element(*at: Expr) -> tuple[Expr, ...]:
        values = {name: matrix(*at) for name, matrix in matrices.items()}
        values |= {name: vector(at[0]) for name, vector in vectors.items()}
        for n, (name, dtype) in enumerate(spec.constants.items()):
            word = tirx.reinterpret("float32", words(n)) if "float" in dtype else words(n)
            values[name] = word.astype(dtype)
        results = _find(spec.definition)(span.ops, **values, **spec.options)
        results = results if isinstance(results, tuple) else (results,)
        assert tuple(map(type_of, results)) == spec.outputs, f"{spec.name} gives other types"
        return results

    return element


def _pick(element: Element, n: int, row: Expr, chunk: Expr, lane: Expr) -> Expr:
    return element(row, chunk, lane)[n]


def _find(name: str) -> Any:
    module, function = name.split(".")
    return getattr(import_module(f"emll_tvm.kernels.compute.{module}"), function)
