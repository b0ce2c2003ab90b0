#!/usr/bin/env bash
# arm64_python.sh [ARGUMENT...]: runs an arm64 CPython that has numpy and nothing else, as a board
# would. The first run unpacks the distribution's packages into .cache/, and needs no root.
# On other architectures it runs under qemu, where QEMU_CPU chooses the core.
set -euo pipefail
home=$(cd "$(dirname "$0")/.." && pwd)/.cache/arm64-python
root=$home/root

fetch() {
  rm -rf "$home"
  "$(dirname "$0")/unpack_debs.sh" arm64 "$root" python3 libstdc++6 zlib1g

  local version
  version=$(readlink "$root/usr/bin/python3")
  "${PYTHON:-python3}" -m pip -q --disable-pip-version-check install --no-compile --no-deps \
    --target "$home/packages" --only-binary :all: --python-version "${version#python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 'numpy>=2'
  touch "$home/ready"
}

[[ -e $home/ready ]] || fetch >&2 </dev/null

emulator=()
[[ $(uname -m) == aarch64 ]] || emulator=(qemu-aarch64)
loader=$(find "$root" -type f -name ld-linux-aarch64.so.1 -print -quit)
export PYTHONHOME=$root/usr PYTHONPATH=$home/packages${PYTHONPATH:+:$PYTHONPATH}
# -S leaves out this computer's own packages.
exec "${emulator[@]}" "$loader" \
  --library-path "$root/lib/aarch64-linux-gnu:$root/usr/lib/aarch64-linux-gnu" \
  "$root/usr/bin/python3" -S "$@"
