#!/usr/bin/env bash
# Installs what a build needs, or exits with a message that names what it cannot install.
set -euo pipefail
cd "$(dirname "$0")/.."

die() {
  echo "setup: $1" >&2
  exit 1
}

# need WHAT DEBIAN_PACKAGE CHECK...: installs the package unless the command CHECK succeeds.
need() {
  "${@:3}" >/dev/null 2>&1 && return
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    die "$1 is missing. Install it (on Debian or Ubuntu: apt-get install $2) and run make again."
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2"
}

[[ $(uname -s) == Linux ]] || die "rljob runs on Linux only. On Windows use WSL 2, and on macOS a Linux virtual machine."
command -v cargo >/dev/null || die "Rust is missing. Install Rust 1.95 or later with rustup and run make again."
need "A C++ compiler" g++ c++ --version

python=${PYTHON:-python3}
need "Python with venv" python3-venv "$python" -c 'import ensurepip, venv'
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
  die "torch needs Python 3.10 or later. Name one: make PYTHON=python3.12"
[[ -x .venv/bin/pip ]] || "$python" -m venv .venv

if [[ -n ${LIBTORCH:-} ]]; then
  torch=$(realpath "$LIBTORCH")
else
  echo "Installing torch into .venv (about 5 GB). To use your own torch 2.11, set LIBTORCH to its folder."
  .venv/bin/pip install --quiet --disable-pip-version-check -r requirements/build.txt
  torch=$(realpath --relative-to=.venv .venv/lib/python*/site-packages/torch)
fi
ln -sfn "$torch" .venv/torch
