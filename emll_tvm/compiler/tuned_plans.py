"""Decides which of the logs' choices a pack holds, and what kernels each one needs."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from emll_tvm.spec.paths import PATHS
from emll_tvm.spec.recipes import Recipe, known_parts
from emll_tvm.spec.records import Choice, Plan, Testbed
from emll_tvm.spec.workloads import Workload


def winners(choices: Iterable[Choice], recipes: Sequence[Recipe]) -> list[Choice]:
    """The last for each layer and core, in the table's order. The untuned plan can win too."""
    names = {recipe.name for recipe in recipes}
    last = {
        (c.record.workload, c.record.layer, recipe_number(c.record.core, recipes)): c
        for c in choices
        if c.record.core.recipe in names
    }
    return sorted(last.values(), key=lambda c: (c.record.workload.n, c.record.workload.k))


def gpu_winners(choices: Iterable[Choice], types: Collection[str]) -> list[Choice]:
    """The last for each GPU and each layer of these types, unless that is the default plan."""
    last = {(c.record.workload, c.record.core.gpu): c for c in choices if c.record.core.gpu}
    return [c for c in last.values() if c.record.plan and c.record.workload.type in types]


def recipe_number(core: Testbed, recipes: Sequence[Recipe]) -> int | None:
    """As the runtime identifies the core. None stands for one that it does not know."""
    number = [recipe.name for recipe in recipes].index(core.recipe)
    return number if len(recipes) == 1 or core.part in known_parts(recipes) else None


def known_arguments(plan: Plan, layer: Workload) -> dict[str, int]:
    """What the kernels of a fixed plan take as constants. `suits` in tuned_plans.c sees to that."""
    path, k = PATHS[plan.path], layer.k
    if not plan.fixed:
        return {}
    known = {"steps": -(-k // path.k_per_step), "d_stride": 0}
    is_changed = path.a_type != layer.layer_type.inputs or path.row_group > 1
    is_packed = is_changed or plan.pack_a or plan.transposed or k % path.depth
    return known if is_packed else known | {"a_stride": k}


def tile_heights(plan: Plan, m: int) -> Iterator[int]:
    """Those that a layer of `m` rows runs, as `strips_of` in runtime/gemm/strips.h cuts it."""
    path = PATHS[plan.path]
    for rows in (min(plan.block_rows, m), m % plan.block_rows):
        if rows:
            strips, groups = -(-rows // plan.settings.rows), path.row_groups(rows)
            short, tall = groups // strips * path.row_group, -(-groups // strips) * path.row_group
            yield short - rows % path.row_group
            yield from (min(short, rows), min(tall, rows))
