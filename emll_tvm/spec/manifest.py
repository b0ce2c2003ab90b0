"""Reads a pack's manifest.json, which compiler/build.py writes."""

import json
import reprlib
from dataclasses import MISSING, asdict, dataclass, field, is_dataclass
from dataclasses import fields as dataclass_fields
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from emll_tvm.errors import PackError
from emll_tvm.spec.epilogues import ACTIVATIONS
from emll_tvm.spec.models import ListedModel
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.products import PRODUCTS
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.workloads import LAYER_TYPES, LayerType, typical_type

FORMAT = "emll-pack"
FORMAT_VERSION, MODEL_VERSION = 1, 2  # a pack has the second only if it holds a model
GPU_AGENT = "bin/emll-agent-gpu"
GPU_TABLE = "opencl/table.c"
ANDROID_ABIS = {"arm64": "arm64-v8a", "armv7": "armeabi-v7a"}


def shared_folder(architecture: str, os: str) -> str:
    """Where a pack keeps its shared libraries."""
    return f"jniLibs/{ANDROID_ABIS[architecture]}" if os == "android" else "lib"


def opencl_file(kernel: str) -> str:
    return f"opencl/{kernel}.cl"


@dataclass(frozen=True)
class ListedVariant:
    """One recipe's GEMM kernels for one instruction."""

    recipe: str
    path: str
    product: str
    features: list[str]
    rows: int
    columns: int
    direct: bool
    settings: str  # their name, which the file has under the key "tuning"

    @staticmethod
    def of(recipe: str, path: KernelPath, settings: Settings) -> "ListedVariant":
        tile = settings.rows, path.columns, path.direct, settings.name
        return ListedVariant(recipe, path.name, path.product.name, list(path.features), *tile)

    def to_json(self) -> dict[str, object]:
        return {"tuning" if key == "settings" else key: x for key, x in asdict(self).items()}

    @property
    def layer_type(self) -> LayerType:
        """A type of layer that runs on these kernels."""
        return LAYER_TYPES[typical_type(PRODUCTS[self.product])]


@dataclass(frozen=True)
class Manifest:
    folder: Path
    built_by: str
    device: str
    architecture: str
    features: list[str]  # that the CPU must have
    operators: list[str]
    recipes: dict[str, str]  # the text of each
    variants: list[ListedVariant]
    plans: list[dict[str, Any]]  # the tuned plans: each is a record of a log, with an "origin"
    kernels: list[str]
    files: list[str]  # that the build wrote, and so may replace
    os: str = "linux"
    gpu_kernels: list[str] = field(default_factory=list)
    gpu_plans: list[dict[str, Any]] = field(default_factory=list)  # in the form of `plans`
    fused: list[str] = field(default_factory=list)  # the activations that GEMM kernels apply
    model: ListedModel | None = None

    @property
    def activations(self) -> list[str]:
        """Those that the pack can run. The first release had none."""
        stages = {kernel.rsplit("_", 3)[0] for kernel in self.kernels}
        return [name for name in ACTIVATIONS if f"emll_stage_{name}" in stages]

    def file(self, name: str) -> Path:
        path = self.folder / name
        if not path.is_file():
            raise PackError(f"the pack {self.folder} has lost {name}: build or copy it again")
        return path

    def shared_library(self, name: str) -> Path:
        return self.file(f"{shared_folder(self.architecture, self.os)}/{name}")

    def opencl_source(self, kernel: str) -> str:
        return self.file(opencl_file(kernel)).read_text()


def read_manifest(path: str | PathLike[str]) -> Manifest:
    fields = _read_fields(folder := Path(path))
    version = fields.pop("version", None)
    if version not in (FORMAT_VERSION, MODEL_VERSION):
        raise PackError(
            f"{folder} is a pack of version {version}, and this release reads versions up to "
            f"{MODEL_VERSION}: upgrade emll-tvm, or use the loader in the pack's python/ folder"
        )
    try:
        fields["variants"] = _typed(fields.get("variants"), list[dict[str, Any]], "variants")
        for variant in fields["variants"]:
            variant["settings"] = variant.pop("tuning", None)
        if version == MODEL_VERSION and not fields.get("model"):
            raise ValueError("it has no model")
        manifest: Manifest = _typed(fields | {"folder": folder.resolve()}, Manifest, "")
    except ValueError as error:
        raise PackError(f"{folder / 'manifest.json'} is damaged: {error}") from None
    return manifest


def _typed(value: Any, kind: Any, place: str) -> Any:
    """Builds dataclasses from JSON. A pack's loader needs only numpy, and so has no pydantic."""
    inner, outer = get_args(kind), get_origin(kind) or kind
    if outer is UnionType:  # all of which allow None
        return None if value is None else _typed(value, inner[0], place)
    wanted = dict if is_dataclass(kind) else int | float if kind is float else outer
    if kind is not Any and not isinstance(value, wanted):
        raise ValueError(f"{place} is {reprlib.repr(value)}, and not of the type {outer.__name__}")
    if is_dataclass(kind):
        known = {each.name: each for each in dataclass_fields(kind)}
        needed = (k for k, x in known.items() if x.default is x.default_factory is MISSING)
        if odd := [*(value.keys() - known.keys()), *(k for k in needed if k not in value)]:
            problem = "has the unknown key" if odd[0] in value else "has no"
            raise ValueError(f"{place or 'it'} {problem} {odd[0]!r}")
        prefix = place and f"{place}."
        return outer(**{k: _typed(x, known[k].type, prefix + k) for k, x in value.items()})
    if outer is list:
        return [_typed(x, inner[0], f"{place}[{n}]") for n, x in enumerate(value)]
    if outer is dict:
        return {key: _typed(x, inner[1], f"{place}.{key}") for key, x in value.items()}
    return value


def listed_files(folder: Path) -> set[str] | None:
    """The files that a pack of any version lists, or None if `folder` is no pack."""
    try:
        return set(_typed(_read_fields(folder).get("files", []), list[str], "files"))
    except (PackError, ValueError):
        return None


def _read_fields(folder: Path) -> dict[str, Any]:
    file = folder / "manifest.json"
    try:
        fields = json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        problem = "has no manifest.json" if folder.is_dir() else "is not a folder"
        raise PackError(
            f"no pack at {folder}, which {problem}: make one with emll-tvm build"
        ) from None
    except (OSError, RecursionError, ValueError) as error:
        raise PackError(f"cannot read {file}: {error}") from None
    if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
        raise PackError(f"{file} is not the manifest of a kernel pack")
    return fields
