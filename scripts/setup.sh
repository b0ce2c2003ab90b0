#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu: system packages, and the project in .venv.
#
#   scripts/setup.sh [EXTRA]...    the extras are examples, test and lint
#
# PYTHON names the interpreter for a new .venv; left out, it is python3.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=${PYTHON:-python3}
venv=$root/.venv

fail() {
  echo "setup: $*" >&2
  exit 1
}

apt_install() {
  local package missing=() as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "setup: there is no apt-get, so see to the equivalents of these yourself: $*" >&2
    return
  fi
  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "there is no sudo; as root: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  echo "setup: installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

packages=(ca-certificates gcc git libc6-dev python3-venv qemu-user)
for extra; do
  case $extra in
    test)
      packages+=(cmake g++ libgemmlowp-dev make pkg-config)
      packages+=(iproute2 openssh-client)
      packages+=(ocl-icd-libopencl1 opencl-c-headers pocl-opencl-icd)
      packages+=(gcc-arm-linux-gnueabihf libc6-dev-armhf-cross)
      [[ $(uname -m) == aarch64 ]] ||
        packages+=(g++-aarch64-linux-gnu gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
      ;;
    examples | lint) ;;
    *) fail "unknown extra '$extra'; the extras are examples, test and lint" ;;
  esac
done
apt_install "${packages[@]}"
if [[ " $* " == *" test "* ]] && command -v apt-get >/dev/null; then
  "$root/scripts/unpack_servers.sh" >/dev/null || echo "setup: the tests of adb and ssh will fail" >&2
fi

# An interrupted set-up leaves a .venv without pip, and a moved clone one with the wrong paths.
if ! "$venv/bin/pip" --version 2>/dev/null | grep -qF "$venv/"; then
  command -v "$python" >/dev/null || fail "$python is not installed"
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    fail "emll-tvm needs Python 3.11 or later, and $python is $("$python" --version 2>&1)." \
      "Install a later one and name it, as in PYTHON=python3.11"
  "$python" -m venv --clear "$venv"
fi

# Each stamp is a copy of the pyproject.toml that was last installed with those extras.
extras=$(IFS=, && echo "$*")
stamp=$venv/installed-${extras:-base}.toml
if ! cmp -s "$root/pyproject.toml" "$stamp"; then
  echo "setup: installing emll-tvm into $venv" >&2
  "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root${extras:+[$extras]}"
  cp "$root/pyproject.toml" "$stamp"
fi

# qemu:c1-ultra needs qemu 10.1 or later. Where the system's is older, conda-forge's joins .venv.
if ! "$venv/bin/python" -c 'from emll_tvm.places.qemu import *; exit(not qemu_with_sme2())'; then
  conda=$(command -v micromamba mamba conda | head -n 1) || true
  if [[ -n $conda ]] && "$conda" create --quiet --yes --prefix "$venv/qemu" --override-channels \
    --channel conda-forge 'qemu-execve-aarch64>=10.1' >/dev/null; then
    ln -sf ../qemu/bin/qemu-execve-aarch64 "$venv/bin"
  else
    echo "setup: to run SME2 kernels under qemu, install micromamba and run this again" >&2
  fi
fi
