"""Embeds sentences with all-MiniLM-L6-v2 in a pack, and compares the result with onnxruntime."""

import json
from collections.abc import Sequence

import click
import numpy as np
import onnxruntime
from encoder import Encoder, pool
from model_files import model_file
from products import PRECISIONS, Floats, Products
from safetensors.numpy import load_file
from tokenizers import Tokenizer, Truncation

import emll_tvm

MAX_TOKENS = 256  # the limit that sentence-transformers sets for this model
SENTENCES = (
    "A cat sleeps on the sofa.",
    "The kitten is napping on the couch.",
    "Phones multiply matrices all day long.",
)
LEAST_COSINES = {"fp32": 0.9999, "fp16": 0.999, "int8": 0.99, "int4": 0.95}


def tokenize(model: str, sentences: Sequence[str]) -> list[list[int]]:
    tokenizer = Tokenizer.from_file(model_file(model, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
    return [list(encoding.ids) for encoding in tokenizer.compile().encode_batch(sentences)]


def embed(model: str, products: Products, sentences: Sequence[list[int]]) -> Floats:
    config = json.loads(model_file(model, "config.json").read_bytes())
    encoder = Encoder(config, load_file(model_file(model, "model.safetensors")), products)
    return np.stack([encoder(tokens) for tokens in sentences])


def embed_with_onnxruntime(model: str, sentences: Sequence[list[int]]) -> Floats:
    session = onnxruntime.InferenceSession(model_file(model, "onnx/model.onnx"))
    embeddings = []
    for tokens in sentences:
        ids = np.array([tokens], np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        (hidden,) = session.run(["last_hidden_state"], inputs)
        embeddings.append(pool(hidden[0]))
    return np.stack(embeddings)


def cosines(a: Floats, b: Floats) -> list[float]:
    """The cosine of each pair of rows. It uses float64, so as to add no error of its own."""
    x, y = a.astype(np.float64), b.astype(np.float64)
    return list((x * y).sum(axis=-1) / (np.linalg.norm(x, axis=-1) * np.linalg.norm(y, axis=-1)))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", metavar="PACK")
@click.argument("sentences", metavar="[SENTENCE]...", nargs=-1)
@click.option("--on", "place", default="local", metavar="PLACE", help="local or qemu:CPU.")
@click.option("--precision", type=click.Choice(list(PRECISIONS)), default="fp32")
@click.option(
    "--model",
    default="sentence-transformers/all-MiniLM-L6-v2",
    help="A name on Hugging Face, or a folder with config.json, model.safetensors and "
    "tokenizer.json.",
)
@click.option(
    "--reference",
    default="Xenova/all-MiniLM-L6-v2",
    help="A name on Hugging Face, or a folder with onnx/model.onnx.",
)
def main(
    folder: str, sentences: Sequence[str], place: str, precision: str, model: str, reference: str
) -> None:
    sentences = sentences or SENTENCES
    products, least_cosine = PRECISIONS[precision], LEAST_COSINES[precision]
    try:
        with emll_tvm.load(folder, on=place) as pack:
            tokens = tokenize(model, sentences)
            embeddings = embed(model, products(pack), tokens)
    except (emll_tvm.Error, ValueError) as error:
        raise click.ClickException(str(error)) from error

    agreement = cosines(embeddings, embed_with_onnxruntime(reference, tokens))
    similarity = cosines(embeddings, embeddings[:1])
    click.echo("cosine with onnxruntime  with the first sentence")
    for agrees, resembles, sentence in zip(agreement, similarity, sentences, strict=True):
        click.echo(f"{agrees:23.7f}  {resembles:6.3f}  {sentence}")
    lowest = np.min(agreement)
    summary = f"{precision} on {place}: the lowest cosine is {lowest:.7f}"
    if not lowest >= least_cosine:  # NaN fails too
        raise click.ClickException(f"{summary}, and should be at least {least_cosine}")
    click.echo(summary)


if __name__ == "__main__":
    main()
