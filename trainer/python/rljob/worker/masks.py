"""Moves an action mask from `info` into the observation, where the model looks for it."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .spaces import Array, Space, choices, parts

KEY = "action_mask"


def flatten(mask: Any, action: Space) -> Array:
    """Gymnasium gives a tuple or dictionary of masks for an action that has parts."""
    nested = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    if isinstance(action, spaces.Dict | spaces.Tuple) and (nested or isinstance(mask, Mapping)):
        return np.concatenate([flatten(mask[key], part) for key, part in parts(action) if choices(part)])
    if nested:
        return np.concatenate([flatten(part, action) for part in mask])
    if mask is None:
        return np.ones(choices(action), np.int8)
    values = np.asarray(mask).ravel()
    # A mask that is meant to be added to logits has 0 for what is allowed.
    allowed: Array = values >= 0 if values.dtype.kind == "f" and (values < 0).any() else values.astype(bool)
    return allowed.view(np.int8)


class InfoMask:
    def __init__(self, observation: Space, action: Space) -> None:
        self.action = action
        self.nested = not isinstance(observation, spaces.Dict)
        entries = observation.spaces if isinstance(observation, spaces.Dict) else {"observation": observation}
        self.space = spaces.Dict([(KEY, spaces.MultiBinary(choices(action))), *entries.items()])

    @classmethod
    def find(cls, observation: Space, action: Space, info: Any) -> "InfoMask | None":
        """`info` comes from the first reset."""
        observed = isinstance(observation, spaces.Dict) and KEY in observation.spaces
        if observed or not isinstance(info, Mapping) or info.get(KEY) is None:
            return None
        if not (count := choices(action)):
            return None
        found = flatten(info[KEY], action).size
        if found != count:
            warnings.warn(f"info[{KEY!r}] is ignored: it has {found} values for {count} choices", stacklevel=1)
            return None
        return cls(observation, action)

    def join(self, observation: Any, info: Any) -> dict[str, Any]:
        mask = flatten(info.get(KEY) if info else None, self.action)
        return {KEY: mask, "observation": observation} if self.nested else {**observation, KEY: mask}
