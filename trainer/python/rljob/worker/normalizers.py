"""Replaces Gymnasium's wrappers that learn statistics with the trainer's normalizers.

A wrapper's statistics belong to one copy of an environment, and are lost to evaluation, export and resuming. The
trainer's statistics are shared by all copies and saved with the weights.
"""

from typing import Any

import numpy as np
from gymnasium import ObservationWrapper, RewardWrapper, wrappers
from gymnasium.vector import VectorObservationWrapper, VectorRewardWrapper

from . import user_warnings
from .config import EnvConfig, UnusableError
from .layers import in_subprocesses, inner_layers

OBSERVATION_NORMALIZERS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
REWARD_NORMALIZERS = (wrappers.NormalizeReward, wrappers.vector.NormalizeReward)
# These wrappers only rearrange values or add new ones, so normalizing after them makes no difference.
REARRANGING = ("DelayObservation", "FlattenObservation", "ReshapeObservation", "TimeAwareObservation")
# A large, distinctive value that shows whether wrappers pass observations through unchanged.
PROBE = 12288.0
REMOVE = "remove NormalizeObservation, since rljob normalizes observations itself and saves the statistics"


def replace_wrappers(layer: Any, config: EnvConfig, above: tuple[Any, ...] = ()) -> None:
    """Disables the normalizing wrappers in `layer`, and any wrappers that clip their results.

    `above` holds the layers that wrap `layer`, outermost first. This may reset and step the environment.
    """
    if config.first_release:
        if isinstance(layer, OBSERVATION_NORMALIZERS):
            lost = "evaluation, export and resuming do not have its statistics"
            user_warnings.warn("NormalizeObservation", f"{lost}, since this model began under the first release")
    elif isinstance(layer, OBSERVATION_NORMALIZERS):
        replace_observation_normalizer(layer, config, above)
    elif isinstance(layer, REWARD_NORMALIZERS):
        replace_reward_normalizer(layer, config, above)
    elif in_subprocesses(layer, "obs_rms"):
        raise UnusableError(
            f"the sub-environments of its AsyncVectorEnv learn statistics that cannot be saved; {REMOVE}"
        )
    elif "obs_rms" in getattr(layer, "__dict__", ()):
        lost = "learns statistics that evaluation, export and resuming will not have"
        user_warnings.warn(type(layer).__name__, f"it {lost}; remove it, since rljob normalizes observations itself")
    for inner in inner_layers(layer):
        if inner is not layer:
            replace_wrappers(inner, config, (*above, layer))


def replace_observation_normalizer(normalizer: Any, config: EnvConfig, above: tuple[Any, ...]) -> None:
    if config.python_agent:
        fix = "remove it, and normalize in the agent, as the ppo.py of `rljob init` does"
        raise UnusableError(f"NormalizeObservation learns statistics that cannot be saved; {fix}")
    if config.uses_symlog:
        fix = "remove it, since dreamer and director compress observations themselves"
        raise UnusableError(f"NormalizeObservation learns statistics that cannot be saved; {fix}")
    if not config.normalizes_observations:
        raise UnusableError(f"set training.normalizeObservations to true, or {REMOVE} unless that is false")
    transforms = [layer for layer in above if isinstance(layer, ObservationWrapper | VectorObservationWrapper)]
    transforms = [layer for layer in transforms if type(layer).__name__ not in REARRANGING]
    for layer in [*transforms, normalizer]:
        method = "observation" if isinstance(layer, ObservationWrapper) else "observations"
        if layer is not normalizer and not only_clips(getattr(layer, method), layer.env.observation_space.shape):
            raise UnusableError(f"{type(layer).__name__} changes observations after they are normalized; {REMOVE}")
        setattr(layer, method, as_float32)
    if any(map(is_opaque, above)) and not probe_passes_through(above[0], normalizer, method):
        raise UnusableError(f"a wrapper changes observations after they are normalized; {REMOVE}")
    user_warnings.warn(
        "NormalizeObservation",
        "rljob's normalizer replaces this wrapper, so that its statistics are saved; give an exported policy "
        "observations that have not been normalized",
    )


def replace_reward_normalizer(normalizer: Any, config: EnvConfig, above: tuple[Any, ...]) -> None:
    methods = [(layer, "reward", ()) for layer in above if isinstance(layer, RewardWrapper)]
    vectors = [(layer, "rewards", (layer.num_envs,)) for layer in above if isinstance(layer, VectorRewardWrapper)]
    transforms: list[tuple[Any, str, tuple[int, ...]]] = [*methods, *vectors]
    is_plain = config.normalizes_returns and not any(map(is_opaque, above))
    if is_plain and all(only_clips(getattr(layer, name), shape) for layer, name, shape in transforms):
        normalizer.step = lambda action: normalizer.env.step(action)
        for layer, name, _ in transforms:
            setattr(layer, name, unchanged)
    else:
        saved = "a normalizer in the agent" if config.python_agent else "training.normalizeReturns"
        fix = f"{saved} has the same purpose, and is saved"
        user_warnings.warn("NormalizeReward", f"its statistics start anew whenever an actor does; {fix}")


def is_opaque(layer: Any) -> bool:
    """Returns whether `layer` has a user-defined `step`, which may do anything."""
    return not type(layer).step.__module__.startswith(("gymnasium.", str(__package__)))


def probe_passes_through(env: Any, normalizer: Any, method: str) -> bool:
    """Returns whether `PROBE`, emitted by the normalizer, reaches the observations of both a reset and a step."""

    def contains_probe(observation: Any) -> bool:
        if isinstance(observation, dict | tuple):
            return any(map(contains_probe, observation.values() if isinstance(observation, dict) else observation))
        return bool(np.any(np.asarray(observation) == PROBE))

    setattr(normalizer, method, lambda observation: np.full(np.shape(observation), PROBE, np.float32))
    results = [env.reset(seed=0), env.step(env.action_space.sample())]
    setattr(normalizer, method, as_float32)
    return all(contains_probe(result[0]) for result in results)


def only_clips(transform: Any, shape: tuple[int, ...] | None) -> bool:
    """Returns whether `transform` keeps values within three standard deviations, and stays bounded far beyond them."""
    if shape is None:
        return False

    def apply(value: float) -> Any:
        return transform(np.full(shape, value, np.float32))

    keeps_small = all(np.array_equal(apply(value), np.full(shape, value)) for value in (-3, 0.5, 3))
    return keeps_small and all(np.all(np.abs(apply(value)) <= 1e6) for value in (-1e6, 1e6))


def as_float32(observation: Any) -> Any:
    return np.asarray(observation, np.float32)


def unchanged(reward: Any) -> Any:
    return reward
