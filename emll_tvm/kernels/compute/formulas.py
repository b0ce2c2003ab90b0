"""The operations of a model's formulas, on one element. graph/ir/numpy_ops.py has them in numpy."""

import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import activations, functions, onnx
from emll_tvm.kernels.compute.arithmetic import (
    Arithmetic,
    Names,
    maximum,
    minimum,
    rounded,
    saturate,
    saturating_add,
    square_root,
    type_of,
    wide,
    with_sign_of,
)
from emll_tvm.spec import sizes
from emll_tvm.spec.nests import Formula, Line, index_name
from emll_tvm.spec.sizes import Quotient, Size
from emll_tvm.spec.types import extremes_of, size_of


def size_expression(size: Size, values: Mapping[str, Expr]) -> Expr:
    """`values` has each symbol's, by name."""

    def divide(quotient: Quotient, x: Expr, y: Expr) -> Expr:
        low, high = sizes.bounds(quotient.first)
        y = y if sizes.lowest(quotient.second) > 0 else te.max(y, wide(1))
        if low < 0 or max(high, sizes.highest(quotient.second)) >= 2**32:
            return x // y
        # Much cheaper than a signed division that rounds down, and on ARMv7 no call.
        return tirx.truncdiv(x.astype("uint32"), y.astype("uint32")).astype("int64")

    operations = {"number": wide, "divide": divide, "min": te.min, "max": te.max}
    return sizes.fold(size, lambda symbol: values[symbol.name], **operations)


def element_of(
    formula: Formula,
    last: int,
    ops: Arithmetic,
    values: Mapping[str, Expr],
    load: Callable[[Line, Expr], Expr],
    given: Mapping[int, Callable[[], Expr]],
) -> Expr:
    """The line `last`. Those that are `given` have been computed elsewhere.

    Every line is named. That also hides it from TVM's simplifier, which ignores NaN and wrapping.
    """
    needed, name, values = {last}, Names(), dict(values)
    for number in range(last, -1, -1):
        needed |= set(formula.needs(number)) if number in needed - given.keys() else set()
    found: dict[int, Expr] = {}
    for number in sorted(needed):
        line = formula.lines[number]
        if number in given:
            value = given[number]()
        elif line.operation == "number":
            value = _number(line.value, line.dtype)
        elif line.operation == "load":
            value = load(line, size_expression(line.at, values))
        elif line.operation == "size":
            value = size_expression(line.at, values).astype(line.dtype)
        else:
            value = _applied(line, [found[n] for n in line.operands], ops, name)
        found[number] = values[index_name(number)] = name(value)
    return name.around(found[last])


def _number(bits: int, dtype: str) -> Expr:
    value = np.frombuffer(bits.to_bytes(size_of(dtype), "little"), dtype)[0].item()
    if dtype == "uint64" and value >= 2**63:
        return tirx.reinterpret(dtype, tirx.const(value - 2**64, "int64"))
    return tirx.const(value, dtype)


def neutral(reduction: str, dtype: str) -> Expr:
    low, high = extremes_of(dtype)
    value = np.array({"sum": 0, "product": 1, "largest": low, "smallest": high}[reduction], dtype)
    return _number(int.from_bytes(value.tobytes(), "little"), storage_type(dtype))


def combined(reduction: str, x: Expr, y: Expr) -> Expr:
    name = {"sum": "add", "product": "multiply", "largest": "maximum", "smallest": "minimum"}
    return _arithmetic(name[reduction], x, y)


def reducer(reduction: str, dtype: str) -> Callable[..., Expr]:
    start = neutral(reduction, dtype)
    function: Callable[..., Expr] = te.comm_reducer(
        lambda x, y: combined(reduction, x, y), lambda _: start
    )
    return function


def storage_type(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def from_storage(x: Expr, dtype: str) -> Expr:
    return tirx.NE(x, tirx.const(0, "uint8")) if dtype == "bool" else x


def _applied(line: Line, operands: Sequence[Expr], ops: Arithmetic, name: Names) -> Expr:
    operation, x = line.operation, operands[0]
    match operation:
        case "copy":
            return x
        case "cast" | "index":
            return _cast(x, line.dtype, name)
        case "flip":
            return tirx.reinterpret(line.dtype, _bits(x) ^ tirx.const(128, "uint8"))
        case "where":
            return tirx.Select(*operands)
        case "quantize":
            rounding = ops.round_small if size_of(line.dtype) < 4 else ops.round_to_even
            steps = saturating_add(rounding(x), operands[1].astype("int32"))
            return saturate(steps, line.dtype) if line.dtype != "int32" else steps
        case "dequantize":
            return rounded(onnx.dequantize(ops, *operands))
        case "isnan":
            return _is_nan(x) if "float" in type_of(x) else tirx.const(False, "bool")
        case "less" | "at_most" | "equal":
            return _compared(operation, *operands)
        case "floor" | "ceil" | "nearest" if line.dtype == "float64":
            return _whole(operation, x, name)
        case "remainder" if "float" in line.dtype:
            return _float_remainder(*operands, name=name)  # type: ignore[misc]
        case "gelu":
            return activations.gelu(x)
        case _ if operation in functions.ERRORS:
            return getattr(functions, operation)(*operands)
    return _arithmetic(operation, *operands)


def _arithmetic(operation: str, *operands: Expr) -> Expr:
    dtype = type_of(operands[0])
    if dtype == "float64" and operation in ("maximum", "minimum"):
        return _extreme(operation, *operands)
    if "float" in dtype:
        return _OF_FLOATS[operation](*operands)
    return (_OF_BOOLS if dtype == "bool" else _OF_INTEGERS)[operation](*operands)


def _bits(x: Expr) -> Expr:
    return tirx.reinterpret(f"uint{8 * size_of(type_of(x))}", x)


def _wrapping(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """TVM tells LLVM that nothing of 32 bits or more overflows, signed or not.

    So this computes in twice the width, and LLVM narrows that again.
    """

    def wrapped(*operands: Expr) -> Expr:
        dtype, bits = type_of(operands[0]), 8 * size_of(type_of(operands[0]))
        doubled = (tirx.reinterpret(f"int{bits}", x).astype(f"int{2 * bits}") for x in operands)
        return tirx.reinterpret(dtype, function(*doubled).astype(f"int{bits}"))

    return wrapped


def _cast(x: Expr, dtype: str, name: Names) -> Expr:
    source = type_of(x)
    if source == dtype:
        return x
    if dtype == "bool":
        return tirx.Not(_compared("equal", x, tirx.const(0, source)))
    if source == "bool":
        return tirx.Select(x, tirx.const(1, dtype), tirx.const(0, dtype))
    if "float" in dtype:
        through = "float32" if "float16" in (source, dtype) else dtype
        return x.astype(through).astype(dtype)
    if "float" in source:  # a plain cast is undefined beyond the integer's range
        whole = dtype if size_of(dtype) >= 4 else "int32"
        instruction = f"llvm.fpto{'u' if whole.startswith('u') else 's'}i.sat"
        x = tirx.call_llvm_pure_intrin(whole, instruction, x.astype(source.replace("16", "32")))
    return x.astype(dtype)


def _is_nan(x: Expr) -> Expr:
    infinity = _bits(tirx.infinity(type_of(x)))
    return infinity < _bits(te.abs(x))


def _compared(operation: str, x: Expr, y: Expr) -> Expr:
    if type_of(x) == "bool":
        x, y = x.astype("uint8"), y.astype("uint8")
    return {"less": tirx.LT, "at_most": tirx.LE, "equal": tirx.EQ}[operation](x, y)


def _extreme(operation: str, x: Expr, y: Expr) -> Expr:
    """Of float64, for which LLVM has no code on ARMv7. NaN passes through."""
    name = Names()
    x, y = name(x), name(y)
    is_beyond = x < y if operation == "maximum" else y < x
    return name.around(tirx.Select(tirx.Or(is_beyond, _is_nan(y)), y, x))


def _whole(operation: str, x: Expr, name: Names) -> Expr:
    """Of a float64. Adding 2^52 pushes the fraction out."""
    shove, one = tirx.const(2.0**52, "float64"), tirx.const(1, "float64")
    size = name(te.abs(x))
    nearest = name(with_sign_of(x, tirx.Select(size < shove, name(size + shove) - shove, size)))
    if operation == "floor":
        return tirx.Select(x < nearest, nearest - one, nearest)
    return tirx.Select(nearest < x, nearest + one, nearest) if operation == "ceil" else nearest


def _float_remainder(x: Expr, y: Expr, name: Names) -> Expr:
    """Exact while the quotient is below 2^29."""
    size, step = (name(te.abs(each).astype("float64")) for each in (x, y))
    times = name(_whole("floor", name(size / step), name))
    rest = tirx.Select(size < step, size, size - times * step)
    return with_sign_of(x, rest.astype(type_of(x)))


def _safely(
    function: Callable[[Expr, Expr], Expr], by_minus_one: Callable[[Expr], Expr]
) -> Callable[..., Expr]:
    """A divisor of 0 gives 0. That and -1 would trap on some CPUs."""

    def divided(x: Expr, y: Expr) -> Expr:
        zero, one = (tirx.const(n, type_of(x)) for n in (0, 1))
        by_zero = tirx.EQ(y, zero)
        is_signed = not type_of(x).startswith("u")
        flips = tirx.EQ(y, tirx.const(-1, type_of(x))) if is_signed else tirx.const(False)
        # Both sides of a Select are computed, so its condition must not simplify the divisor.
        name = Names()
        usual = name(function(x, name(tirx.Select(tirx.Or(by_zero, flips), one, y))))
        return name.around(tirx.Select(by_zero, zero, tirx.Select(flips, by_minus_one(x), usual)))

    return divided


def _shifted(function: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    """In two steps, so that a shift by the whole width or more is defined."""

    def shifted(x: Expr, y: Expr) -> Expr:
        last = tirx.const(8 * size_of(type_of(x)) - 1, type_of(_bits(x)))
        first, more = te.min(_bits(y), last) & last, (last < _bits(y)).astype(type_of(x))
        return function(function(x, first.astype(type_of(x))), more)

    return shifted


def _negated(x: Expr) -> Expr:
    return _wrapping(operator.sub)(tirx.const(0, type_of(x)), x)


_OF_FLOATS: dict[str, Callable[..., Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": maximum,
    "minimum": minimum,
    "negative": lambda x: tirx.reinterpret(
        type_of(x), _bits(x) ^ _bits(tirx.const(-0.0, type_of(x)))
    ),
    "absolute": te.abs,
    "sqrt": square_root,
}
_OF_INTEGERS: dict[str, Callable[..., Expr]] = {
    "add": _wrapping(operator.add),
    "subtract": _wrapping(operator.sub),
    "multiply": _wrapping(operator.mul),
    "divide": _safely(tirx.truncdiv, _negated),
    "remainder": _safely(tirx.truncmod, lambda x: tirx.const(0, type_of(x))),
    "maximum": te.max,
    "minimum": te.min,
    "negative": _negated,
    "absolute": lambda x: x if type_of(x).startswith("u") else te.max(x, _negated(x)),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": _shifted(operator.lshift),
    "shift_right": _shifted(operator.rshift),
}
_OF_BOOLS: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(("and", "minimum"), tirx.And),
    **dict.fromkeys(("or", "maximum"), tirx.Or),
    "xor": lambda x, y: tirx.Select(x, tirx.Not(y), y),
    "not": tirx.Not,
}
