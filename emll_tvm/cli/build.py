import click
from rich.console import Console
from rich.progress import Progress

from emll_tvm.api.manifest import read_manifest
from emll_tvm.compiler.build import build_pack
from emll_tvm.compiler.operators import OPERATORS
from emll_tvm.compiler.targets import SYSTEMS


@click.command()
@click.option(
    "--device",
    required=True,
    metavar="DEVICE[,DEVICE]",
    help="A core such as cortex-a55, arm64 for every Arm core, or host for this computer.",
)
@click.option(
    "--out", required=True, metavar="PACK", help="The folder to write. A pack there is replaced."
)
@click.option(
    "--os",
    type=click.Choice(SYSTEMS, case_sensitive=False),
    default="linux",
    show_default=True,
    help="The system that the pack runs on.",
)
@click.option(
    "--ops", metavar="LIST", help=f"Hold only these operators, of: gemm, {', '.join(OPERATORS)}."
)
@click.option("--cc", metavar="COMPILER", help="A C compiler for the device, in place of zig.")
def build(device: str, out: str, os: str, ops: str | None, cc: str | None) -> None:
    """Compile a kernel pack."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)

        def report(activity: str, done: int, total: int) -> None:
            bar.update(task, description=activity, completed=done, total=total)

        manifest = read_manifest(build_pack(device, out, ops, cc, report, os))
    click.echo(f"Built {out} for {manifest.device}: {len(manifest.kernels)} kernels")
