"""Seeds the global generators, for environments that draw from them."""

import random
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import numpy as np


class TorchSeeder(MetaPathFinder):
    """An import hook that seeds torch if an environment imports it. Importing torch up front would take seconds."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname != "torch" or (spec := PathFinder.find_spec(fullname)) is None or spec.origin is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_seed(torch: Any) -> None:
            execute(torch)
            torch.manual_seed(self.seed)

        loader.exec_module = execute_and_seed
        return spec


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    sys.meta_path.insert(0, TorchSeeder(seed))
