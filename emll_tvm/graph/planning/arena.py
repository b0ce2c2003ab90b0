"""Lays a model's activations out in one block of memory, where they take turns."""

from collections.abc import Callable, Hashable, Mapping
from itertools import accumulate
from typing import NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Lifetime(NamedTuple):
    size: int
    first: int  # the step that writes it
    last: int  # that reads it


def lay_out(lifetimes: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Gives each buffer's offset, and the bytes in all. No one order is best, so it tries a few."""
    orders: tuple[Callable[[Lifetime], tuple[int, int]], ...] = (
        lambda life: (-life.size, life.first),
        lambda life: (life.first - life.last, -life.size),
        lambda life: (-life.size * (life.last - life.first + 1), life.first),
        lambda life: (life.first, -life.size),
    )
    layouts = (_lowest_fits(sorted(lifetimes.items(), key=lambda x: by(x[1]))) for by in orders)
    return min(layouts, key=lambda layout: layout[1])


def _lowest_fits(buffers: list[tuple[Key, Lifetime]]) -> tuple[dict[Key, int], int]:
    taken: dict[int, set[tuple[int, int]]] = {}  # by step
    offsets, end = {}, 0
    for key, life in buffers:
        steps = [taken.setdefault(step, set()) for step in range(life.first, life.last + 1)]
        offset = 0
        for start, stop in sorted(set().union(*steps)):
            if start - offset >= life.size:
                break
            offset = max(offset, stop)
        for spans in steps:
            spans.add((offset, offset + life.size))
        offsets[key], end = offset, max(end, offset + life.size)
    return offsets, end


def most_alive(lifetimes: Mapping[Key, Lifetime]) -> int:
    """No layout can take fewer bytes."""
    changes = [(life.first, life.size) for life in lifetimes.values()]
    changes += [(life.last + 1, -life.size) for life in lifetimes.values()]
    return max(accumulate(size for _, size in sorted(changes)), default=0)
