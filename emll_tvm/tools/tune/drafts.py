"""The searches that make up a recipe: what each one varies, and the layers that it is timed on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from emll_tvm.spec.orders import NAMED_ORDERS
from emll_tvm.spec.paths import PATHS, KernelPath
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Draft
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.types import size_of
from emll_tvm.spec.workloads import TYPICAL_TYPES, Workload
from emll_tvm.tools.tune.kernel_knobs import kernel_knobs, knob_values, with_knobs
from emll_tvm.tools.tune.search import SearchSpace

# One row whose weights come from memory, few rows, several strips, a product that stays in the
# caches, and a short K. Each N is whole panels. These are for fp32: see `_layers`.
_PACKED_SHAPES = ((1, 1280, 896), (9, 1536, 320), (27, 768, 384), (120, 128, 224), (54, 64, 48))
# The last two lie about where packing the weights begins to pay.
_DIRECT_SHAPES = ((1, 1280, 896), (3, 1536, 320), (6, 1536, 224), (10, 768, 256), (20, 1024, 384))
_LARGE_LAYERS = (("f32p", 96, 768, 640), ("f32", 96, 2048, 160), ("q8p", 192, 1024, 1280))
_UNPACKED_TYPES = {"f32": "f32", "f16": "f16", "f16_f32": "f16f32", "s8": "s8", "s16_s8": "s16s8"}
# These products run the same loops as another, and so take its settings.
FOLLOWERS = {"u8": "s8", "f32_s8": "s8"}
# The share of --trials that each product gets. fp32 comes first, and finds the order for all.
_EFFORTS = {"f32": 1, "s8": 0.5, "f16": 0.375, "f32_s4": 0.25, "f16_f32": 0.25, "s16_s8": 0.25}
_LOADS = (("whole", "whole"), ("half", "whole"), ("half", "split"), ("split", "split"))
_BUDGETS = {"tile_kib": (16, 28, 56, 112, 160), "weights_kib": (128, 192, 256, 384, 512)}
_UP_TO = (4, 12, 32, 256)
# For the matrix unit: thresholds, and a layer just above each.
_LEAST_WORK = tuple(1 << n for n in range(12, 21, 2))
_SMALL_SHAPES = ((8, 32, 24), (16, 32, 48), (32, 48, 64), (32, 96, 128), (64, 128, 192))


class Stage(NamedTuple):
    title: str
    path: KernelPath | None  # whose settings it searches; None for the sizes of blocks
    layers: list[Workload]
    effort: float


def stages_for(generic: Recipe) -> list[Stage]:
    """Direct kernels come last, since they compete with the others."""
    own = {(p.product.name, p.direct): p for p in map(PATHS.__getitem__, generic.settings)}
    panels, directs = [], []
    for name, effort in _EFFORTS.items():
        if path := own.get((name, False)):
            layers = _layers(TYPICAL_TYPES[name], path, _PACKED_SHAPES)
            panels.append(Stage(path.name, path, layers, effort))
        if path := own.get((name, True)):
            layers = _layers(_UNPACKED_TYPES[name], path, _DIRECT_SHAPES)
            directs.append(Stage(path.name, path, layers, min(effort, 0.5) * 0.75))
    blocks = Stage("cache blocks", None, [Workload(*each) for each in _LARGE_LAYERS], 0.1875)
    return [*panels, blocks, *directs]


def unit_stages(unit: Recipe) -> list[Stage]:
    """They find the size from which a product repays changing the mode."""
    paths = [PATHS[name] for name in unit.settings if PATHS[name].product.name not in FOLLOWERS]
    return [
        Stage(p.name, p, [Workload(TYPICAL_TYPES[p.product.name], *x) for x in _SMALL_SHAPES], 0.25)
        for p in paths
    ]


def _layers(kind: str, path: KernelPath, shapes: Sequence[tuple[int, int, int]]) -> list[Workload]:
    """With narrower weights the first two get more columns, so that they overflow L2 as well."""
    factor = 4 // size_of(path.product.weights)
    return [
        Workload(kind, m, n * factor if place < 2 else n, k)
        for place, (m, n, k) in enumerate(shapes)
    ]


def with_draft(recipe: Recipe, draft: Draft) -> Recipe:
    settings = recipe.settings | dict(draft.settings)
    paths = {(PATHS[name].product.name, PATHS[name].reader): name for name in settings}
    for (name, reader), follower in paths.items():
        settings[follower] = settings[paths.get((FOLLOWERS.get(name, name), reader), follower)]
    budgets = {name: getattr(draft, name) for name in _BUDGETS}
    return replace(recipe, settings=settings, **budgets)


class DraftSpace(SearchSpace[Draft]):
    """The drafts of one stage. `recipe` holds what the stages before it have found."""

    def __init__(self, stage: Stage, recipe: Recipe, found: Sequence[Settings]) -> None:
        self._path, self._found = stage.path, found
        products = {layer.layer_type.product for layer in stage.layers}
        held = (
            (name, settings)
            for name, settings in sorted(recipe.settings.items())
            if PATHS[name].product.name in products
            if not PATHS[name].direct or PATHS[name] == stage.path
        )
        self.start = Draft(tuple(held), recipe.tile_kib, recipe.weights_kib)
        self.knobs: dict[str, Sequence[Any]] = dict(_BUDGETS)
        if path := stage.path:
            self.knobs = kernel_knobs(path, new_orders=True)
            self.knobs |= {"up_to": _UP_TO} if path.direct else {}
            self.knobs |= {"least_work": _LEAST_WORK} if path.beside else {}

    def __contains__(self, draft: Draft) -> bool:
        """Whether it differs from the start only in what this stage searches."""
        if not self._path:
            return draft.settings == self.start.settings
        own = self._path.name in dict(draft.settings)
        return own and self._with(draft, self._settings(self.start)) == self.start

    def changed(self, plan: Draft, **values: Any) -> Draft | None:
        if not self._path:
            return replace(plan, **values)
        settings = with_knobs(self._settings(plan), self._path, values)
        return self._with(plan, settings) if settings else None

    def features(self, draft: Draft) -> list[float]:
        values = knob_values(self._settings(draft)) if self._path else vars(draft)
        return [
            float(values[name] == choice) if isinstance(choice, str) else values[name]
            for name, choices in self.knobs.items()
            for choice in (choices if isinstance(choices[0], str) else choices[:1])
        ]

    def hunches(self) -> Iterator[Draft | None]:
        """An order pays only together with the loads that suit it, so those are tried in pairs.
        Later stages begin from what the first ones found."""
        if not self._path or "order" not in self.knobs:
            yield from self.neighbours(self.start)
            return
        usual = self._settings(self.start)
        styles = dict.fromkeys((each.order, each.prefetch) for each in self._found)
        for (order, prefetch), (a_load, b_load) in product(
            styles or product(NAMED_ORDERS, [256]), _LOADS
        ):
            values = {"order": order, "a_load": a_load, "b_load": b_load}
            values |= {} if self._path.direct else {"prefetch": prefetch}
            # Direct kernels have less to do in a pass, and a half load serves fewer steps.
            for unroll in (
                (usual.unroll, 4) if self._path.direct or a_load == "half" else (usual.unroll,)
            ):
                yield self.changed(self.start, **values, unroll=unroll)

    def _settings(self, draft: Draft) -> Settings:
        assert self._path
        return dict(draft.settings)[self._path.name]

    def _with(self, draft: Draft, settings: Settings) -> Draft:
        assert self._path
        changed = dict(draft.settings) | {self._path.name: settings}
        return replace(draft, settings=tuple(changed.items()))
