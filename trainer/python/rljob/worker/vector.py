"""Steps Gymnasium vector environments, in any auto-reset mode.

A vector environment can only be stepped whole, so it counts as one environment whose members are its sub-environments.
"""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from . import masks, vector_patches
from .config import UnusableError
from .env_set import EnvSet
from .faults import BadDataError
from .interface import Interface
from .layers import all_layers, sub_envs_have
from .results import ABSENT, unpack
from .shared_buffer import SharedBuffer
from .spaces import agreed_bounds, row, shared
from .vector_returns import VectorReturnTracker, info_of

NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"
FRAME_COUNT = "episode_frame_number"


def mode_of(env: Any) -> str:
    """Returns the auto-reset mode in which to drive `env`.

    Gymnasium 1.0 declares no mode. It supports only next-step resets, and cannot reset single sub-environments.
    """
    # The attribute comes first, since copies of one class can share their metadata.
    declared = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if declared is None:
        return NEXT_STEP
    mode = str(getattr(declared, "value", declared))
    if mode not in (NEXT_STEP, SAME_STEP, DISABLED):
        raise UnusableError(f"metadata['autoreset_mode'] is {declared!r}; make it an AutoresetMode")
    # These two classes can reset a sub-environment immediately, which saves a step of padding. Others may ignore the
    # reset mask and reset all, and an AsyncVectorEnv without shared memory would reset it again in the next step.
    inner = env.env if isinstance(env, VectorReturnTracker) else env
    resets_sub_envs = type(inner) is SyncVectorEnv or (type(inner) is AsyncVectorEnv and inner.shared_memory)
    return DISABLED if mode == NEXT_STEP and resets_sub_envs else mode


class VectorEnvRunner:
    """The `Runner` for Gymnasium vector environments."""

    def __init__(self, env_set: EnvSet) -> None:
        self.env_set, self.envs = env_set, env_set.envs
        self.trackers = [
            next(layer for layer in all_layers(env) if isinstance(layer, VectorReturnTracker)) for env in self.envs
        ]
        self.num_sub_envs = int(self.envs[0].num_envs)
        self.frames = 1
        if any(env.num_envs != self.num_sub_envs for env in self.envs):
            raise UnusableError("its copies differ in num_envs; give them all the same")
        self.mode = mode_of(self.envs[0])
        self.observation = shared([env.single_observation_space for env in self.envs], observed=True)
        self.action = shared([env.single_action_space for env in self.envs])
        self.mask_methods = [None if env_set.config.first_release else mask_method(env) for env in self.envs]
        # The members whose next step is a reset, in next-step mode.
        self.resetting: set[int] = set()

    def properties(self) -> dict[str, Any]:
        bounds = agreed_bounds(([env.single_observation_space] for env in self.envs), self.env_set.config)
        return {
            "agents": self.num_sub_envs,
            "frames": self.frames,
            "independent_members": True,
            "observation_bounds": bounds,
        }

    def start(self, memory: int) -> SharedBuffer:
        config = self.env_set.config
        for index, seed in enumerate(self.env_set.seeds):
            firsts = self.reset(index, seed=seed)
            if index == 0:
                if FRAME_COUNT in firsts[0][1]:
                    self.frames = self.measure_frames(firsts[0][1])
                    firsts = self.reset(0, seed=seed)
                elif vector_patches.is_atari(self.envs[0].unwrapped):
                    self.frames = vector_patches.pool_config(self.envs[0].unwrapped)["frame_skip"]
                interface = Interface(self.observation, self.action, firsts[0], config)
                self.buffer = SharedBuffer(memory, len(self.envs) * self.num_sub_envs, interface, config.info_keys)
            self.trackers[index].running.fill(0)
            for sub_env, first in enumerate(firsts):
                self.trackers[index].after_reset(sub_env)
                self.buffer.begin(index * self.num_sub_envs + sub_env, *first)
        return self.buffer

    def measure_frames(self, info: dict[str, Any]) -> int:
        """Returns the frames that an Atari game's emulator counts in one step."""
        infos = unpack(self.envs[0].step(self.envs[0].action_space.sample()), 5, "step")[4]
        return max(1, int(info_of(infos, 0)[FRAME_COUNT]) - int(info[FRAME_COUNT]))

    def reset(self, index: int, **arguments: Any) -> list[tuple[Any, dict[str, Any]]]:
        observations, infos = unpack(self.envs[index].reset(**arguments), 2, "reset")
        return [(row(observations, sub_env), info) for sub_env, info in enumerate(self.each_info(index, infos))]

    def each_info(self, index: int, infos: Any, with_masks: bool = True) -> list[dict[str, Any]]:
        each = [info_of(infos, sub_env) for sub_env in range(self.num_sub_envs)]
        if with_masks and (method := self.mask_methods[index]):
            for info, mask in zip(each, method(), strict=True):
                info.setdefault(masks.KEY, mask)
        return each

    def step(self, first: int, end: int) -> None:
        for index in range(first, end):
            self.step_one(index)

    def step_one(self, index: int) -> None:
        buffer = self.buffer
        first_member = index * self.num_sub_envs
        actions = buffer.decoder.batch(buffer.actions[first_member : first_member + self.num_sub_envs])
        observations, rewards, terminated, truncated, infos = unpack(self.envs[index].step(actions), 5, "step")
        done = np.logical_or(terminated, truncated)
        needs_info = buffer.info_stats.keys or buffer.interface.source == "info" or done.any()
        ended = np.zeros(self.num_sub_envs, bool)
        # A sub-environment whose episode is over may be unable to give a mask, so the masks are read after its reset.
        defer_masks = self.mode == DISABLED and done.any()
        each = self.each_info(index, infos, not defer_masks) if needs_info else [{}] * self.num_sub_envs
        for sub_env, info in enumerate(each):
            member, observation = first_member + sub_env, row(observations, sub_env)
            if member in self.resetting:
                self.resetting.remove(member)
                buffer.record_no_step(member, ABSENT)
                self.begin(index, sub_env, observation, info)
                continue
            last = info.get("final_obs", info.get("final_observation"))
            # An environment that puts the final observation in `info` has reset already, whatever mode it declares.
            has_reset = done[sub_env] and (self.mode == SAME_STEP or last is not None)
            if has_reset and last is None and not terminated[sub_env]:
                raise BadDataError("a truncation without info['final_obs'], which same-step auto-reset requires")
            result = (rewards[sub_env], terminated[sub_env], truncated[sub_env], info.get("final_info") or info)
            if not buffer.record(member, last if has_reset else observation, *result):
                continue
            if (total := self.trackers[index].finish(sub_env)) is not None:
                buffer.episodes.finish(member, total)
            if has_reset:
                self.begin(index, sub_env, observation, info)
            elif self.mode == NEXT_STEP:
                self.resetting.add(member)
            else:
                ended[sub_env] = True
        if ended.any():
            firsts = self.reset(index, options={"reset_mask": ended.copy()})
            for sub_env, (observation, info) in enumerate(firsts):
                if ended[sub_env]:
                    self.begin(index, sub_env, observation, info)
                elif self.mask_methods[index]:
                    buffer.observe(first_member + sub_env, row(observations, sub_env), info | each[sub_env])

    def begin(self, index: int, sub_env: int, observation: Any, info: Any) -> None:
        if (total := self.trackers[index].after_reset(sub_env)) is not None:
            self.buffer.episodes.finish(index * self.num_sub_envs + sub_env, total)
        self.buffer.begin(index * self.num_sub_envs + sub_env, observation, info)

    def truncate(self) -> None:
        self.resetting.clear()
        for index, tracker in enumerate(self.trackers):
            for sub_env, first in enumerate(self.reset(index)):
                total = tracker.take(sub_env)
                emulator_total = tracker.after_reset(sub_env)
                self.buffer.episodes.finish(
                    index * self.num_sub_envs + sub_env, total if emulator_total is None else emulator_total
                )
                self.buffer.begin(index * self.num_sub_envs + sub_env, *first)


def mask_method(env: Any) -> Any:
    """Returns a function that reads all action masks, or None if `env` lacks sb3-contrib's `action_masks` method."""
    for layer in all_layers(env):
        if callable(getattr(type(layer), masks.METHOD, None)):
            return getattr(layer, masks.METHOD)
        if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
            return (lambda: layer.call(masks.METHOD)) if sub_envs_have(layer, masks.METHOD) else None  # noqa: B023
    return None
