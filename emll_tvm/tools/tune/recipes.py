"""Writes a recipe for each kind of core that a place has."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

from emll_tvm.compiler.devices import recipe_for
from emll_tvm.drafts import replacing
from emll_tvm.places.description import Cluster, Description
from emll_tvm.places.names import describe, is_modelled
from emll_tvm.spec.logs import Log
from emll_tvm.spec.recipe_files import recipe_text
from emll_tvm.spec.recipes import Recipe, little_parts, shipped_recipes
from emll_tvm.spec.records import Testbed
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.bench.stopwatch import require_clock
from emll_tvm.tools.tune.core import MEASURED_MARGIN, CoreTuner, StageResult
from emll_tvm.tools.tune.drafts import Stage, stages_for, unit_stages
from emll_tvm.tools.tune.trial_packs import TrialPacks
from emll_tvm.tools.tune.trials import Trials
from emll_tvm.tools.tune.tuner import Tuner, chosen_kinds, named_core

LOG_NAME = "trials.jsonl"


class WrittenRecipe(NamedTuple):
    file: Path
    device: str  # as `build --device` has it
    rival: str  # the recipe that the core gets otherwise
    gain: float  # over that one

    @property
    def is_better(self) -> bool:
        return self.gain >= MEASURED_MARGIN


def tune_recipes(tuner: Tuner, folder: Path, cluster: str) -> Iterator[StageResult | WrittenRecipe]:
    """A search starts from the recipe for an unknown core with the same features. The core's ID
    serves only to label the result, and to compare it with the recipe that we ship."""
    require_clock(tuner.place)
    device = describe(tuner.place)
    units = [shipped_recipes()[x] for x in tuner.units_of(device) if x in shipped_recipes()]
    if named := named_core(device, tuner.core):
        recipe, cpus = named
        device = replace(device, architecture=recipe.architecture, features=recipe.features)
        device = replace(device, clusters=(cpus,))
    generic = recipe_for(device, Cluster((), 0, 0))
    fastest = {each.part: each for each in reversed(device.clusters)}.values()
    kinds = chosen_kinds(device, [each for each in device.clusters if each in fastest], cluster)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot make the folder {folder}: {error.strerror}") from None
    with Log(tuner.log) as log:
        with TrialPacks([generic], device.os) as packs:
            for cpus in kinds:
                yield from _tune_core(tuner, device, cpus, generic, packs, log, folder)
        for unit in units:
            with TrialPacks([unit, generic], device.os) as packs:
                yield from _tune_unit(tuner, kinds[0], unit, packs, log, folder)


def _tune_unit(
    tuner: Tuner, cpus: Cluster, unit: Recipe, packs: TrialPacks, log: Log, folder: Path
) -> Iterator[StageResult | WrittenRecipe]:
    """Against the NEON of these cores. The result has our recipe's name, and so replaces it."""
    search = _search(tuner, unit.name, cpus, unit, unit_stages(unit), packs, log)
    yield from search.tune(tuner.trials)
    gain = search.gain_over(unit)
    _write(file := folder / f"{unit.name}.toml", _text(search, search.recipe, gain, unit))
    yield WrittenRecipe(file, unit.name, unit.name, gain)


def _search(
    tuner: Tuner,
    name: str,
    cpus: Cluster,
    start: Recipe,
    stages: list[Stage],
    packs: TrialPacks,
    log: Log,
) -> CoreTuner:
    core = Testbed(start.name, cpus.part, cpus.max_khz, is_modelled(tuner.place))

    @cache
    def trials_of(layer: Workload) -> Trials:
        return Trials(
            Job(layer), tuner.place, cpus if cpus.cpus else None, core, tuner.watcher.warn
        )

    def progress(stage: str, done: int, wanted: int, gain: float) -> None:
        tuner.watcher.progress(f"{stage} on {name}", done, wanted, gain)

    return CoreTuner(start, stages, core, packs, log, trials_of, progress)


def _text(search: CoreTuner, recipe: Recipe, gain: float, rival: Recipe) -> str:
    how = "modelled" if search.core.modelled else "measured"
    remark = f"Found by emll-tvm tune. On the layers of its search, it has {gain:.3f}x"
    return recipe_text(recipe, [remark, f"the {how} speed of the recipe {rival.name}."])


def _tune_core(
    tuner: Tuner,
    device: Description,
    cpus: Cluster,
    generic: Recipe,
    packs: TrialPacks,
    log: Log,
    folder: Path,
) -> Iterator[StageResult | WrittenRecipe]:
    name = _core_name(cpus.part) if cpus.part else generic.name
    search = _search(tuner, name, cpus, generic, stages_for(generic), packs, log)
    for result in search.tune(tuner.trials):
        yield result._replace(title=f"{result.title} on {name}")
    rival = recipe_for(device, cpus)
    gain = search.gain_over(replace(rival, settings=_settings_for(generic, rival)))
    # Without an ID, a recipe is chosen by its name, and so takes the place of the generic one.
    cores = {name: [cpus.part]} if cpus.part else {}
    is_little = cpus.part in little_parts()
    recipe = replace(search.recipe, cores=cores, little=(name,) if is_little else ())
    text = _text(search, recipe, gain, rival)
    _write(file := folder / f"{'tuned-' * bool(cores)}{name}.toml", text)
    yield WrittenRecipe(file, name, rival.name, gain)


def _settings_for(generic: Recipe, rival: Recipe) -> dict[str, Settings]:
    """As in a pack for several cores, a recipe borrows the paths that it lacks."""
    return {path: rival.settings.get(path, own) for path, own in generic.settings.items()}


def _core_name(part: int) -> str:
    cores = (core for recipe in shipped_recipes().values() for core in recipe.cores.items())
    return next((name for name, parts in cores if part in parts), f"core-{part:x}")


def _write(file: Path, text: str) -> None:
    """Another text in its place may hold the user's own changes, and is kept beside it."""
    try:
        if file.exists() and file.read_bytes() != text.encode():
            spare = (file.with_name(f"{file.name}.{n}") for n in count(1))
            with replacing(next(name for name in spare if not name.exists())) as draft:
                shutil.copy(file, draft)
        with replacing(file) as draft:
            draft.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ValueError(f"cannot write {file}: {error.strerror}") from None
