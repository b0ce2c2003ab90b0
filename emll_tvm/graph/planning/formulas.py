"""Writes what a group computes as a formula of its loops' counters."""

from collections.abc import Collection, Iterator, Sequence

from emll_tvm.graph.ir import nodes, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Node, Shape
from emll_tvm.graph.planning.fusion import Group, is_leaf
from emll_tvm.spec.nests import COSTLY, REDUCTIONS, BufferOffset, Formula, Line, Nest, index_name
from emll_tvm.spec.sizes import (
    Quotient,
    Size,
    Symbol,
    atoms_in,
    counter,
    highest,
    stride_of,
    symbols_in,
)


class FormulaWriter:
    """`buffers` gains each node that the formula reads from memory."""

    def __init__(self, group: Group, stored: Collection[Node], buffers: list[Node]) -> None:
        self._group, self._stored, self._buffers = group, stored, buffers
        self._lines: dict[Line, int] = {}
        self._written: dict[tuple[Node, Shape], int] = {}
        self._row: Shape = ()

    def formula(self, index: Shape) -> Formula:
        """`index` covers the group's rows, if it has reductions."""
        group, self._row = self._group, index
        at = _within(group.root, index)
        result = self._value(group.root, at)
        if result != len(self._lines) - 1:
            self._add("copy", group.root.dtype, result)
        place = [start + n for start, n in zip(group.start, at, strict=True)]
        return Formula(tuple(self._lines), views.offset_of(place, group.home.shape))

    def address(self, node: Node, index: Shape) -> BufferOffset:
        while node.is_view and not is_leaf(node):
            node, index = node.inputs[0], views.source_index(node, index)
        if node not in self._buffers:
            self._buffers.append(node)
        return BufferOffset(self._buffers.index(node), views.offset_of(index, node.shape))

    def _add(self, operation: str, dtype: str, *operands: int, value: int = 0, at: Size = 0) -> int:
        return self._lines.setdefault(Line(operation, dtype, operands, value, at), len(self._lines))

    def _value(self, node: Node, index: Shape) -> int:
        if (node, index) not in self._written:
            self._written[node, index] = self._write(node, index)
        return self._written[node, index]

    def _write(self, node: Node, index: Shape) -> int:
        dtype = node.dtype
        if node.is_constant and node.size == 1:
            bits = int.from_bytes(value_of(node).tobytes(), "little")
            return self._add("number", dtype, value=bits)
        if node.size == 0:  # no loop reaches it
            return self._add("number", dtype)
        if is_leaf(node) or (node in self._stored and node is not self._group.home):
            buffer, at = self.address(node, index)
            return self._add("load", dtype, value=buffer, at=at)
        match node.op:
            case nodes.Apply(name):
                operands = (self._value(x, _within(x, index)) for x in node.inputs)
                return self._add(name, dtype, *operands)
            case nodes.Reduce(kind, axes):
                row = tuple(self._row[axis] if axis in axes else n for axis, n in enumerate(index))
                return self._add(kind, dtype, self._value(node.inputs[0], row))
            case nodes.Gather(follows):
                source, *given = node.inputs
                place = (
                    self._index(given.pop(0), index, extent) if axis is None else index[axis]
                    for axis, extent in zip(follows, source.shape, strict=True)
                )
                return self._value(source, _within(source, tuple(place)))
            case nodes.Counting():
                return self._add("size", dtype, at=index[0])
            case nodes.SizeList(sizes):
                return self._one_of(sizes, index[0])
            case nodes.Contract():
                return self._add("sums", dtype)
        return self._value(node.inputs[0], views.source_index(node, index))

    def _index(self, indices: Node, index: Shape, extent: Size) -> Size:
        line = self._add("index", "int64", self._value(indices, _within(indices, index)))
        return counter(index_name(line), extent).size

    def _one_of(self, sizes: Shape, number: Size) -> int:
        if isinstance(number, int):
            return self._add("size", "int64", at=sizes[number])
        chosen = self._one_of(sizes, 0)
        for n in range(1, len(sizes)):
            gap = self._add("size", "int64", at=number - n)
            found = self._add("equal", "bool", gap, self._add("number", "int64"))
            chosen = self._add("where", "int64", found, self._one_of(sizes, n), chosen)
        return chosen


def _within(node: Node, index: Shape) -> Shape:
    return tuple(0 if extent == 1 else n for extent, n in zip(node.shape, index, strict=True))


def index_of(counters: Sequence[Symbol]) -> Shape:
    return tuple(0 if each.extent == 1 else each.size for each in counters)


def nest_of(group: Group, stored: Collection[Node], buffers: list[Node]) -> Nest:
    reduces = any(isinstance(node.op, nodes.Reduce) for node in group.members)
    shape, axes = group.rows if group.rows and reduces else (group.root.shape, ())
    counters = [
        counter(f"{'r' if n in axes else 'i'}{n}", extent) for n, extent in enumerate(shape)
    ]
    formula = FormulaWriter(group, stored, buffers).formula(index_of(counters))
    loops = [each for each in counters if each.extent != 1]
    along_reduced = bool(loops) and loops[-1].name[0] == "r"
    loops, formula = _joined(*_split(sorted(loops, key=lambda each: each.name[0]), formula))
    kept, reduced = ([each for each in loops if each.name[0] == kind] for kind in "ir")
    # Kernels that differ only in their counters' names become equal.
    new = {x: counter(f"{x.name[0]}{n}", x.extent) for n, x in enumerate(loops)}
    formula = formula.substituted({old: each.size for old, each in new.items()})
    kept, reduced = [new[x] for x in kept] or [counter("i", 1)], [new[x] for x in reduced]
    staged = tuple(_staged(formula, reduced)) if along_reduced else ()
    return Nest(tuple(kept), tuple(reduced), along_reduced, formula, staged)


def _divided(formula: Formula, loop: Symbol) -> Iterator[Quotient]:
    atoms = (atom for size in formula.sizes for atom in atoms_in(size))
    return (x for x in atoms if isinstance(x, Quotient) and loop in symbols_in(x.first))


def _split(loops: list[Symbol], formula: Formula) -> tuple[list[Symbol], Formula]:
    """A loop whose counter an address divides becomes two loops, which need no division."""
    for number, loop in enumerate(loops):
        for quotient in _divided(formula, loop):
            stride = stride_of(quotient.first, loop)
            if not stride or highest(stride) <= 0 or highest(-stride) > 0:
                continue
            inner = quotient.second // stride
            if inner in (0, 1, loop.extent) or quotient.second % stride or loop.extent % inner:
                continue
            high, low = counter(f"{loop}h", loop.extent // inner), counter(f"{loop}l", inner)
            formula = formula.substituted({loop: high.size * inner + low.size})
            return _split([*loops[:number], high, low, *loops[number + 1 :]], formula)
    return loops, formula


def _joined(loops: list[Symbol], formula: Formula) -> tuple[list[Symbol], Formula]:
    """Two loops become one if every address moves on through both at one pace."""
    for number in reversed(range(len(loops) - 1)):
        outer, inner = loops[number : number + 2]
        strides = [(stride_of(size, outer), stride_of(size, inner)) for size in formula.sizes]
        in_step = all(y is not None and x == y * inner.extent for x, y in strides)
        if in_step and outer.name[0] == inner.name[0]:
            both = counter(inner.name, outer.extent * inner.extent)
            formula = formula.substituted({outer: 0, inner: both.size})
            return _joined([*loops[:number], both, *loops[number + 2 :]], formula)
    return loops, formula


def _staged(formula: Formula, reduced: Sequence[Symbol]) -> Iterator[int]:
    """The costly lines that vary along a row, and that two passes over it would compute."""
    passes = [0] * len(formula.lines)  # a bit for each pass that needs the line
    passes[-1], staged = 1, []
    varies: list[bool] = []
    for number, line in enumerate(formula.lines):
        moves = not symbols_in(line.at).isdisjoint(reduced)
        inherits = any(varies[n] for n in formula.needs(number))
        varies.append((moves or inherits) and line.operation not in REDUCTIONS)
    for number, line in reversed([*enumerate(formula.lines)]):
        if varies[number] and line.operation in COSTLY and passes[number].bit_count() > 1:
            staged.append(number)
        own = line.operation in REDUCTIONS or number in staged
        for needed in formula.needs(number):
            passes[needed] |= 2 << number if own else passes[number]
    return reversed(staged)
