"""Writes the C source of a model's emll_program, whose types are in runtime/model/program.h."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from emll_tvm.compiler.catalogue import ModelKernels
from emll_tvm.compiler.facts import c_features
from emll_tvm.compiler.kernels import Kernel
from emll_tvm.compiler.table import c_array, c_string
from emll_tvm.graph.ir.nodes import Graph, Node
from emll_tvm.graph.planning.route import Route, RouteStep, Work, most_bytes
from emll_tvm.graph.planning.weights import WrittenWeights
from emll_tvm.spec.cores import MATRIX_FEATURE
from emll_tvm.spec.models import ListedPort
from emll_tvm.spec.nests import TiledProduct
from emll_tvm.spec.sizes import Size, Symbol, fold
from emll_tvm.spec.types import c_type, size_of


class _CNumber(str):
    """An expression in C."""

    def __add__(self, other: str) -> "_CNumber":
        return _CNumber(f"({self} + {other})")

    def __mul__(self, other: object) -> "_CNumber":
        return _CNumber(f"{self} * {other}")


class ProgramWriter:
    def __init__(self, graph: Graph, weights: WrittenWeights, recipe_count: int) -> None:
        self._graph, self._weights, self._slots = graph, weights, recipe_count + 1
        self._name = f"{weights.fingerprint:016x}"
        self._sizes: dict[Size, int] = {}
        self._kernels: dict[tuple[Work, tuple[str, ...]], Kernel] = {}
        self._lists: dict[str, str] = {}

    def kernel_for(self, work: Work, route: Route) -> Kernel:
        """Its name holds the fingerprint, so that two models can be linked into one program."""
        is_product = isinstance(work, TiledProduct)
        name = f"emll_{self._name[:8]}_{len(self._kernels)}_{kind_of(work)}"
        schedule = "tiled_product.tiled_product" if is_product else "nests.nests"
        arguments = {"work": work, "symbols": [symbol.name for symbol in self._graph.symbols]}
        features = tuple(x for x in route.features if x != MATRIX_FEATURE or _is_on_unit(work))
        return self._kernels.setdefault(
            (work, features), Kernel(name, schedule, arguments, features)
        )

    def program(self, routes: Sequence[Route], ports: Sequence[ListedPort]) -> ModelKernels:
        """A search calls this again and again. A kernel then keeps its name."""
        graph, self._lists = self._graph, {}
        inputs = [port.node for port in graph.inputs.values()]
        nodes = [*inputs, *graph.outputs.values()]
        places = (_place_of(symbol, inputs) for symbol in graph.symbols)
        conditions = (
            f"{{{self._size(gap)}, {c_string(why)}}}" for gap, why in graph.conditions.items()
        )
        sizes = (f"{{{_braced(map(self._size, x.shape))}, {size_of(x.dtype)}}}" for x in nodes)
        arrays = [
            *c_array("emll_port ports", map(_port, ports, nodes)),
            *c_array("emll_port_sizes port_sizes", sizes),
            *c_array("emll_symbol symbols", places),
            *c_array("emll_condition conditions", conditions),
            *c_array("emll_route routes", map(self._route, routes)),
        ]
        counts = map(len, (inputs, graph.outputs, graph.symbols, graph.conditions, routes))
        fields = [f"0x{self._name}u", self._weights.size, *counts]
        fields += ["ports", "port_sizes", "symbols", "conditions", "routes", "size"]
        lines = [
            *(f"static {text.replace('@', name, 1)};" for text, name in self._lists.items()),
            *arrays,
        ]
        lines += [*self._size_function(), f"static const emll_program program = {_braced(fields)};"]
        used = (self.kernel_for(x, r) for r in routes for step in r.steps for x in step.all_work)
        kernels = {kernel.name: kernel for kernel in used}
        return ModelKernels(self._name, kernels, "\n".join(lines))

    def _route(self, route: Route) -> str:
        steps = self._list("const emll_model_step", [self._step(x, route) for x in route.steps])
        # A product may read a little beyond its a, into the scratch or the line that ends it.
        sizes = len(route.steps), steps, route.arena_bytes, route.scratch_bytes
        return _braced([c_features(route.features), *sizes])

    def _step(self, step: RouteStep, route: Route) -> str:
        names = [self.kernel_for(work, route).name for work in step.work]
        kernels = self._list("emll_step_kernel *const", names * (self._slots // len(names)))
        buffers = self._list("const emll_buffer", [self._buffer(x, route) for x in step.buffers])
        sizes = map(self._size, (step.work[0].units, step.work[0].work))
        guard = c_string(step.guard) if step.guard else 0
        unit, instead = int(_is_on_unit(step.work[0])), "0"
        if step.on_neon:
            other = replace(step, work=step.on_neon, on_neon=(), too_few_rows=0)
            instead = self._list("const emll_model_step", [self._step(other, route)])
        choice = unit, self._size(step.too_few_rows), instead
        return _braced([kernels, buffers, len(step.buffers), *sizes, *choice, guard])

    def _buffer(self, node: Node, route: Route) -> str:
        memory, at = route.place_of(node) or ("WEIGHTS", self._weights.offsets[node])
        return _braced([f"EMLL_IN_{memory}", at])

    def _list(self, kind: str, items: Sequence[str]) -> str:
        """The name of an array. Equal ones are written once."""
        return self._lists.setdefault(f"{kind} @[] = {_braced(items)}", f"part{len(self._lists)}")

    def _size(self, size: Size) -> int:
        return self._sizes.setdefault(size, len(self._sizes))

    def _size_function(self) -> list[str]:
        def call(function: str, *operands: object) -> _CNumber:
            return _CNumber(f"{function}({operands[-2]}, {operands[-1]})")

        def in_c(size: Size) -> object:
            return fold(
                size,
                lambda symbol: _CNumber(f"n[{self._graph.symbols.index(symbol)}]"),
                number=lambda n: _CNumber(f"INT64_C({n})"),
                divide=lambda *parts: call("floor_div", *parts),
                min=lambda *pair: call("smaller", *pair),
                max=lambda *pair: call("larger", *pair),
            )

        cases = [f"case {n}: return {in_c(size)};" for size, n in self._sizes.items()]
        return [
            "static int64_t size(emll_size i, const int64_t *n) {",
            "switch (i) {",
            *cases,
            "}",
            "return 0;",
            "}",
        ]


def _is_on_unit(work: Work) -> bool:
    return isinstance(work, TiledProduct) and bool(work.path.beside)


def kind_of(work: Work) -> str:
    if isinstance(work, TiledProduct):
        return work.path.name
    return "reduction" if work.nests[0].reduced else "elementwise"


def _place_of(symbol: Symbol, inputs: Sequence[Node]) -> str:
    """The first input and axis whose extent is the symbol."""
    number = next(n for n, x in enumerate(inputs) if symbol.size in x.shape)
    return _braced([number, inputs[number].shape.index(symbol.size)])


def _port(port: ListedPort, node: Node) -> str:
    extents = (_braced(each) for each in (port.lowest, port.highest))
    return _braced([c_string(port.name), c_type(port.dtype), node.rank, *extents, most_bytes(node)])


def _braced(items: Iterable[object]) -> str:
    return "{" + (", ".join(map(str, items)) or "0") + "}"
