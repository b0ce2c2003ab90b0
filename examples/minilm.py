"""Embeds sentences with all-MiniLM-L6-v2 in PACK, and compares the result with onnxruntime."""

import json
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import onnxruntime
from model_files import model_file
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

import emll_tvm

MAX_TOKENS = 128
SENTENCES = (
    "A cat sleeps on the sofa.",
    "The kitten is napping on the couch.",
    "Phones multiply matrices all day long.",
)
LEAST_COSINES = {"fp32": 0.9999, "fp16": 0.999, "int8": 0.99, "int4": 0.95}
OUTPUT = "last_hidden_state"


def tokenize(file: Path, sentences: Sequence[str]) -> list[dict[str, NDArray[np.int64]]]:
    """The model's inputs for each sentence."""
    tokenizer = Tokenizer.from_file(file)
    tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
    tokens = (
        np.array([each.ids], np.int64) for each in tokenizer.compile().encode_batch(sentences)
    )
    return [
        {"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)}
        for x in tokens
    ]


def embedding(output: NDArray[np.float32]) -> NDArray[np.float64]:
    """The mean of the tokens' vectors, at a length of 1. The product of two is their cosine."""
    mean = output[0].mean(axis=0, dtype=np.float64)
    return np.asarray(mean / np.linalg.norm(mean))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("pack", type=Path)
@click.argument("sentences", metavar="[SENTENCE]...", nargs=-1)
@click.option("--device", help="Compile the model into PACK first, for this device.")
@click.option("--weights", type=click.Choice(["fp16", "int8", "int4"]), help="Goes with --device.")
@click.option("--on", "place", default="local", metavar="PLACE", help="Such as qemu:cortex-a55.")
@click.option(
    "--model",
    "source",
    default="Xenova/all-MiniLM-L6-v2",
    help="A name on Hugging Face, or a folder with onnx/model.onnx and tokenizer.json.",
)
def main(
    pack: Path,
    sentences: Sequence[str],
    device: str | None,
    weights: str | None,
    place: str,
    source: str,
) -> None:
    if weights and not device:
        raise click.UsageError("--weights needs --device, since a pack's weights are fixed")
    sentences = sentences or SENTENCES
    inputs = tokenize(model_file(source, "tokenizer.json"), sentences)
    file = model_file(source, "onnx/model.onnx")
    try:
        if device:
            shapes = {"input_ids": f"1x1..{MAX_TOKENS}"}
            emll_tvm.compile(file, device, pack, shapes=shapes, weights=weights)
        with emll_tvm.load_model(pack, on=place) as model:
            ours = [embedding(model.run(each)[OUTPUT]) for each in inputs]
    except (emll_tvm.Error, ValueError) as error:
        raise click.ClickException(str(error)) from error

    session = onnxruntime.InferenceSession(file)
    theirs = [embedding(*session.run([OUTPUT], each)) for each in inputs]
    agreement = [a @ b for a, b in zip(ours, theirs, strict=True)]
    click.echo("cosine with onnxruntime  with the first sentence")
    for cosine, vector, sentence in zip(agreement, ours, sentences, strict=True):
        click.echo(f"{cosine:23.7f}  {vector @ ours[0]:6.3f}  {sentence}")

    precision = json.loads((pack / "manifest.json").read_bytes())["model"]["weights"] or "fp32"
    lowest, allowed = np.min(agreement), LEAST_COSINES[precision]
    summary = f"{precision} on {place}: the lowest cosine is {lowest:.7f}"
    if not lowest >= allowed:  # NaN fails too
        raise click.ClickException(f"{summary}, and should be at least {allowed}")
    click.echo(summary)


if __name__ == "__main__":
    main()
