"""The examples, run as their documentation says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from emll_tvm.places.qemu import qemu_command

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
MINILM = "Xenova/all-MiniLM-L6-v2"
LEAST_COSINES = {"fp16": 0.999, "int8": 0.99, "int4": 0.95}


def run_example(name: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def minilm_table(*arguments: str | Path) -> list[tuple[float, float]]:
    """Each sentence's cosine with onnxruntime's embedding, and with the first sentence's."""
    result = run_example("minilm.py", *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = re.findall(r"^ +(-?\d\.\d+) +(-?\d\.\d+)  ", result.stdout, re.MULTILINE)
    return [(float(agreement), float(similarity)) for agreement, similarity in rows]


def readme_blocks(language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def test_the_readme_works_when_pasted(tmp_path: Path) -> None:
    """Less its set-up, which the tests have had. quickstart.sh has the same commands."""
    compiling, in_c = (block for block in readme_blocks("sh") if "examples/minilm" in block)
    commands = [line for line in compiling.splitlines() if "setup.sh" not in line]
    script = (ROOT / "scripts/quickstart.sh").read_text().replace(".venv/bin/", "")
    assert script.splitlines()[-len(commands) :] == commands
    (tmp_path / "examples").symlink_to(EXAMPLES)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def output_of(*command: str) -> str:
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert output_of("bash", "-ec", "\n".join(commands)).endswith(readme_blocks("text")[0])
    assert output_of("python", "-c", readme_blocks("python")[0]) == "(1, 9, 384)\n"
    assert output_of("bash", "-ec", in_c) == "similarity 0.742\n"
    libraries = (tmp_path / "pack/lib").glob("*.so")
    assert sum(library.stat().st_size for library in libraries) < 300_000


@pytest.mark.parametrize("weights", ["fp16", "int8", "int4"])
def test_minilm_with_smaller_weights(tmp_path: Path, weights: str) -> None:
    pack, program, folder = tmp_path / "pack", tmp_path / "c", tmp_path / "model"
    table = minilm_table(pack, "--device", "host", "--weights", weights)
    assert min(agreement for agreement, _ in table) >= LEAST_COSINES[weights]
    _, paraphrase, unrelated = (similarity for _, similarity in table)
    assert paraphrase > unrelated + 0.3
    output = output_of_c("minilm.c", pack, "libemll.so", program, pack)
    assert float(output.removeprefix("similarity")) == pytest.approx(paraphrase, abs=0.0015)

    (folder / "onnx").mkdir(parents=True)
    for name in ("onnx/model.onnx", "tokenizer.json"):
        (folder / name).symlink_to(hf_hub_download(MINILM, name))
    if weights != "int4":  # which moves so odd a sentence further than the example allows
        odd_sentences = "", "More than the model holds. " * 100
        assert len(minilm_table(pack, "--model", folder, *odd_sentences)) == 2


def test_minilm_names_what_is_missing(tmp_path: Path) -> None:
    for options, message in (
        ([], "no pack at"),
        (["--model", tmp_path], "has no tokenizer.json"),
        (["--weights", "int8"], "--weights needs --device"),
    ):
        result = run_example("minilm.py", tmp_path, *options)
        assert result.returncode != 0
        assert message in result.stderr
        assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("pack", "place"), [("host_pack", "local"), ("arm64_pack", "qemu:cortex-a55")]
)
def test_quickstart(request: pytest.FixtureRequest, pack: str, place: str) -> None:
    result = run_example("quickstart.py", request.getfixturevalue(pack), place)
    assert result.returncode == 0, result.stderr
    assert f"on {place} matches numpy" in result.stdout


def output_of_c(name: str, pack: Path, library: str, program: Path, *arguments: Path) -> str:
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{pack / 'include'}"]
    inputs = [EXAMPLES / name, pack / "lib" / library, "-lm"]
    subprocess.run(["cc", *flags, *inputs, "-o", program], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(pack / "lib")}
    return subprocess.check_output([program, *arguments], env=environment, text=True)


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
    flags = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{pack}/include"]
    inputs = [EXAMPLES / "quantized_layer.c", pack / "lib/libemll.a", "-lm"]
    subprocess.run([*compiler, *flags, *inputs, "-o", program], check=True)
    command = [*qemu_command(cpu), program] if cpu else [program]
    assert_small_loss(subprocess.run(command, capture_output=True, text=True))
