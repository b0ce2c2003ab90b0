"""The examples, run as their documentation says."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from emll_tvm.places.qemu import qemu_command

EXAMPLES = Path(__file__).parents[2] / "examples"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LEAST_COSINES = {"fp32": 0.9999, "fp16": 0.999, "int8": 0.99, "int4": 0.95}


def run_example(name: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def minilm_table(*arguments: str | Path) -> list[tuple[float, float]]:
    """Each sentence's cosine with onnxruntime's embedding, and with the first sentence's."""
    result = run_example("minilm.py", *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = re.findall(r"^ +(-?\d\.\d+) +(-?\d\.\d+)  ", result.stdout, re.MULTILINE)
    return [(float(agreement), float(similarity)) for agreement, similarity in rows]


@pytest.mark.parametrize("precision", LEAST_COSINES)
def test_minilm_on_host(host_pack: Path, precision: str) -> None:
    table = minilm_table(host_pack, "--precision", precision)
    assert min(agreement for agreement, _ in table) >= LEAST_COSINES[precision]
    _, paraphrase, unrelated = (similarity for _, similarity in table)
    assert paraphrase > unrelated + 0.3


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_minilm_in_an_arm_pack(arm64_pack: Path, precision: str) -> None:
    options = ["--on", "qemu:cortex-a55", "--precision", precision]
    [(agreement, _)] = minilm_table(arm64_pack, *options, "A cat sleeps on the sofa.")
    assert agreement >= LEAST_COSINES[precision]


def test_minilm_in_int8_from_a_trimmed_pack(built_pack: Callable[..., Path]) -> None:
    options = ["--workloads", hf_hub_download(MINILM, "model.safetensors"), "--weights", "int8"]
    pack = built_pack("cortex-a55", *options, name="minilm")
    libraries = [pack / "lib" / name for name in ("libemll.so", "libemll_kernels.so")]
    assert sum(library.stat().st_size for library in libraries) < 100_000
    table = minilm_table(pack, "--on", "qemu:cortex-a55", "--precision", "int8")
    assert [agreement >= LEAST_COSINES["int8"] for agreement, _ in table] == [True] * 3


def test_minilm_from_a_folder_with_empty_and_overlong_sentences(
    host_pack: Path, tmp_path: Path
) -> None:
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        (tmp_path / name).symlink_to(hf_hub_download(MINILM, name))
    table = minilm_table(host_pack, "--model", tmp_path, "", "More than the model holds. " * 100)
    assert [agreement >= LEAST_COSINES["fp32"] for agreement, _ in table] == [True, True]


def test_minilm_names_what_is_missing(host_pack: Path, tmp_path: Path) -> None:
    for arguments, message in (
        ([tmp_path], "no pack at"),
        ([host_pack, "--model", tmp_path], "has no tokenizer.json"),
    ):
        result = run_example("minilm.py", *arguments)
        assert result.returncode == 1
        assert message in result.stderr
        assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("pack", "place"), [("host_pack", "local"), ("arm64_pack", "qemu:cortex-a55")]
)
def test_quickstart(request: pytest.FixtureRequest, pack: str, place: str) -> None:
    result = run_example("quickstart.py", request.getfixturevalue(pack), place)
    assert result.returncode == 0, result.stderr
    assert f"on {place} matches numpy" in result.stdout


def output_of_c(name: str, pack: Path, library: str, program: Path) -> str:
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{pack / 'include'}"]
    inputs = [EXAMPLES / name, pack / "lib" / library]
    subprocess.run(["cc", *flags, *inputs, "-o", program], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(pack / "lib")}
    return subprocess.check_output([program], env=environment, text=True)


@pytest.mark.parametrize("library", ["libemll.a", "libemll.so"])
def test_linear_in_c(host_pack: Path, tmp_path: Path, library: str) -> None:
    assert output_of_c("linear.c", host_pack, library, tmp_path / "c") == "20 0 2\n20 3 2.5\n"


def test_small_weights_in_c(host_pack: Path, tmp_path: Path) -> None:
    output = output_of_c("small_weights.c", host_pack, "libemll.a", tmp_path / "c")
    int8, int4 = ([float(y) for y in line.split()[1:]] for line in output.splitlines())
    # Half a step of the widest row of weights, times the sum of x, and a little for rounding x.
    exact = [13, -1, 6.3]
    assert int8 == pytest.approx(exact, abs=0.07)
    assert int4 == pytest.approx(exact, abs=0.7)
    assert int8 != int4


def assert_small_loss(result: subprocess.CompletedProcess[str]) -> None:
    assert result.returncode == 0, result.stdout + result.stderr
    [percent] = re.findall(r"int8 differs from float32 by at most (\S+)% of", result.stdout)
    assert 0.1 < float(percent) < 1


@pytest.mark.parametrize(
    ("pack", "place"), [("host_pack", "local"), ("arm64_pack", "qemu:cortex-a55")]
)
def test_quantized_layer(request: pytest.FixtureRequest, pack: str, place: str) -> None:
    assert_small_loss(run_example("quantized_layer.py", request.getfixturevalue(pack), place))


@pytest.mark.parametrize("cpu", [None, "cortex-a53", "max"])
def test_quantized_layer_in_c(request: pytest.FixtureRequest, tmp_path: Path, cpu: str) -> None:
    pack, program = request.getfixturevalue("arm64_pack" if cpu else "host_pack"), tmp_path / "c"
    compiler = ["aarch64-linux-gnu-gcc", "-static"] if cpu else ["cc"]
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{pack / 'include'}"]
    inputs = [EXAMPLES / "quantized_layer.c", pack / "lib/libemll.a", "-lm"]
    subprocess.run([*compiler, *flags, *inputs, "-o", program], check=True)
    command = [*qemu_command(cpu), program] if cpu else [program]
    assert_small_loss(subprocess.run(command, capture_output=True, text=True))
