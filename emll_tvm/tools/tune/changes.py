"""Says in words how one plan, or one draft of a recipe, differs from another."""

from dataclasses import asdict
from typing import Any

from emll_tvm.spec.records import AnyPlan, Draft

_SWITCHES = {
    "fixed": ("kernels for any K", "kernels for this K alone"),
    "panels_first": ("strips in the outer loop", "panels in the outer loop"),
    "narrow": ("whole tiles", "tiles half as wide"),
    "pack_a": ("a read in place", "a packed"),
    "transposed": ("not transposed", "transposed"),
}


def changes_between(before: AnyPlan, after: AnyPlan) -> list[str]:
    old, new = _flat(before), _flat(after)
    return [
        _SWITCHES[name][value] if name in _SWITCHES else f"{name} {old[key]} -> {value}"
        for key, value in new.items()
        if value != old[key] and (name := key[-1])
    ]


def _flat(plan: AnyPlan) -> dict[tuple[str, str], Any]:
    fields = asdict(plan)
    settings = fields.pop("settings", {})
    by_path = settings if isinstance(plan, Draft) else [("", settings)]
    inner = {(path, name): value for path, each in by_path for name, value in each.items()}
    return {**{("", name): value for name, value in fields.items()}, **inner}
