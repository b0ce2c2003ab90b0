#!/usr/bin/env bash
# Unpacks adb, adbd and sshd for the tests into .cache/servers, once, and prints that folder.
# Installing them would start services, and adbd is a shell that is open to the network.
set -euo pipefail
home=$(cd "$(dirname "$0")/.." && pwd)/.cache/servers
mkdir -p "$home"
exec 9>"$home.lock"
flock 9

if [[ ! -e $home/complete ]]; then
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work"/{state/lists/partial,cache/archives/partial}
  touch "$work/sources.list"
  apt=(apt-get -qq -o "Dir::State=$work/state" -o Dir::State::status=/var/lib/dpkg/status
    -o "Dir::Cache=$work/cache" -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
  # A third party's source may fail. If one that matters does, so does the download.
  "${apt[@]}" update >&2 || true
  download=(install --yes --download-only --reinstall --no-install-recommends)
  "${apt[@]}" "${download[@]}" openssh-server >&2
  # shellcheck disable=SC2016
  mirror=$("${apt[@]}" indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' |
    sed -n 1p)
  if [[ $mirror ]]; then # Debian 12 has adbd only among its backports
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [signed-by=$keyring] $mirror bookworm-backports main" >"$work/sources.list"
    apt+=(-o "Dir::Etc::SourceList=$work/sources.list" -o APT::Default-Release=bookworm-backports)
    [[ ! -e /etc/apt/sources.list ]] || cat /etc/apt/sources.list >>"$work/sources.list"
    "${apt[@]}" update >&2 || true
  fi
  "${apt[@]}" "${download[@]}" adb adbd >&2
  for package in "$work"/cache/archives/*.deb; do dpkg -x "$package" "$home"; done
  touch "$home/complete"
fi
echo "$home"
