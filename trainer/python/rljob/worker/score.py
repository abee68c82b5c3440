"""Counts an episode's return beneath wrappers that clip or scale rewards, or end episodes early."""

import math
from typing import Any

from gymnasium import Wrapper
from gymnasium.wrappers import RecordEpisodeStatistics

from . import atari
from .board import unpack
from .layers import Env, replace, wrappers
from .tallies import as_number


def keep(env: Env, will_be_wrapped: bool) -> tuple[Env, "Score | None"]:
    """Scores an Atari game's emulator, else where a factory records episode statistics, else the top.

    With nothing above that layer, the rewards that training sees are the score.
    """
    recorded = [layer.env for layer in wrappers(env) if isinstance(layer, RecordEpisodeStatistics)]
    layer = env.unwrapped if atari.is_game(env) else recorded[-1] if recorded else env
    if layer is env and not will_be_wrapped:
        return env, None
    score = Score(layer)
    return replace(env, layer, score), score


class Score(Wrapper[Any, Any, Any, Any]):
    """An episode lasts until this layer is reset, so a wrapper that ends one at a lost life does not split it.

    Wrappers above still reach the attributes of the layer beneath.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.running = 0.0
        self.finished: float | None = None
        self.own_names = set(dir(self))

    def __getattr__(self, name: str) -> Any:
        if "env" not in vars(self):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("own_names", [name]):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        result = unpack(self.env.step(*args, **kwargs), 5, "step")
        number = result[1] if type(result[1]) is float else as_number(result[1])
        vars(self)["running"] += math.nan if number is None else number
        return result

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self.finished, self.running = (self.finished or 0.0) + self.running, 0.0
        return self.env.reset(*args, **kwargs)

    def take_return(self, otherwise: float) -> float:
        """NaN if the episode goes on. `otherwise` serves when only a wrapper makes the rewards numbers."""
        finished, self.finished = self.finished, None
        if finished is None:
            return math.nan
        return finished if math.isfinite(finished) else otherwise
