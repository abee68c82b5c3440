#!/usr/bin/env bash
# Packs the built programs and the checks into the archive that the argument names.
set -euo pipefail
archive=$(realpath -m "$1")
cd "$(dirname "$0")/../.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/rljob-gpu"
install --strip target/release/{rljob,rljob-trainer,rljob-gpu-check} "$scratch/rljob-gpu"
cp tests/gpu/{check,checks,harness,plain_loop}.py LICENSE "$scratch/rljob-gpu"
# The encoder is saved in advance because that needs Gymnasium, which the machine with the GPU may lack.
PYTHONPATH=trainer/python .venv/bin/python tests/gpu/encoder.py "$scratch/rljob-gpu/encoder.pt"
tar --create --gzip --file "$archive" --directory "$scratch" rljob-gpu
echo "$1: unpack it, and run python3 rljob-gpu/check.py"
