"""Translates English with t5-small in a pack, or measures its perplexity on given translations."""

import csv
import json
import math
from collections.abc import Sequence
from itertools import islice
from typing import TextIO

import click
import numpy as np
from model_files import model_file
from products import Products
from safetensors.numpy import load_file
from t5 import T5, Parts
from tokenizers import Tokenizer

import emll_tvm

MAX_TOKENS = 512  # the length that T5 was trained on
LANGUAGES = ("German", "French", "Romanian")


class Translator:
    def __init__(self, pack: emll_tvm.Pack, precision: str, model: str) -> None:
        tokenizer = Tokenizer.from_file(model_file(model, "tokenizer.json"))
        tokenizer.padding = tokenizer.truncation = None
        self.tokenizer = tokenizer.compile()
        config = json.loads(model_file(model, "config.json").read_bytes())
        tensors = load_file(model_file(model, "model.safetensors"))
        # The last layer stays in float32, because its errors would directly change the next token.
        self._model = T5(Parts(config, tensors, Products(pack, precision)), head=Products(pack))

    def translate(self, language: str, source: str) -> list[int]:
        tokens = list(islice(self._model.generate(self._prompt(language, source)), MAX_TOKENS + 1))
        if len(tokens) > MAX_TOKENS:
            raise ValueError(f"the translation does not end within {MAX_TOKENS} tokens")
        return tokens

    def score(self, language: str, source: str, target: str) -> list[float]:
        """The log probability of each token of `target`, as a translation of `source`."""
        prompt = self._prompt(language, source)
        return self._model.log_probabilities(prompt, self._tokens(target)).tolist()

    def _prompt(self, language: str, source: str) -> list[int]:
        if language not in LANGUAGES:
            raise ValueError(f"the language {language!r} is not one of {', '.join(LANGUAGES)}")
        return self._tokens(f"translate English to {language}: {source}")

    def _tokens(self, text: str) -> list[int]:
        tokens = list(self.tokenizer.encode(text).ids)
        if len(tokens) > MAX_TOKENS:
            raise ValueError(f"a text has {len(tokens)} tokens, and the limit is {MAX_TOKENS}")
        return tokens


def read_pairs(file: TextIO) -> list[list[str]]:
    header, *pairs = [row for row in csv.reader(file) if row] or [[]]
    if header != ["language", "source", "target"] or {len(pair) for pair in pairs} != {3}:
        raise ValueError(f"{file.name} needs the header language,source,target and rows of those")
    return pairs


def perplexity(log_probabilities: Sequence[float]) -> float:
    return math.exp(-np.mean(log_probabilities))


def print_perplexities(translator: Translator, pairs: Sequence[Sequence[str]]) -> None:
    click.echo("perplexity")
    all_tokens = []
    for language, source, target in pairs:
        scores = translator.score(language, source, target)
        click.echo(f"{perplexity(scores):10.4f}  {target}")
        all_tokens += scores
    click.echo(f"{perplexity(all_tokens):10.4f}  over all {len(all_tokens)} tokens")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", metavar="PACK")
@click.argument("sentences", metavar="[SENTENCE]...", nargs=-1)
@click.option("--to", "language", type=click.Choice(LANGUAGES), default="German")
@click.option("--on", "place", default="local", metavar="PLACE", help="local or qemu:CPU.")
@click.option("--precision", type=click.Choice(["fp32", "int8", "int4"]), default="fp32")
@click.option(
    "--perplexity",
    "pairs_file",
    type=click.File(encoding="utf-8-sig"),
    help="A CSV file of language,source,target, whose targets are scored.",
)
@click.option(
    "--model",
    default="google-t5/t5-small",
    help="A name on Hugging Face, or a folder with config.json, model.safetensors and "
    "tokenizer.json.",
)
def main(
    folder: str,
    sentences: Sequence[str],
    language: str,
    place: str,
    precision: str,
    pairs_file: TextIO | None,
    model: str,
) -> None:
    if not sentences and not pairs_file:
        raise click.UsageError("give a sentence to translate, or --perplexity")
    try:
        pairs = read_pairs(pairs_file) if pairs_file else []
        with emll_tvm.load(folder, on=place) as pack:
            translator = Translator(pack, precision, model)
            for sentence in sentences:
                click.echo(translator.tokenizer.decode(translator.translate(language, sentence)))
            if pairs:
                print_perplexities(translator, pairs)
    except (emll_tvm.Error, ValueError, csv.Error) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
