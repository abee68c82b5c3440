"""Counts an episode's return beneath wrappers that clip or scale rewards, or end episodes early."""

import math
from typing import Any

from gymnasium import Wrapper
from gymnasium.wrappers import RecordEpisodeStatistics

from . import atari
from .layers import Env, all_layers, replace, wrappers
from .results import as_number, unpack


def insert_tracker(env: Env, will_be_wrapped: bool) -> Env:
    """Inserts a `ReturnTracker` into `env`, and returns the top of the stack.

    The tracker wraps an Atari game's emulator, or else the layer whose episode statistics a factory records, or else
    the whole stack. No tracker is needed if nothing will be above it, since training then sees the raw rewards.
    """
    recorded = [layer.env for layer in wrappers(env) if isinstance(layer, RecordEpisodeStatistics)]
    layer = env.unwrapped if atari.is_game(env) else recorded[-1] if recorded else env
    if layer is env and not will_be_wrapped:
        return env
    tracked: Env = replace(env, layer, ReturnTracker(layer))
    return tracked


def find_tracker(env: Env) -> "ReturnTracker | None":
    """Returns the tracker in a stack of wrappers, or None."""
    return next((layer for layer in all_layers(env) if isinstance(layer, ReturnTracker)), None)


class ReturnTracker(Wrapper[Any, Any, Any, Any]):
    """Sums the rewards of the layer that it wraps.

    An episode lasts until this layer is reset, so a wrapper above that ends episodes at a lost life does not split it.
    Attribute reads and writes are forwarded, so wrappers above still reach the layer beneath.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        # The return of the current episode so far.
        self.running = 0.0
        # The return of the episodes that have finished since the last `after_reset`.
        self.finished: float | None = None
        self.emulator: Any = getattr(env, "ale", None) if atari.is_game(env) else None
        self.last_step: Any = None
        self.first_lives, self.skips_reset = 0, False
        self.tracker_attributes = set(dir(self))

    def __getattr__(self, name: str) -> Any:
        if "env" not in vars(self):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("tracker_attributes", [name]):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        result = unpack(self.env.step(*args, **kwargs), 5, "step")
        number = result[1] if type(result[1]) is float else as_number(result[1])
        # Writing to `__dict__` avoids the cost of `__setattr__` in every step.
        attributes = vars(self)
        attributes["running"] += math.nan if number is None else number
        attributes["last_step"] = result
        return result

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        if self.skips_reset:
            self.skips_reset = False
            return self.last_step[0], dict(self.last_step[4])
        self.finished = (self.finished or 0.0) + self.running
        self.running = 0.0
        return self.env.reset(*args, **kwargs)

    def before_reset(self, terminated: bool) -> None:
        """Skips the coming reset if only a life was lost.

        Gymnasium's wrapper would restart the game. Skipping lets the game continue, as it does under other libraries'
        wrappers.
        """
        if self.emulator is not None and terminated and not any(self.last_step[2:4]):
            self.skips_reset = 0 < self.emulator.lives() < self.first_lives

    def after_reset(self) -> float | None:
        """Returns the finished episode's return, or None if the episode continues.

        The return is NaN if the rewards become numbers only in a wrapper above.
        """
        finished = self.finished
        self.finished, self.skips_reset = None, False
        if self.emulator is not None:
            self.first_lives = self.emulator.lives()
        return finished
