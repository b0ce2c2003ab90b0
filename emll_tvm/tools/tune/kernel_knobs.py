"""A kernel's settings as the knobs of a search, for one layer or for a whole recipe."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from emll_tvm.spec.orders import CHOICES, NAMED_ORDERS, PLAIN, order_named
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.settings import LOAD_BYTES, Settings

_KNOBS: dict[str, Sequence[Any]] = {
    "rows": range(2, 9),
    "unroll": (1, 2, 4, 8, 16),
    "order": (PLAIN, *NAMED_ORDERS),
    "a_load": tuple(LOAD_BYTES),
    "b_load": ("whole", "split"),
    "prefetch": (0, 64, 128, 256, 512, 1024, 4096),
    "lookahead": (0, 1, 2, 4),
}
_THRESHOLDS = ("up_to", "least_work")
_NAMES = {"arm64": tuple(_KNOBS), "armv7": ("rows", "unroll", "prefetch")}


def kernel_knobs(path: KernelPath, *, new_orders: bool = False) -> dict[str, Sequence[Any]]:
    """With `new_orders`, each rule of an order is a knob too."""
    if path.beside:
        return {"unroll": (1, 2, 4, 8)}
    names = _NAMES.get(path.architecture, ()) if path.multiply else ()
    knobs = {name: _KNOBS[name] for name in names or ("rows", "unroll")}
    return knobs | CHOICES if new_orders and "order" in knobs else knobs


def knob_values(settings: Settings) -> dict[str, Any]:
    """A plain order has no rules, and gives -1 for each."""
    rules = dict.fromkeys(CHOICES, -1)
    return asdict(settings) | (
        rules if settings.order == PLAIN else order_named(settings.order)._asdict()
    )


def with_knobs(settings: Settings, path: KernelPath, values: dict[str, Any]) -> Settings | None:
    """Takes those of the values that are a kernel's. None if no kernel can be generated."""
    settings = replace(
        settings, **{n: x for n, x in values.items() if n in (*_KNOBS, *_THRESHOLDS)}
    )
    rules = {name: x for name, x in values.items() if name in CHOICES}
    if rules and settings.order != PLAIN and "order" not in values:
        settings = replace(settings, order=order_named(settings.order)._replace(**rules).name)
    try:
        settings.validate(path)
    except ValueError:
        return None
    return settings
