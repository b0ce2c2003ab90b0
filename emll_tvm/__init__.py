"""Models and GEMM kernels for Arm, compiled by TVM into a pack that C and Python can call."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from emll_tvm.api.dynamic import MatMulNBits
from emll_tvm.api.linear import Linear
from emll_tvm.api.model import Model, load_model
from emll_tvm.api.pack import Pack, PackedWeights, load
from emll_tvm.api.requantize import Requantize
from emll_tvm.errors import BuildError, Error, PackError, PlaceError, UnsupportedError
from emll_tvm.processes import require_posix
from emll_tvm.spec.release import VERSION

__version__ = VERSION
__all__ = [
    "BuildError",
    "Error",
    "Linear",
    "MatMulNBits",
    "Model",
    "Pack",
    "PackError",
    "PackedWeights",
    "PlaceError",
    "Requantize",
    "UnsupportedError",
    "build",
    "compile",
    "load",
    "load_model",
]
_Files = str | PathLike[str] | Sequence[str | PathLike[str]]


def build(
    device: str | Sequence[str],
    out: str | PathLike[str],
    *,
    os: str | None = None,
    ops: str | Sequence[str] | None = None,
    workloads: str | PathLike[str] | None = None,
    weights: str | None = None,
    gpu: str | None = None,
    fuse: str | Sequence[str] = (),
    cc: str | None = None,
    log: _Files = (),
    recipe: _Files = (),
) -> Path:
    """Compiles a pack for a device, or several, into the folder `out`, and returns its path.

    `os` is "linux" or "android"; left out, the phone's for the device "adb", and otherwise "linux".
    `ops` names the operators to hold, if not all.
    `workloads` is a CSV file or a model: the pack holds only what its types need, and `ops`.
    `weights` is "int8" or "int4" if that model's float weights will be quantized.
    `gpu="opencl"` adds kernels for 8-bit products on the GPU.
    `fuse` names activations, such as "gelu", to compile into the GEMM kernels.
    `cc` is a C compiler for the device, with any options, to use in place of zig.
    `log` is a tuning log, or several, whose plans the pack holds beside those that ship with us.
    `recipe` is a recipe's file, a folder of them, or several, for the cores that they list.
    """
    require_posix()
    try:
        from emll_tvm.compiler.build import build_pack
        from emll_tvm.graph.survey.layers import is_model, model_workloads
        from emll_tvm.spec.logs import choices_in
        from emll_tvm.spec.recipe_files import read_recipes
        from emll_tvm.spec.workloads_file import read_workloads
    except ModuleNotFoundError as error:
        raise BuildError("this is a pack's loader; install emll-tvm to build packs") from error
    if workloads is not None and is_model(workloads):
        layers = model_workloads(workloads, weights=weights)
    elif weights is not None:
        raise ValueError("weights needs a model as workloads")
    else:
        layers = [] if workloads is None else read_workloads(workloads)
    types, tuned = [layer.type for layer in layers], choices_in(_listed(log))
    own = read_recipes(_listed(recipe))
    return build_pack(
        device, out, ops, cc, os=os, tuned=tuned, types=types, gpu=gpu, fuse=fuse, own_recipes=own
    )


def compile(
    model: str | PathLike[str],
    device: str | Sequence[str],
    out: str | PathLike[str],
    *,
    shapes: Mapping[str, str | Sequence[int]] | None = None,
    weights: str | None = None,
    os: str | None = None,
    cc: str | None = None,
    log: _Files = (),
    recipe: _Files = (),
) -> Path:
    """Compiles the ONNX file `model` into a pack in the folder `out`, and returns its path.

    `shapes` gives those inputs' shapes that the file leaves open, as in {"input_ids": "1x1..128"}.
    `weights` is "fp16", "int8" or "int4" to run a float model's products in that precision.
    The other arguments are those of `build`. A model that cannot be compiled raises ValueError.
    """
    require_posix()
    try:
        from emll_tvm.graph.compiling import compile_model
        from emll_tvm.spec.logs import choices_in
        from emll_tvm.spec.recipe_files import read_recipes
    except ModuleNotFoundError as error:
        raise BuildError("this is a pack's loader; install emll-tvm to compile models") from error
    if not isinstance(shapes, Mapping | None):
        raise TypeError("shapes must be a dict from the inputs' names to their shapes")
    tuned, own = choices_in(_listed(log)), read_recipes(_listed(recipe))
    return compile_model(model, device, out, shapes or {}, weights, os, cc, tuned, own_recipes=own)


def _listed(files: _Files) -> list[Path]:
    return [*map(Path, [files] if isinstance(files, str | PathLike) else files)]
