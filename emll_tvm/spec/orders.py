"""An order says which instructions an in-order core can issue together.

A loop is arranged for these rules, whether or not they are exactly those of the core that runs it.
"""

import re
from typing import NamedTuple

PLAIN = "plain"  # each load directly before its first use, for a core that reorders by itself


class Order(NamedTuple):
    """docs/recipes.md explains the fields."""

    width: int
    loads: int
    whole_load_cycles: int
    half_load_share: int
    insert_share: int
    lead: int

    @property
    def name(self) -> str:
        known = (name for name, order in NAMED_ORDERS.items() if order == self)
        return next(known, "o" + "".join(map(str, self)))


CHOICES = dict(
    zip(
        Order._fields,
        ((1, 2, 3, 4), (1, 2), (0, 1, 2), (0, 1, 2), (0, 1, 2), (0, 2, 4, 8)),
        strict=True,
    )
)
NAMED_ORDERS = {
    "a53": Order(2, 1, 2, 1, 1, 0),
    "a55": Order(2, 1, 2, 0, 0, 0),
    "a520": Order(3, 2, 0, 0, 2, 0),
}


def order_of(table: dict[str, int]) -> Order:
    """From a recipe's table."""
    if set(table) != set(CHOICES):
        raise ValueError(f"an order needs just these keys: {', '.join(CHOICES)}")
    for key, value in table.items():
        if type(value) is not int or value not in CHOICES[key]:
            allowed = ", ".join(map(str, CHOICES[key]))
            raise ValueError(f"the order's {key} is {value!r}; it can be {allowed}")
    return Order(**table)


def order_named(name: str) -> Order:
    if name in NAMED_ORDERS:
        return NAMED_ORDERS[name]
    if not isinstance(name, str) or not re.fullmatch(f"o[0-9]{{{len(CHOICES)}}}", name):
        names = ", ".join((PLAIN, *NAMED_ORDERS))
        raise ValueError(f"order is {name!r}; it can be {names}, or one from [orders]")
    return order_of(dict(zip(CHOICES, map(int, name[1:]), strict=True)))
