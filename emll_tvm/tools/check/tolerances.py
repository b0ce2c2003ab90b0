"""How far a compiled model may be from its reference."""

from typing import NamedTuple

from emll_tvm.spec.models import ListedModel

_FLOAT, _HALF = 1e-3, 0.03
# A value that is rounded the other way moves a whole step, and later layers amplify that.
_QUANTIZED = 0.15
_BY_WEIGHTS = {"int8": (0.05, _QUANTIZED), "int4": (_QUANTIZED, 0.5)}  # an output's, and a layer's
_TIMES_MOVED = 2  # `moved` comes from one sample, and other inputs move further


class Tolerances(NamedTuple):
    """Relative errors."""

    outputs: dict[str, float]
    layers: float  # what rounding alone can do to a tensor inside the model


def tolerances_for(model: ListedModel, given: float | None) -> Tolerances:
    if given is not None:
        return Tolerances({port.name: given for port in model.outputs}, given)
    ports = [*model.inputs, *model.outputs]
    has_halves = model.weights == "fp16" or any(port.dtype == "float16" for port in ports)
    usual = _QUANTIZED if model.is_quantized else _HALF if has_halves else _FLOAT
    least, layers = _BY_WEIGHTS.get(model.weights or "", (usual, usual))
    moved = {port.name: model.moved.get(port.name, 0) for port in model.outputs}
    return Tolerances({name: max(least, _TIMES_MOVED * x) for name, x in moved.items()}, layers)
