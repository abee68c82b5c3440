"""The Python side of rljob. Importing it imports neither PyTorch nor Gymnasium."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Agent", "Batch", "Ranks", "Step", "load_policy", "save_encoder"]

if TYPE_CHECKING:
    from .agent import Agent, Batch, Step
    from .encoder import save_encoder
    from .policy import load_policy
    from .ranks import Ranks
else:
    _MODULES = {
        "Agent": ".agent",
        "Batch": ".agent",
        "Step": ".agent",
        "Ranks": ".ranks",
        "load_policy": ".policy",
        "save_encoder": ".encoder",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name], __name__), name)
