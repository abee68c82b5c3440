"""Python versions of the native tasks that Gymnasium lacks, for videos and exported policies."""

from typing import Any

import gymnasium

from .layers import Env


def cartpole_without_velocity(render_mode: str | None = None) -> Env:
    """Makes CartPoleNoVelocity-v1."""
    env = gymnasium.make("CartPole-v1", render_mode=render_mode)
    full: Any = env.observation_space
    visible = gymnasium.spaces.Box(full.low[::2], full.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda state: state[::2], visible)
