"""Acts with what `rljob export` wrote, one observation at a time."""

import json
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

VERSION = 1


class Policy:
    """One agent. It keeps the recurrent state, so call `reset` when an episode begins."""

    def __init__(self, module: Any, interface: dict[str, Any]) -> None:
        self.module, self.interface = module, interface
        self.reset()

    def reset(self) -> None:
        self.state = [torch.zeros(1, size) for size in [self.interface["stateSize"]] if size]

    def act(self, observation: Any) -> Any:
        """Takes an observation as the environment gives it, and gives an action that its `step` takes."""
        given, inputs = dict(_leaves(self.interface["observation"], observation)), []
        for array in self.interface["inputs"][: len(given)]:
            values = np.array(given[array["name"]], array["dtype"])
            if values.size != np.prod(array["shape"]):
                raise ValueError(f"{array['name']} has the shape {list(values.shape)}, and must have {array['shape']}")
            inputs.append(torch.from_numpy(values).reshape(1, *array["shape"]))
        with torch.no_grad():
            results = self.module(*inputs, *self.state)
        outputs = list(results) if isinstance(results, tuple) else [results]
        if self.state:
            self.state = [outputs.pop()]
        return _nest(self.interface["action"], (output.numpy()[0] for output in outputs))


def load_policy(folder: str | os.PathLike[str]) -> Policy:
    """Loads the folder that `rljob export` wrote."""
    interface = json.loads(Path(folder, "policy.json").read_bytes())
    if interface["version"] != VERSION:
        raise ValueError(f"{folder} has version {interface['version']}, and this rljob reads {VERSION}; upgrade it")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit", DeprecationWarning)
        return Policy(torch.jit.load(Path(folder, "policy.pt")), interface)  # type: ignore[no-untyped-call]


def _leaves(names: Any, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(names, str):
        yield names, value
        return
    for key, child in names.items() if isinstance(names, dict) else enumerate(names):
        try:
            part = value[key]
        except (LookupError, TypeError):
            raise ValueError(f"the observation has no {key!r}; it must be nested as {names}") from None
        yield from _leaves(child, part)


def _nest(names: Any, values: Iterator[Any]) -> Any:
    if isinstance(names, dict):
        return {key: _nest(child, values) for key, child in names.items()}
    return next(values) if isinstance(names, str) else tuple(_nest(child, values) for child in names)
