"""Reads the cases that `mod.rs` has written, and prints the references' updates for each as JSON."""

import json
import sys
from pathlib import Path

import jax
import torch
from cases import Case
from with_rlax import train_with_rlax
from with_sb3 import train_with_sb3


def main(path: Path) -> None:
    jax.config.update("jax_enable_x64", True)
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    oracles = {"Sb3": train_with_sb3, "Rlax": train_with_rlax}
    cases = json.loads(path.read_text())
    print(json.dumps({name: list(oracles[case["oracle"]](Case(case))) for name, case in cases.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
