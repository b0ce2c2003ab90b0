"""Whole numbers that are known only when a model runs: extents with a range, and addresses.

A size is an int, or a polynomial in symbols, in rounded-down quotients, and in minima and maxima.
Polynomials have one spelling, so terms cancel. That is how an index that passes through a reshape,
as `i // n` and `i % n`, becomes plain `i` again in an address.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache, reduce
from typing import Any, TypeAlias

Size: TypeAlias = "int | Polynomial"
Atom: TypeAlias = "Symbol | Quotient | Extreme"
Monomial: TypeAlias = "tuple[Atom, ...]"


@dataclass(frozen=True)
class Symbol:
    name: str
    low: int
    high: int
    extent: Size = 0  # of a loop's counter, which stays below it

    def __str__(self) -> str:
        return self.name

    @property
    def size(self) -> Size:
        return _single(self)


@dataclass(frozen=True)
class Quotient:
    first: Size
    second: Size  # never negative

    def __str__(self) -> str:
        return f"({_bracketed(self.first)} // {_bracketed(self.second)})"


@dataclass(frozen=True)
class Extreme:
    kind: str  # min or max
    first: Size
    second: Size

    def __str__(self) -> str:
        return f"{self.kind}({self.first}, {self.second})"


@dataclass(frozen=True)
class Polynomial:
    """A coefficient is a Fraction only while a model computes a shape in floats."""

    terms: tuple[tuple[Monomial, Any], ...]  # the highest degree first

    def __add__(self, other: Size) -> Size:
        return _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Size) -> Size:
        return _collect((a + b, x * y) for a, x in self.terms for b, y in terms_of(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        factors = ([*atoms] if n == 1 and atoms else [n, *atoms] for atoms, n in self.terms)
        text = " + ".join("*".join(map(str, each)) for each in factors)
        return text.replace("+ -1*", "- ").replace("+ -", "- ")


def counter(name: str, extent: Size) -> Symbol:
    return Symbol(name, 0, max(highest(extent) - 1, 0), extent)


def terms_of(size: Size) -> tuple[tuple[Monomial, Any], ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    return reduce(operator.mul, sizes, total)


def total(sizes: Iterable[Size]) -> Size:
    return _collect(term for size in sizes for term in terms_of(size))


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def smaller(first: Size, second: Size) -> Size:
    low, high = bounds(first - second)
    return first if high <= 0 else second if low >= 0 else _extreme("min", first, second)


def larger(first: Size, second: Size) -> Size:
    low, high = bounds(first - second)
    return second if high <= 0 else first if low >= 0 else _extreme("max", first, second)


def rounded_down(size: Size) -> Size:
    """Of a size with fractions in it."""
    common = math.lcm(*(Fraction(n).denominator for _, n in terms_of(size)))
    return size * common // common


def lowest(size: Size) -> int:
    return bounds(size)[0]


def highest(size: Size) -> int:
    return bounds(size)[1]


def bounds(size: Size) -> tuple[int, int]:
    """They always hold, but may not be reached."""
    if not isinstance(size, Polynomial):
        return size, size
    return -math.floor(_upper(-size)), math.floor(_upper(size))


def atoms_in(size: Size) -> Iterator[Atom]:
    """Those within quotients and extremes too."""
    for atom in (atom for atoms, _ in terms_of(size) for atom in atoms):
        yield atom
        if not isinstance(atom, Symbol):
            yield from (*atoms_in(atom.first), *atoms_in(atom.second))


def symbols_in(size: Size) -> set[Symbol]:
    return {atom for atom in atoms_in(size) if isinstance(atom, Symbol)}


def stride_of(size: Size, symbol: Symbol) -> "Size | None":
    """What the size gains as the symbol gains 1, or None if that varies."""
    stride, rest = _linear_in(size, symbol)
    return None if symbol in symbols_in(rest) | symbols_in(stride) else stride


def fold(size: Size, of_symbol: Callable[[Symbol], Any], **operations: Callable[..., Any]) -> Any:
    """Computes the size in another kind of number, given its `number`, `divide`, `min` and `max`.

    `divide` takes the Quotient before its two values.
    """

    def of_atom(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return of_symbol(atom)
        pair = [fold(part, of_symbol, **operations) for part in (atom.first, atom.second)]
        if isinstance(atom, Quotient):
            return operations["divide"](atom, *pair)
        return operations[atom.kind](*pair)

    def of_term(atoms: Monomial, n: int) -> Any:
        factors = [operations["number"](n)] if n != 1 or not atoms else []
        return reduce(operator.mul, [*map(of_atom, atoms), *factors])

    return reduce(operator.add, (of_term(*term) for term in terms_of(size)))


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    result: Size = fold(
        size,
        lambda symbol: values.get(symbol, symbol.size),
        number=lambda n: n,
        divide=lambda _, first, second: first // second if second else 0,
        min=smaller,
        max=larger,
    )
    return result


def _single(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


def _extreme(kind: str, *pair: Size) -> Size:
    return _single(Extreme(kind, *sorted(pair, key=str)))


def _bracketed(size: Size) -> str:
    return f"({size})" if " " in str(size) or "*" in str(size) else str(size)


def _collect(terms: Iterable[tuple[Monomial, Any]]) -> Size:
    sums = defaultdict[Monomial, Any](int)
    for atoms, n in terms:
        sums[tuple(sorted(atoms, key=str))] += n
    kept = [(atoms, int(n) if n == int(n) else n) for atoms, n in sums.items() if n]
    kept.sort(key=lambda term: (-len(term[0]), [*map(str, term[0])]))
    return Polynomial(tuple(kept)) if kept and kept[0][0] else kept[0][1] if kept else 0


def _linear_in(size: Size, atom: Atom) -> tuple[Size, Size]:
    """a and b, such that the size is a * atom + b."""
    holding = [(_without(atoms, (atom,)), n) for atoms, n in terms_of(size) if atom in atoms]
    return _collect(holding), _collect(term for term in terms_of(size) if atom not in term[0])


def _without(atoms: Monomial, factors: Monomial) -> Monomial:
    left = list(atoms)
    for factor in factors:
        left.remove(factor)
    return tuple(left)


@lru_cache(1 << 16)
def _divide(size: Size, divisor: Size) -> Size:
    whole, rest = _long_division(size, divisor)
    low, high = bounds(rest)
    if low >= 0 and highest(rest - divisor) < 0:
        return whole
    if isinstance(divisor, int):
        if low // divisor == high // divisor:
            return whole + low // divisor
        for atoms, n in terms_of(rest):
            match atoms:
                case (Quotient(first, int(second)),) if n == 1:
                    merged = first + (rest - _single(atoms[0])) * second
                    if not any(isinstance(atom, Quotient) for atom in atoms_in(merged)):
                        return whole + merged // (second * divisor)
    # With r below g, (g * x + r) // (g * d) is x // d.
    for atoms, n in terms_of(rest):
        shared, count = terms_of(divisor)[0]
        common = tuple(atom for atom in dict.fromkeys(atoms) if atom in shared)
        factor = _collect([(common, math.gcd(n, count))])
        outer, inner = _long_division(rest, factor)
        smaller_divisor, odd = _long_division(divisor, factor)
        if factor != 1 and not odd and lowest(inner) >= 0 and highest(inner - factor) < 0:
            return whole + outer // smaller_divisor
    return whole + _single(Quotient(rest, divisor))


def _long_division(size: Size, divisor: Size) -> tuple[Size, Size]:
    leading, count = terms_of(divisor)[0]
    whole: Size = 0
    while True:
        for atoms, n in terms_of(size):
            holds = all(atoms.count(atom) >= leading.count(atom) for atom in leading)
            if holds and n // count and not (atoms and n % count):
                part = _collect([(_without(atoms, leading), n // count)])
                whole, size = whole + part, size - part * divisor
                break
        else:
            return whole, size


@lru_cache(1 << 16)
def _upper(size: Size) -> Any:
    """Adds up the terms' own bounds, and tries to do better where terms depend on each other."""
    if not isinstance(size, Polynomial):
        return size
    best = sum(max(n * x for x in _monomial_bounds(atoms)) for atoms, n in size.terms)
    for atom in dict.fromkeys(atom for atoms, _ in size.terms for atom in atoms):
        slope, rest = _linear_in(size, atom)
        ends = _ends(atom) if len(size.terms) > 1 else None
        if ends and ((rises := _upper(-slope) <= 0) or _upper(slope) <= 0):
            return min(best, _upper(slope * ends[rises] + rest))
    return best


def _ends(atom: Atom) -> tuple[Any, Any] | None:
    """The lowest and the highest value, in terms of other atoms."""
    match atom:
        case Symbol(extent=Polynomial() as extent):
            return 0, extent - 1
        case Quotient(Polynomial() as first, int(second)):
            share: Any = Fraction(1, second)
            return (first - second + 1) * share, first * share
    return None


def _monomial_bounds(atoms: Monomial) -> tuple[int, int]:
    ends = [1]
    for atom in atoms:
        ends = [x * y for x in (min(ends), max(ends)) for y in _atom_bounds(atom)]
    return min(ends), max(ends)


def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    first, second = bounds(atom.first), bounds(atom.second)
    if isinstance(atom, Extreme):
        pick = min if atom.kind == "min" else max
        return pick(first[0], second[0]), pick(first[1], second[1])
    ends = [x // max(y, 1) for x in first for y in second] + [0] * (second[0] <= 0)
    return min(ends), max(ends)
