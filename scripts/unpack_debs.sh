#!/usr/bin/env bash
# unpack_debs.sh ARCHITECTURE FOLDER PACKAGE...: unpacks the distribution's packages for another
# architecture, with what they depend on, into FOLDER. It needs no root, and installs nothing.
set -euo pipefail
architecture=$1
mkdir -p "$2" && root=$(cd "$2" && pwd)
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{state/lists/partial,cache/archives/partial}
touch "$work/state/status"
apt=(apt-get -qq -o "Dir::State=$work/state" -o "Dir::State::status=$work/state/status"
  -o "Dir::Cache=$work/cache" -o "APT::Architecture=$architecture"
  -o "APT::Architectures=$architecture" -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
# shellcheck source=/dev/null
. /etc/os-release
if [[ -n ${UBUNTU_CODENAME:-} && $(uname -m) != aarch64 ]]; then
  # Ubuntu's usual mirrors hold only x86.
  keyring=/usr/share/keyrings/ubuntu-archive-keyring.gpg
  echo "deb [signed-by=$keyring] http://ports.ubuntu.com/ubuntu-ports $UBUNTU_CODENAME main universe" \
    >"$work/sources.list"
  apt+=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-)
fi
# A third party's source may fail. If one that matters does, so does the download.
"${apt[@]}" update >&2 || true
"${apt[@]}" install --yes --download-only --no-install-recommends "$@" >&2
for package in "$work"/cache/archives/*.deb; do dpkg -x "$package" "$root"; done
