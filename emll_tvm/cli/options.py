"""Arguments that several commands share."""

from pathlib import Path

import click

from emll_tvm.spec.manifest import read_manifest

pack_argument = click.argument(
    "manifest", metavar="PACK", callback=lambda _, __, value: read_manifest(Path(value))
)
place_option = click.option(
    "--on",
    "place",
    metavar="PLACE",
    help="local, qemu:CPU, model:CORE, adb[:SERIAL], ssh://HOST, rpc://HOST:PORT or "
    "tracker://HOST:PORT/KEY. Left out, local if the pack runs here, and otherwise qemu:max.",
)
