"""The standard Atari preprocessing: no-ops, skip 4 with max-pooling, 84x84 grey, and a stack of 4."""

import math
import sys
from typing import Any

from gymnasium.spaces import Box
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from .layers import Env, replace, wrappers
from .recipe import Recipe, UnusableError

SKIP, STACK = 4, 4


def wanted(recipe: Recipe) -> bool:
    by_hand = any(wrapper["name"].endswith("AtariPreprocessing") for wrapper in recipe.wrappers)
    return recipe.atari_preprocessing and not by_hand


def is_game(env: Env) -> bool:
    return isinstance(env.unwrapped, getattr(sys.modules.get("ale_py"), "AtariEnv", ()))


def frames_per_step(env: Env) -> int:
    if not is_game(env):
        return 1
    game: Any = env.unwrapped
    # A pair is a range from which each step draws, without its end.
    own = game._frameskip if isinstance(game._frameskip, int) else (sum(game._frameskip) - 1) // 2
    return int(own * math.prod(layer.frame_skip for layer in wrappers(env) if isinstance(layer, AtariPreprocessing)))


def applies(env: Env, recipe: Recipe) -> bool:
    """Not to a game that is observed through its memory, or whose screen a factory has already processed."""
    space = env.observation_space
    screen = isinstance(space, Box) and len(space.shape) > 1
    return wanted(recipe) and is_game(env) and screen and space == env.unwrapped.observation_space


def preprocess(env: Env, recipe: Recipe) -> Env:
    """It goes directly on the game, so that a time limit counts steps and not frames."""
    game: Any = env.unwrapped
    skip = recipe.kwargs.get("frameskip", SKIP)
    if not isinstance(skip, int) or game.continuous:
        raise UnusableError(
            "the Atari preprocessing needs a fixed frameskip and discrete actions; "
            "set environment.atariPreprocessing to false"
        )
    # A factory has made the game already, so these cannot be arguments. The preprocessing reads the two screens that
    # it needs from the emulator and drops the game's own observations, of which the memory is the cheapest.
    game._frameskip, game._obs_type = 1, "ram"
    return replace(env, game, FrameStackObservation(AtariPreprocessing(game, frame_skip=skip), STACK))
