#!/usr/bin/env bash
# Sets up, and runs the tests on every core. Arguments go to pytest, with paths from the clone's top.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
"$root/scripts/setup.sh" test

cd "$root"
PATH=$root/.venv/bin:$PATH exec pytest -n auto "$@"
