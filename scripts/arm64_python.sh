#!/usr/bin/env bash
# arm64_python.sh [ARGUMENT...]: runs an arm64 CPython that has numpy and nothing else, as a board
# would. The first run unpacks the distribution's packages into .cache/, and needs no root.
# On other architectures it runs under qemu, where QEMU_CPU chooses the core.
set -euo pipefail
home=$(cd "$(dirname "$0")/.." && pwd)/.cache/arm64-python
root=$home/root

fetch() {
  rm -rf "$home" && mkdir -p "$home"/{state/lists/partial,cache/archives/partial,root}
  touch "$home/state/status"
  local apt=(apt-get -qq -o "Dir::State=$home/state" -o "Dir::State::status=$home/state/status"
    -o "Dir::Cache=$home/cache" -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
  # shellcheck source=/dev/null
  . /etc/os-release
  if [[ -n ${UBUNTU_CODENAME:-} && $(uname -m) != aarch64 ]]; then
    # Ubuntu's usual mirrors hold only x86.
    local keyring=/usr/share/keyrings/ubuntu-archive-keyring.gpg
    echo "deb [signed-by=$keyring] http://ports.ubuntu.com/ubuntu-ports $UBUNTU_CODENAME main" \
      >"$home/sources.list"
    apt+=(-o "Dir::Etc::SourceList=$home/sources.list" -o Dir::Etc::SourceParts=-)
  fi
  # A third party's source may fail. If one that matters does, so does the download.
  "${apt[@]}" update || true
  "${apt[@]}" install --yes --download-only --no-install-recommends python3 libstdc++6 zlib1g
  for package in "$home"/cache/archives/*.deb; do dpkg -x "$package" "$root"; done

  local version
  version=$(readlink "$root/usr/bin/python3")
  "${PYTHON:-python3}" -m pip -q --disable-pip-version-check install --no-compile --no-deps \
    --target "$home/packages" --only-binary :all: --python-version "${version#python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 'numpy>=2'
  rm -rf "$home/state" "$home/cache"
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
