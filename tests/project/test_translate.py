"""examples/translate.py, against what scripts/record_t5.py recorded of transformers."""

import json
import math
from pathlib import Path

import pytest
import translate
from click.testing import CliRunner

DATA = Path(__file__).parents[1] / "data"
_, *RECORDS = map(json.loads, (DATA / "t5_small.jsonl").read_text("utf-8").splitlines())
TOKENS = sum(record["target_length"] for record in RECORDS)
PERPLEXITY = math.prod(r["perplexity"] ** (r["target_length"] / TOKENS) for r in RECORDS)


def lines_of(*arguments, status=0):
    result = CliRunner().invoke(translate.main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return (result.stderr if status else result.stdout).splitlines()


def perplexities(pack, precision):
    """Of each pair, and then of all."""
    lines = lines_of(pack, "--precision", precision, "--perplexity", DATA / "sentence_pairs.csv")
    assert lines[-1].endswith(f"over all {TOKENS} tokens")
    return [float(line.split()[0]) for line in lines[1:]]


def test_fp32_tokens_are_those_of_transformers(host):
    translator = translate.Translator(host, "fp32", "google-t5/t5-small")
    found = [translator.translate(record["language"], record["source"]) for record in RECORDS]
    assert found == [record["translation_tokens"] for record in RECORDS]
    with pytest.raises(ValueError, match="the limit is 512"):
        translator.translate("German", "More than the model holds. " * 100)
    with pytest.raises(ValueError, match="'Welsh' is not one of German"):
        translator.score("Welsh", "Good morning.", "Bore da.")


def test_fp32_perplexities_are_those_of_transformers(host_pack):
    expected = [*(record["perplexity"] for record in RECORDS), PERPLEXITY]
    assert perplexities(host_pack, "fp32") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("precision", "allowed"), [("int8", 0.03), ("int4", 0.15)])
def test_quantized_perplexity_stays_close(host_pack, precision, allowed):
    assert perplexities(host_pack, precision)[-1] == pytest.approx(PERPLEXITY, rel=allowed)


def test_a_sentence_on_arm(arm64_pack):
    record, options = RECORDS[0], ["--on", "qemu:cortex-a55", "--precision", "int4"]
    assert lines_of(arm64_pack, *options, record["source"]) == [record["translation"]]


@pytest.mark.parametrize("text", ["", "language,source,target\n", "language,source,target\na,b\n"])
def test_a_bad_file_of_pairs_is_named(host_pack, tmp_path, text):
    (tmp_path / "pairs.csv").write_text(text)
    [message] = lines_of(host_pack, "--perplexity", tmp_path / "pairs.csv", status=1)
    assert "pairs.csv needs the header language,source,target and rows" in message
