#!/usr/bin/env bash
# Packs the built programs and check.py into the archive that the argument names.
set -euo pipefail
archive=$(realpath -m "$1")
cd "$(dirname "$0")/../.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/rljob-gpu"
install --strip target/release/{rljob,rljob-trainer,rljob-gpu-check} "$scratch/rljob-gpu"
cp tests/gpu/*.py LICENSE "$scratch/rljob-gpu"
tar --create --gzip --file "$archive" --directory "$scratch" rljob-gpu
echo "$1: unpack it, and run python3 rljob-gpu/check.py"
