"""Checks and converts the values that an environment's `reset` and `step` return."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .faults import BadDataError

# The values of `Ending` in `rljob_core::env`.
CONTINUES, TERMINATED, TRUNCATED, ABSENT, PENDING, TERMINATED_OBSERVED = 0.0, 1.0, 2.0, 3.0, 4.0, 5.0
RESULTS = {2: "(observation, info)", 5: "(observation, reward, terminated, truncated, info)"}


def as_number(value: Any) -> float | None:
    """Returns `value` as a float, or None if it is not a single number."""
    if isinstance(value, int | float):
        return float(value)
    if value is None or isinstance(value, str | Mapping | list | tuple):
        return None
    array = np.asarray(value)
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else None


def ending_of(terminated: Any, truncated: Any) -> float:
    for name, flag in (("terminated", terminated), ("truncated", truncated)):
        if as_number(flag) not in (0, 1):
            raise BadDataError(f"{flag!r:.60} for {name}, which must be True or False")
    return TERMINATED if terminated else TRUNCATED if truncated else CONTINUES


def reward_of(value: Any) -> float:
    if (reward := as_number(value)) is None:
        raise BadDataError(f"a reward that is not one number: {value!r:.60}")
    return reward


def unpack(result: Any, count: int, method: str) -> Any:
    """Checks that `result`, which `method` returned, holds `count` values, and returns it."""
    if not isinstance(result, (tuple, list)) or len(result) != count:
        found = f"{len(result)} values" if isinstance(result, tuple | list) else f"a {type(result).__name__}"
        raise BadDataError(f"{found} from {method}; return {RESULTS[count]}, as Gymnasium's API has it")
    return result
