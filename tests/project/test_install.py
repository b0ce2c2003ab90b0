"""Installed away from the checkout, the tool builds and checks a pack."""

import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ("schedules/*.toml", "tuning_logs/*", "emll_tvm/runtime/**/*.[ch]", "emll_tvm/py.typed")


def run(*command: str | Path, cwd: Path) -> str:
    # These would lead Python to the checkout, or git to its repository.
    hidden = ("PYTHONPATH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def wheel(folder: Path) -> str:
    """Built by way of the source distribution, so that one is tested too."""
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    [file] = folder.glob("*.whl")
    return str(file)


def git_url(folder: Path) -> str:
    """Of a new repository that holds the working tree, with its uncommitted changes."""
    repository = folder / "emll-tvm.git"
    run("git", "init", "--bare", repository, cwd=folder)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, *author, "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot", cwd=ROOT)
    return f"git+{repository.as_uri()}"


def install(requirement: str, environment: Path) -> Path:
    """Into a new environment that borrows this one's dependencies. Gives the package's folder."""
    venv.create(environment, symlinks=True)
    python = environment / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-deps", requirement, cwd=environment)
    # Python reads no .pth files in a folder added this way, so an editable install stays unseen.
    [packages] = environment.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    module = run(python, "-c", "import emll_tvm; print(emll_tvm.__file__)", cwd=environment)
    assert Path(module).parent == packages / "emll_tvm"
    return Path(module).parent


@pytest.mark.parametrize(("source", "device"), [("wheel", "cortex-a72"), ("git", "host")])
def test_installed_tool_builds_and_checks_a_pack(tmp_path: Path, source: str, device: str) -> None:
    requirement = wheel(tmp_path) if source == "wheel" else git_url(tmp_path)
    package = install(requirement, tmp_path / "environment")
    for pattern in DATA:
        files = [file.relative_to(ROOT).as_posix() for file in ROOT.glob(pattern)]
        assert files
        assert [f for f in files if not (package / f.removeprefix("emll_tvm/")).exists()] == []

    tool = tmp_path / "environment/bin/emll-tvm"
    run(tool, "build", "--device", device, "--ops", "gemm_f32,bias", "--out", "pack", cwd=tmp_path)
    assert "cases match the reference" in run(tool, "check", "pack", cwd=tmp_path)
