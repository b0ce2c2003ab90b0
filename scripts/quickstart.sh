#!/usr/bin/env bash
# Sets up, downloads a sentence encoder, compiles it for the Cortex-A55 into the clone's pack/, and
# runs it under qemu.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
"$root/scripts/setup.sh" examples

cd "$root"
model=$(.venv/bin/hf download --quiet Xenova/all-MiniLM-L6-v2 onnx/model.onnx)
.venv/bin/emll-tvm compile "$model" --device cortex-a55 --shape input_ids=1x1..128 --out pack
.venv/bin/python examples/minilm.py pack --on qemu:cortex-a55
