"""The commands, and how their errors reach the user."""

from typing import Any

import click

from emll_tvm import Error, __version__
from emll_tvm.cli.bench import bench
from emll_tvm.cli.build import build
from emll_tvm.cli.check import check
from emll_tvm.cli.compile import compile
from emll_tvm.cli.devices import devices
from emll_tvm.cli.inspect import inspect
from emll_tvm.cli.tune import tune
from emll_tvm.cli.workloads import workloads
from emll_tvm.processes import require_posix, tidy_endings


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            require_posix()
            with tidy_endings():
                return super().invoke(ctx)
        except BrokenPipeError:  # which click ends quietly
            raise
        except (Error, ValueError, MemoryError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands,
    commands=[bench, build, check, compile, devices, inspect, tune, workloads],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Compiles ONNX models and GEMM kernels for Arm into a pack that C and Python can call."""
