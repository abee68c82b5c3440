#!/usr/bin/env bash
# Installs the wheel and this repository's last commit as users do, each from scratch and outside the checkout.
#
#   tests/install.sh [wheel] [git] [cargo]     the default is all three
#
# PYTHON names the interpreter. A release is checked with the oldest and the newest that pyproject.toml and torch allow.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset LIBTORCH CARGO_TARGET_DIR

# Installs a package, and runs rljob with an empty environment and without activating the virtual environment.
install_and_run() {
  mkdir agent
  "${PYTHON:-python3}" -m venv venv
  venv/bin/pip install --quiet --disable-pip-version-check "$1"
  env -i venv/bin/rljob run "$repository/examples/cartpole.yaml" --output run
  env -i venv/bin/rljob eval run --video
  env -i venv/bin/rljob export run
  env -i venv/bin/rljob init --algorithm python --output agent/job.yaml
  env -i venv/bin/rljob run agent/job.yaml --set learners.cpuRanks=2 --output agent/run
  env -i venv/bin/rljob export agent/run
}

(($#)) || set -- wheel git cargo
for way; do
  SECONDS=0
  case $way in
    wheel)
      wheels=("$repository"/target/dist/rljob-*.whl)
      install_and_run "${wheels[-1]}[atari,mujoco]"
      for id in ALE/Pong-v5 HalfCheetah-v5; do venv/bin/rljob init "$id" | env -i venv/bin/rljob doctor -; done
      ;;
    git) install_and_run "git+file://$repository" ;;
    cargo)
      cargo install --quiet --locked --git "file://$repository" --root . rljob-cli
      bin/rljob validate "$repository/examples/cartpole.yaml"
      if ldd bin/rljob bin/kubectl-rljob | grep libtorch; then exit 1; fi
      ;;
    *)
      echo "$way is not a way to install; name wheel, git or cargo" >&2
      exit 2
      ;;
  esac
  rm -rf venv run agent
  echo "$way: works, in $SECONDS s"
done
