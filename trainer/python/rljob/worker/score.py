"""Counts an episode's return beneath wrappers that clip or scale rewards, or end episodes early."""

import math
from typing import Any

from gymnasium.wrappers import RecordEpisodeStatistics

from . import atari
from .board import unpack
from .layers import Env, wrappers
from .tallies import as_number


def scored_layer(env: Env) -> Env:
    """An Atari game's emulator, else where a factory records episode statistics, else the top."""
    if atari.is_game(env):
        return env.unwrapped
    recorded = [layer.env for layer in wrappers(env) if isinstance(layer, RecordEpisodeStatistics)]
    return recorded[-1] if recorded else env


class Score:
    """An episode lasts until the scored layer is reset, so a wrapper that ends one at a lost life does not split it.

    It takes over that layer's methods. As a wrapper, it would hide the layer's attributes from those above.
    """

    def __init__(self, env: Env) -> None:
        layer: Any = scored_layer(env)
        self.inner_step, self.inner_reset = layer.step, layer.reset
        layer.step, layer.reset = self.step, self.reset
        self.running = 0.0
        self.finished: float | None = None

    def step(self, action: Any) -> Any:
        result = unpack(self.inner_step(action), 5, "step")
        number = result[1] if type(result[1]) is float else as_number(result[1])
        self.running += math.nan if number is None else number
        return result

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self.finished = (self.finished or 0.0) + self.running
        result = self.inner_reset(*args, **kwargs)
        self.running = 0.0
        return result

    def take_return(self, otherwise: float) -> float:
        """NaN if the episode goes on. `otherwise` serves when only a wrapper makes the rewards numbers."""
        finished, self.finished = self.finished, None
        if finished is None:
            return math.nan
        return finished if math.isfinite(finished) else otherwise
