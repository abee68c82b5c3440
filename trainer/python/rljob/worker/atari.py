"""The standard Atari preprocessing: no-op starts, a frame skip of 4 with max-pooling, 84x84 gray, a stack of 4."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from . import screens
from .config import EnvConfig, UnusableError, Wrapper
from .layers import Env, replace

DEFAULT_SKIP = 4
MAX_NO_OPS = 30
# The number of steps over which a frame skip is measured.
MEASURED_STEPS = 8


def is_requested(config: EnvConfig) -> bool:
    in_wrappers = any(wrapper["name"].endswith("AtariPreprocessing") for wrapper in config.wrappers)
    return config.atari_preprocessing and not in_wrappers and not config.pixels


def is_game(env: Any) -> bool:
    return isinstance(getattr(env, "unwrapped", None), getattr(sys.modules.get("ale_py"), "AtariEnv", ()))


def applies(env: Env, config: EnvConfig) -> bool:
    """Returns whether the preprocessing applies to `env`.

    It does not apply to a game that is observed through its RAM, or whose screen a factory has already processed.
    """
    space = env.observation_space
    screen = isinstance(space, Box) and len(space.shape) > 1
    return is_requested(config) and is_game(env) and screen and space == env.unwrapped.observation_space


def emulator_skip(env: Env) -> int:
    """Returns the emulator's frame skip, or its mean if the skip is a half-open range that each step draws from."""
    skip = getattr(env.unwrapped, "_frameskip", 1)
    return skip if isinstance(skip, int) else int(sum(skip) - 1) // 2


def skip_for(env: Env, config: EnvConfig) -> int:
    """Returns the frame skip for the preprocessing. One that the manifest or a factory set replaces the default."""
    game: Any = env.unwrapped
    is_chosen = isinstance(game._frameskip, int) and game._frameskip > 1 and not config.first_release
    skip = config.kwargs.get("frameskip", game._frameskip if is_chosen else DEFAULT_SKIP)
    if not isinstance(skip, int) or game.continuous:
        raise UnusableError(
            "the Atari preprocessing needs a fixed frameskip and discrete actions; "
            "set environment.atariPreprocessing to false"
        )
    return skip


def preprocess(env: Env, config: EnvConfig) -> Env:
    """Inserts the preprocessing directly above the game, so that a time limit counts steps and not frames."""
    game: Any = env.unwrapped
    skip = skip_for(env, config)
    # A factory has made the game already, so these settings cannot be passed as arguments. The preprocessing reads the
    # two screens that it needs from the emulator and discards the game's observations, and RAM is the cheapest kind.
    game._frameskip, game._obs_type = 1, "ram"
    stack: Env = replace(env, game, FrameStackObservation(AtariPreprocessing(game, frame_skip=skip), screens.STACK))
    return stack


class ScreenPreprocessing(gymnasium.ObservationWrapper[Any, Any, Any]):
    """The preprocessing without the frame skip, for use above wrappers that skip frames themselves."""

    def __init__(self, env: Env, frames: int) -> None:
        super().__init__(env)
        self.observation_space = Box(0, 255, (screens.STACK, screens.SIDE, screens.SIDE), np.uint8)
        self.max_no_ops, self.stack = MAX_NO_OPS // frames, screens.FrameStack()

    def reset(self, **kwargs: Any) -> Any:
        screen, info = self.env.reset(**kwargs)
        for _ in range(self.unwrapped.np_random.integers(self.max_no_ops + 1)):
            screen, _, terminated, truncated, _ = self.env.step(0)
            if terminated or truncated:
                screen, info = self.env.reset()
        self.stack = screens.FrameStack()
        return self.observation(screen), info

    def observation(self, observation: Any) -> Any:
        return self.stack.push(observation)


@dataclass(frozen=True)
class FrameSkip:
    """How frames are skipped in a job's environment."""

    # The frames in one step of the fully wrapped environment.
    frames: int = 1
    # The frames in one step of the environment as its id or factory makes it.
    unwrapped_frames: int = 1
    # Whether the preprocessing applies.
    is_preprocessed: bool = False
    # Whether the preprocessing leaves frame skipping to the user's wrappers.
    user_skips: bool = False
    # If so, how many of the manifest's wrappers are applied before the preprocessing.
    earlier_wrappers: int = 0


def plain_frame_skip(env: Env, config: EnvConfig) -> FrameSkip:
    """Returns the frame skip of a game that has no user wrappers."""
    if applies(env, config):
        return FrameSkip(skip_for(env, config), emulator_skip(env), is_preprocessed=True)
    return FrameSkip(emulator_skip(env), emulator_skip(env))


def measure_frame_skip(env: Env, config: EnvConfig, wrap: Callable[[Env, list[Wrapper]], Env]) -> FrameSkip:
    """Measures the frame skip on a spare copy, and closes that copy.

    The wrappers are added one at a time, since only stepping through a wrapper shows whether it skips frames.
    """
    unwrapped = measure_frames(wrap(env, []))
    is_preprocessed = applies(env, config)
    by_factory = unwrapped > 1.5 * emulator_skip(env) and not config.first_release
    if is_preprocessed:
        env = ScreenPreprocessing(env, unwrapped) if by_factory else preprocess(env, config)
    counts = [measure_frames(env)]
    for wrapper in config.wrappers:
        env = wrap(env, [wrapper])
        counts.append(measure_frames(env))
    env.close()

    skipping_wrappers = [index for index in range(1, len(counts)) if counts[index] > 1.5 * counts[index - 1]]
    if is_preprocessed and (by_factory or skipping_wrappers) and not config.first_release:
        return FrameSkip(
            frames=round(unwrapped * counts[-1] / counts[0]),
            unwrapped_frames=unwrapped,
            is_preprocessed=True,
            user_skips=True,
            earlier_wrappers=max(skipping_wrappers, default=0),
        )
    return FrameSkip(counts[-1], unwrapped, is_preprocessed)


def measure_frames(env: Env) -> int:
    """Returns the mean number of emulator frames in one step."""
    game: Any = env.unwrapped
    env.reset(seed=0)
    before = game.ale.getFrameNumber()
    steps, is_over = 0, False
    while steps < MEASURED_STEPS and not is_over:
        is_over = any(env.step(env.action_space.sample())[2:4])
        steps += 1
    return max(1, round(float(game.ale.getFrameNumber() - before) / steps))
