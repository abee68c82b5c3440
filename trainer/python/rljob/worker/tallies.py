"""Sums the `info` values that the user named."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

# Steps, after which a key that has not come may be misspelt.
PATIENCE = 5000


def as_number(value: Any) -> float | None:
    if isinstance(value, int | float):
        return float(value)
    if value is None or isinstance(value, str | Mapping | list | tuple):
        return None
    array = np.asarray(value)
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else None


def look_up(info: Any, key: str) -> Any:
    """A key that is not there as it stands may be a path with dots, such as `episode.r`."""
    if not isinstance(info, Mapping):
        return None
    if key in info:
        return info[key]
    head, dot, rest = key.partition(".")
    return look_up(info.get(head), rest) if dot else None


class Tallies:
    """`cells` holds a sum and a count for each key."""

    def __init__(self, keys: list[str], cells: "memoryview[float]") -> None:
        self.keys, self.cells = keys, cells
        self.unseen, self.steps = set(keys), 0

    def clear(self) -> None:
        for cell in range(len(self.cells)):
            self.cells[cell] = 0.0

    def add(self, info: Any) -> None:
        self.steps += 1
        if self.steps == PATIENCE and self.unseen:
            warnings.warn(f"no step so far has had {sorted(self.unseen)} of environment.infoKeys", stacklevel=1)
        for index, key in enumerate(self.keys):
            if (value := look_up(info, key)) is None:
                continue
            self.unseen.discard(key)
            number = as_number(value)
            if number is None or not math.isfinite(number):
                warnings.warn(f"info[{key!r}] is left out of its mean where it is not a finite number", stacklevel=1)
            else:
                self.cells[2 * index] += number
                self.cells[2 * index + 1] += 1
