"""What a line of a tuning log holds. docs/tuning.md describes the format."""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from emll_tvm.errors import PackError
from emll_tvm.spec.gpu_plans import GpuPlan
from emll_tvm.spec.limits import MAX_EXTENT, MAX_ROWS
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.orders import PLAIN
from emll_tvm.spec.paths import PATHS
from emll_tvm.spec.schemas import LoggedDraft, LoggedGpu, LogLine
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.validation import built, validated
from emll_tvm.spec.workloads import LAYER_TYPES, Workload

FORMAT = "emll-tuning"
FORMAT_VERSION = 2  # a line that needs nothing of it has version 1, which older releases read
MAX_FIXED_K = 4096  # which keeps a panel, and a strip of a, within the scratch
GPU_RECIPE = "opencl"  # stands for the recipe in a GPU's records; no real recipe has this name
_SETTINGS_KEY = "tuning"  # the format's name for a plan's settings
_SPECIAL = ("fixed", "panels_first", "narrow")  # the fields of a plan that came with version 2


@dataclass(frozen=True)
class Plan:
    """One way to run a layer. The runtime cuts a block down if its scratch is too small."""

    path: str
    settings: Settings
    block_rows: int
    block_columns: int
    block_depth: int
    pack_a: bool  # even where the kernels could read it in place
    threads: int
    transposed: bool = False  # as the runtime chose; the fields above then describe c' = b' * a'
    fixed: bool = False  # whether its kernels are compiled for the layer's K and strides alone
    panels_first: bool = False  # the order of a kernel's two outer loops
    narrow: bool = False  # whether tiles are half a panel wide

    @property
    def name(self) -> str:
        return self.settings.name + "".join(f", {name}" for name in _SPECIAL if getattr(self, name))


@dataclass(frozen=True)
class Draft:
    """A recipe that is being tuned, as its changes to the generic one."""

    settings: tuple[tuple[str, Settings], ...]  # by the name of the path, in order
    tile_kib: int
    weights_kib: int

    @property
    def name(self) -> str:
        return ", ".join(settings.name for _, settings in self.settings)


@dataclass(frozen=True)
class StepPlan:
    """One way to run a product of a compiled model. It is checked against its path when used."""

    settings: Settings
    block_strips: int
    block_panels: int

    @property
    def name(self) -> str:
        return self.settings.name


AnyPlan = Plan | GpuPlan | Draft | StepPlan


@dataclass(frozen=True)
class Testbed:
    """What the times were taken on. It names no host and no serial, so a log can be shared."""

    recipe: str
    part: int  # as in a recipe's [cores]; 0 if unknown
    max_khz: int
    modelled: bool
    gpu: str = ""  # an OpenCL device's name, which alone identifies it

    @classmethod
    def of_gpu(cls, name: str) -> "Testbed":
        return cls(GPU_RECIPE, 0, 0, False, name)

    @property
    def source(self) -> str:
        return f"{'modelled' if self.modelled else 'measured'} on {self.gpu or self.recipe}"


@dataclass(frozen=True)
class Record:
    """A trial of one plan, or the result of a search, whose outcome is "chosen".

    `build` reads only the results. Times are in seconds, or in cycles on the cycle model.
    """

    workload: Workload
    core: Testbed
    outcome: str  # chosen, right, wrong, crashed, hung, uncompilable or refused
    plan: AnyPlan | None  # None if the search found nothing faster than the untuned plan
    time: float | None = None
    recipe_time: float | None = None  # the untuned plan's time, measured right after `time`
    layer: str = ""  # of a model's product: its path, its window and its epilogue

    @property
    def speedup(self) -> float:
        return self.recipe_time / self.time if self.time and self.recipe_time else 0


class Choice(NamedTuple):
    record: Record
    origin: str  # for `inspect` to show


def to_json(record: Record) -> dict[str, Any]:
    plan, version = record.plan, 1
    line: dict[str, Any] = asdict(record) | {"workload": record.workload._asdict()}
    if not record.layer:
        del line["layer"]
    if isinstance(plan, Plan | StepPlan):
        kept = {k: v for k, v in line["plan"].items() if v or k not in _SPECIAL}
        kept["settings"] = plan.settings.to_json()
        line["plan"] = {_SETTINGS_KEY if k == "settings" else k: v for k, v in kept.items()}
        is_new = plan.settings.order not in (PLAIN, "a53", "a55") or plan.settings.rows > MAX_ROWS
        version += is_new or bool(kept.keys() & _SPECIAL)
    elif isinstance(plan, Draft):
        kernels = {path: settings.to_json() for path, settings in plan.settings}
        line["plan"] = {
            "kernels": kernels,
            "tile_kib": plan.tile_kib,
            "weights_kib": plan.weights_kib,
        }
        version = 2
    line = {"format": FORMAT, "version": 2 if record.layer else version} | line
    core: dict[str, Any] = asdict(record.core)
    gpu = core.pop("gpu")
    return line | {"core": {"gpu": gpu} if gpu else core}


def listed_choices(manifest: Manifest) -> list[Choice]:
    """The tuned plans that a pack holds."""
    try:
        entries = (*manifest.plans, *manifest.gpu_plans)
        return [Choice(from_json(entry), str(entry.get("origin"))) for entry in entries]
    except ValueError as problem:
        raise PackError(f"a plan in {manifest.folder / 'manifest.json'} {problem}") from None


def from_json(line: Any) -> Record:
    """Raises ValueError, whose message completes "line 3 ..."."""
    if not isinstance(line, dict) or line.get("format") != FORMAT:
        raise ValueError("is not a tuning record")
    if line.get("version") not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"has version {line.get('version')!r}, and this release reads versions 1 to "
            f"{FORMAT_VERSION}: upgrade emll-tvm"
        )
    try:
        _validate(record := _record_of(line))
    except ValueError as problem:
        raise ValueError(f"is damaged: {problem}") from None
    return record


def _record_of(fields: dict[str, Any]) -> Record:
    line = validated(LogLine, fields)
    plan: AnyPlan | None = None
    if "gpu" in line.core:
        core = Testbed.of_gpu(validated(LoggedGpu, line.core, "core").gpu)
        plan = None if line.plan is None else built(GpuPlan, line.plan, "plan")
    else:
        core = built(Testbed, line.core, "core")
        if line.plan and "kernels" in line.plan:
            draft = validated(LoggedDraft, line.plan, "plan")
            kernels = ((k, built(Settings, x, "plan.kernels", k)) for k, x in draft.kernels.items())
            plan = Draft(tuple(kernels), draft.tile_kib, draft.weights_kib)
        elif (rest := line.plan) is not None:
            settings = built(Settings, rest.pop(_SETTINGS_KEY, None), "plan", _SETTINGS_KEY)
            kind: type[Plan | StepPlan] = StepPlan if line.layer else Plan
            plan = built(kind, rest, "plan", settings=settings)
    workload = Workload(**dict(line.workload))
    return Record(workload, core, line.outcome, plan, line.time, line.recipe_time, line.layer)


def _validate(record: Record) -> None:
    (type_name, *extents), plan = record.workload, record.plan
    if type_name not in LAYER_TYPES:
        raise ValueError(f"{type_name!r} is no type")
    if record.core.gpu and not (record.workload.suits_gpu and record.workload.threads == 1):
        raise ValueError("a GPU runs only 8-bit layers, and has no threads")
    if isinstance(plan, GpuPlan):
        plan.validate()
    elif isinstance(plan, StepPlan):
        extents += [plan.block_strips, plan.block_panels]
    elif isinstance(plan, Draft):
        if record.outcome == "chosen" or not all(path in PATHS for path, _ in plan.settings):
            raise ValueError("its recipe names no path, or is no trial")
        for path, settings in plan.settings:
            settings.validate(PATHS[path])
    elif plan is not None:
        if not isinstance(plan, Plan) or plan.path not in PATHS:
            raise ValueError("its plan names no path")
        plan.settings.validate(PATHS[plan.path])
        if plan.fixed and (record.workload.k > MAX_FIXED_K or PATHS[plan.path].direct):
            raise ValueError(f"a fixed plan needs panels, and a K of at most {MAX_FIXED_K}")
        if PATHS[plan.path].beside and any(getattr(plan, name) for name in _SPECIAL):
            raise ValueError("a plan for the matrix unit has no special kernels")
        if plan.threads > record.workload.threads:
            raise ValueError("its plan has more threads than its workload")
        extents += [plan.block_rows, plan.block_columns, plan.block_depth, plan.threads]
    if not all(1 <= extent <= MAX_EXTENT for extent in extents):
        raise ValueError("sizes must be whole numbers from 1 to 2^31 - 1")
    if not all(time is None or 0 < time < math.inf for time in (record.time, record.recipe_time)):
        raise ValueError("times must be above 0")
