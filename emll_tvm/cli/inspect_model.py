"""`inspect`, for a model's pack."""

from collections.abc import Sequence
from pathlib import Path

from emll_tvm import PackError, load_model
from emll_tvm.api.model import model_of
from emll_tvm.cli.options import source_model
from emll_tvm.cli.tables import model_sizes, show_fields, show_table
from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.kernels import Kernel
from emll_tvm.drafts import DraftFolder
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.names import printable
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Choice
from emll_tvm.tools.tables import layer_cells


def show_model(manifest: Manifest, place: str | None) -> None:
    """The layers are those that run at the place, or else those for the best CPU."""
    model = model_of(manifest)
    route = model.routes[0]
    if place:
        with load_model(manifest.folder, on=place, threads=1) as loaded:
            route = model.route_for(loaded.features)
    layers = str(len(route.layers))
    if len(model.routes) > 1:
        features = ", ".join(route.features) or "no optional feature"
        layers += f" for a CPU with {features}; --on shows those for another"
    show_fields(
        model=printable(model.source),
        **({"precision": model.weights} if model.weights else {}),
        layers=layers,
        kernels=len(manifest.kernels),
        **model_sizes(manifest, route),
    )
    for title, ports in (("input", model.inputs), ("output", model.outputs)):
        show_table([(title, "type", "shape"), *((x.name, x.dtype, x.shape) for x in ports)])
    rows = [
        (str(number), x.kernel, f"{x.multiplies:,}" if x.multiplies else "-", *layer_cells(x))
        for number, x in enumerate(route.layers, 1)
    ]
    show_table([("layer", "kernel", "multiplies", "shape", "operators", "node"), *rows], (0, 2))


def model_kernel(
    manifest: Manifest, name: str, recipes: list[Recipe], tuned: Sequence[Choice], file: Path | None
) -> Kernel:
    """Plans the model again, since a pack keeps only its kernels' machine code."""
    from emll_tvm.graph.compiling import plan_model  # onnx is slow to import
    from emll_tvm.graph.planning.cores import Cores

    model, catalogue = model_of(manifest), Catalogue(recipes, operators=[])
    file, shapes = source_model(model, file), {port.name: port.shape for port in model.inputs}
    with DraftFolder() as folder:
        cores = Cores(recipes, tuned)
        plan_model(file, shapes, model.weights, cores, catalogue, folder, lambda *_: None)
    if name not in catalogue.kernels:  # whose names hold the model's fingerprint
        raise PackError(f"{file} is not the model that this pack was compiled from: use --model")
    return catalogue.kernels[name]
