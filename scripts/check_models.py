#!/usr/bin/env python3
"""Compiles real models, runs them at a place, and compares them with ONNX Runtime."""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import onnx
from listed_models import LISTED, Trial, listed, reference

import emll_tvm
from emll_tvm.reference.samples import relative_error

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def light(file: Path, folder: Path) -> Trial:
    """Its weights are all one number in the file, so they are drawn at random."""
    model, random = onnx.load(file), np.random.default_rng(0)
    graph = model.graph
    shapes = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = tuple(shapes[node.input[0]])
        fan_in = np.prod(shape[1:]) if len(shape) != 4 or shape[:2] != (1, 1) else shape[-1]
        spread = random.standard_normal(shape, "float32") / np.sqrt(fan_in, dtype="float32")
        values = spread if len(shape) > 1 else random.uniform(0.5, 1, shape).astype("float32")
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":  # which would hide a wrong score behind the largest
        graph.output.append(onnx.helper.make_empty_tensor_value_info(graph.node[-1].input[0]))
    model.ir_version = max(model.ir_version, 4)  # from which an initializer need be no input
    onnx.save(model, path := folder / "light.onnx")
    (image,) = (x.name for x in graph.input if x.name not in shapes)
    feed = {image: random.standard_normal((1, 3, 224, 224), "float32")}
    return Trial(file.stem, path, {}, [feed], 1e-4)


def exported(folder: Path) -> Iterator[Trial]:
    random = np.random.default_rng(0)
    features = {"input_features": random.uniform(-1, 1, (1, 80, 3000)).astype("float32")}
    yield Trial("whisper_encoder", folder / "whisper_encoder.onnx", {}, [features], 1e-4)
    session = reference(file := folder / "decoder.onnx")
    pasts = {x.name: x.shape for x in session.get_inputs() if x.name.startswith("past")}
    cache = {name: np.zeros((1, s[1], 0, s[3]), "float32") for name, s in pasts.items()}
    feeds, done = [], 0
    for length in (9, 1, 1, 4):  # a prompt, and then steps that continue from its cache
        feed = {"input_ids": random.integers(0, 2000, (1, length)), **cache}
        feed["position_ids"] = np.arange(done, done := done + length)[None]
        feeds.append(feed | {"attention_mask": np.ones((1, done), "int64")})
        cache = dict(zip(pasts, session.run(None, feeds[-1])[1:], strict=True))
    first, (_, heads, _, width) = next(iter(pasts.items()))
    shapes = {"input_ids": "1x1..16", "attention_mask": "1x1..128"}
    yield Trial("decoder", file, shapes | {first: f"1x{heads}x0..112x{width}"}, feeds, 1e-4)


def agrees(trial: Trial, device: str, system: str, place: str, folder: Path) -> bool:
    start = time.monotonic()
    pack = emll_tvm.compile(trial.file, device, folder / "pack", shapes=trial.shapes, os=system)
    seconds, session = time.monotonic() - start, reference(trial.file)
    with emll_tvm.load_model(pack, on=place) as model:
        error = max(
            relative_error(found, expected)
            for feed in trial.feeds
            for found, expected in zip(
                model.run(feed).values(), session.run(None, feed), strict=True
            )
        )
    verdict = f"{'ok' if error <= trial.tolerance else 'WRONG':6}{trial.name:22}"
    click.echo(f"{verdict}error {error:.1e} of {trial.tolerance:g}, compiled in {seconds:.0f} s")
    return error <= trial.tolerance


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*LISTED, "light"]))
@click.option("--exported", "exports", type=Path, help="The folder that export_models.py wrote.")
@click.option("--device", default="host")
@click.option("--os", "system", default="linux")
@click.option("--on", "place", default="local")
def main(names: list[str], exports: Path | None, device: str, system: str, place: str) -> None:
    def trials(folder: Path) -> Iterator[Trial]:
        for name in names or ([] if exports else LISTED):
            if name == "light":
                yield from (light(file, folder) for file in sorted(LIGHT.glob("*.onnx")))
            else:
                yield listed(name, folder)
        yield from exported(exports) if exports else ()

    with tempfile.TemporaryDirectory() as name:
        results = [agrees(x, device, system, place, Path(name)) for x in trials(Path(name))]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
