#!/usr/bin/env bash
# Sets up, builds a pack for the Cortex-A55 in the clone's pack/, and runs it under qemu.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
"$root/scripts/setup.sh"

cd "$root"
.venv/bin/emll-tvm build --device cortex-a55 --out pack
.venv/bin/emll-tvm check pack --on qemu:cortex-a55
.venv/bin/python examples/quickstart.py pack qemu:cortex-a55
