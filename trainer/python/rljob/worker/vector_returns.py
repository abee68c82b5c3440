"""Counts the returns of a vector environment's sub-environments, beneath wrappers that clip or scale rewards."""

from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from . import atari, returns, user_warnings, vector_patches
from .layers import replace, sub_envs_have, wrappers
from .results import unpack
from .spaces import row


def info_of(infos: Any, index: int) -> dict[str, Any]:
    """Returns one sub-environment's `info`. The entry `_key` says which sub-environments have `key`."""
    if isinstance(infos, list):
        return dict(infos[index])
    info = {}
    for key, values in infos.items():
        if (given := infos.get(f"_{key}")) is not None and not given[index]:
            continue
        if isinstance(values, dict):
            info[key] = info_of(values, index)
        elif key == "final_obs":
            info[key] = row(values, index)
        elif isinstance(values, np.ndarray) and values.ndim and index < len(values):
            info[key] = values[index]
    return info


def insert_tracker(env: Any) -> Any:
    """Inserts a `VectorReturnTracker` into `env`, and returns the top of the stack.

    The tracker wraps Atari's emulators, or else the layer whose episode statistics a factory records, or else the whole
    stack.
    """
    recorded = [layer.env for layer in wrappers(env) if isinstance(layer, RecordEpisodeStatistics)]
    inner = env.unwrapped
    tracks_base_env = vector_patches.is_atari(inner) or sub_envs_have(inner, "episode_returns")
    if isinstance(inner, SyncVectorEnv) and all(map(atari.is_game, inner.envs)):
        inner.envs = [returns.insert_tracker(sub_env, will_be_wrapped=False) for sub_env in inner.envs]
        tracks_base_env = True
    elif not tracks_base_env and sub_envs_have(inner, "ale"):
        fix = "put RecordEpisodeStatistics beneath any that clip rewards or end episodes at a lost life"
        user_warnings.warn("AsyncVectorEnv", f"returns are counted above its sub-environments' wrappers; {fix}")
    layer = inner if tracks_base_env else recorded[-1] if recorded else env
    return replace(env, layer, VectorReturnTracker(layer))


class VectorReturnTracker(VectorWrapper):
    """Sums the rewards of each sub-environment of the layer that it wraps."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.is_atari = vector_patches.is_atari(env)
        self.sub_envs_record = sub_envs_have(env, "episode_returns")
        self.running = np.zeros(env.num_envs)
        # The truncation flags and the infos of the last step.
        self.last_step: Any = None
        # The tracker at each sub-environment's emulator, or None where there is none.
        self.emulator_trackers = (
            [returns.find_tracker(sub_env) for sub_env in env.envs]
            if isinstance(env, SyncVectorEnv)
            else [None] * env.num_envs
        )

    def __getattr__(self, name: str) -> Any:
        if "env" not in vars(self):
            raise AttributeError(name)
        return getattr(self.env, name)

    def step(self, actions: Any) -> Any:
        result = unpack(self.env.step(actions), 5, "step")
        _, rewards, _, truncated, infos = result
        self.running += infos["reward"] if self.is_atari else rewards
        self.last_step = (np.array(truncated), infos)
        return result

    def take(self, sub_env: int) -> float:
        total = float(self.running[sub_env])
        self.running[sub_env] = 0.0
        return total

    def finish(self, sub_env: int) -> float | None:
        """Ends a sub-environment's training episode. Returns its return, or None if its game may continue."""
        truncated, infos = self.last_step
        if tracker := self.emulator_trackers[sub_env]:
            tracker.before_reset(not truncated[sub_env])
            return None
        if self.is_atari and not (infos["terminated"][sub_env] or truncated[sub_env]):
            return None
        if not self.sub_envs_record:
            return self.take(sub_env)
        info = info_of(infos, sub_env)
        if recorded := info.get("final_info", info).get("episode"):
            self.running[sub_env] = recorded["r"]
        elif "lives" in info and not truncated[sub_env]:
            return None
        return self.take(sub_env)

    def after_reset(self, sub_env: int) -> float | None:
        """Returns the return of a sub-environment that is tracked at its emulator, if its game has been reset too."""
        tracker = self.emulator_trackers[sub_env]
        return tracker.after_reset() if tracker else None
