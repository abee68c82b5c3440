#!/usr/bin/env bash
# Packs the built programs and the checks into the archive that the argument names.
set -euo pipefail
archive=$(realpath -m "$1")
cd "$(dirname "$0")/../.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/rljob-gpu"
install --strip target/release/{rljob,rljob-gpu-check} "$scratch/rljob-gpu"
# An agent in Python needs the trainer inside its package, as in the wheel, and Gymnasium's spaces.
python=$scratch/rljob-gpu/python
mkdir "$python"
cp -r trainer/python/rljob examples/python-agents/{ppo,dqn}.py "$python"
cp -r .venv/lib/python*/site-packages/{gymnasium,cloudpickle,farama_notifications}{,-*.dist-info} "$python"
find "$python" \( -name __pycache__ -o -name assets -o -name img \) -prune -exec rm -r {} +
install --strip -D --target-directory "$python/rljob/bin" target/release/{rljob-trainer,librljob_native.so}
ln -s python/rljob/bin/rljob-trainer "$scratch/rljob-gpu"
cp tests/gpu/{check,checks,harness,networks,plain_loop,speed}.py LICENSE "$scratch/rljob-gpu"
# The encoder is saved in advance because that needs Gymnasium, which the machine with the GPU may lack.
PYTHONPATH=trainer/python .venv/bin/python tests/gpu/encoder.py "$scratch/rljob-gpu/encoder.pt"
tar --create --gzip --file "$archive" --directory "$scratch" rljob-gpu
echo "$1: unpack it, and run python3 rljob-gpu/check.py"
