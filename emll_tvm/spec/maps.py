"""How the catalogue describes an element-wise kernel or a reduction. C's side is map.h."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Map:
    """The definition takes an Arithmetic, then by name one element of each input, the constants
    and the options. It returns an element of each output.

    The runtime passes operands in the order outputs, inputs, per_row.
    """

    name: str  # what the runtime asks for, together with `key`
    key: str  # a dtype that tells the kernels of one name apart
    operator: str  # a pack holds it if `build --ops` names this
    definition: str  # "module.function" in emll_tvm.kernels.compute
    outputs: tuple[str, ...]
    inputs: dict[str, str]  # matrices; with a stride of 0, a value for each column
    per_row: dict[str, str] = field(default_factory=dict)  # with a stride of 0, a single value
    constants: dict[str, str] = field(default_factory=dict)  # from a float or an int32 each
    options: dict[str, object] = field(default_factory=dict)
    lanes: int = 32  # elements in one pass of the main loop
    prefetch: int = 0  # bytes that the main loop looks ahead in each input, if any
    row_invariant: tuple[str, ...] = ()  # inputs whose stride is always 0: rows share their loads
    features: tuple[str, ...] = ()
    fuses: bool = False  # whether it uses `fma`
    combine: str = ""  # of a reduction: "module.function", from two tuples of results to one
