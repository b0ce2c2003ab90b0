"""Turns the arguments of ACL's AddMulAdd into emll_acl_add_mul_add_desc."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from numpy.typing import ArrayLike

from emll_tvm.api.arrays import F16, F32, S8, U8, as_array, number, pair, per_column, whole_number
from emll_tvm.api.elementwise import Output, dense
from emll_tvm.api.session import Session
from emll_tvm.api.views.acl_stage import ACL_TYPES
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.headers import Struct, enum, struct
from emll_tvm.spec.types import Array

Quantizations = Mapping[str, tuple[float, int]]
ACTIVATIONS = enum("emll_acl_activation", "EMLL_ACL_")
BOUNDS = {"bounded_relu": ["upper_bound"], "lu_bounded_relu": ["upper_bound", "lower_bound"]}


def read_inputs(x1: ArrayLike, x2: ArrayLike, mul: ArrayLike, add: ArrayLike) -> dict[str, Array]:
    x1 = as_array("x1", x1, (F32, F16, U8, S8))
    x2 = as_array("x2", x2, [x1.dtype])
    if not x1.ndim or x1.shape != x2.shape:
        raise ValueError(f"x1 is {x1.shape} and x2 {x2.shape}; both must be [..., channels]")
    mul = per_column("mul", mul, x1.dtype, x1.shape[-1])
    return {"x1": x1, "x2": x2, "mul": mul, "add": per_column("add", add, x1.dtype, x1.shape[-1])}


def with_activation(activation: str, **bounds: float | None) -> Any:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation is {activation!r}; it can be {', '.join(ACTIVATIONS)}")
    wanted = BOUNDS.get(activation, [])
    for name, bound in bounds.items():
        if (bound is not None) != (name in wanted):
            raise TypeError(f"{activation} {'needs' if name in wanted else 'takes no'} {name}")
    given = {name: number(name, bounds[name]) for name in wanted}
    return struct("emll_acl_add_mul_add_desc")(activation=ACTIVATIONS[activation], **given)


def run(
    session: Session,
    desc: Struct,
    inputs: dict[str, Array],
    outputs: dict[str, Array | None],
    quantization: Quantizations | None,
) -> list[Array]:
    """`outputs` holds the caller's array, or None, for "out" and then perhaps for "sum"."""
    x1 = inputs["x1"]
    desc.type, desc.channels = ACL_TYPES[x1.dtype], x1.shape[-1]
    desc.rows = x1.size // (desc.channels or 1)
    if x1.dtype.kind != "f":
        _set_quantization(desc, quantization, [*inputs, *outputs])
    elif quantization is not None:
        raise TypeError(f"quantization is given, but x1 is {x1.dtype}")
    vectors = {name: inputs[name] for name in ("mul", "add")}
    matrices = {name: inputs[name] for name in ("x1", "x2")}
    results = {"out": Output("out", outputs["out"], x1.shape, [x1.dtype], vectors, matrices)}
    if "sum" in outputs:
        others = inputs | {"out": results["out"].array}
        results["sum"] = Output("sum_out", outputs["sum"], x1.shape, [x1.dtype], others)
    with ExitStack() as stack:
        writes = {name: stack.enter_context(result).dense for name, result in results.items()}
        reads = {name: dense(array) for name, array in inputs.items()}
        session.call("emll_acl_add_mul_add", Descriptor(desc, reads, writes))
    return [result.array for result in results.values()]


def _set_quantization(desc: Struct, given: Quantizations | None, names: list[str]) -> None:
    if not isinstance(given, Mapping) or {*given, "sum"} != {*names, "sum"}:
        raise TypeError(f"quantization must have the keys {', '.join(names)}")
    for name in names:
        label = f"quantization[{name!r}]"
        scale, zero_point = pair(label, given.get(name), "(scale, zero point)")
        quantization = struct("emll_acl_quantization")(
            number(label, scale), whole_number(label, zero_point)
        )
        setattr(desc, f"{name}_quantization", quantization)
