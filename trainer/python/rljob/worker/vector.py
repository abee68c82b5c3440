"""Steps Gymnasium vector environments, in any auto-reset mode.

A vector environment can only be stepped whole, so it counts as one environment whose members are its parts.
"""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from .board import Board, unpack
from .faults import BadDataError
from .recipe import UnusableError
from .spaces import row, shared

NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"


def mode_of(env: Any) -> str:
    """How the environment is driven. Gymnasium 1.0 names no mode, and has neither the others nor partial resets."""
    declared = env.metadata.get("autoreset_mode")
    if declared is None:
        return NEXT_STEP
    mode = str(getattr(declared, "value", declared))
    if mode not in (NEXT_STEP, SAME_STEP, DISABLED):
        raise UnusableError(f"metadata['autoreset_mode'] is {declared!r}; make it an AutoresetMode")
    # These two can reset a part at once, which saves a step of padding. Others may ignore the mask and reset all.
    return DISABLED if mode == NEXT_STEP and type(env) in (SyncVectorEnv, AsyncVectorEnv) else mode


def info_of(infos: Any, index: int) -> dict[str, Any]:
    """One part's `info`. Beside a key, `_key` says which parts have it."""
    if isinstance(infos, list):
        return dict(infos[index])
    own = {}
    for key, values in infos.items():
        if (given := infos.get(f"_{key}")) is not None and not given[index]:
            continue
        if isinstance(values, dict):
            own[key] = info_of(values, index)
        elif key == "final_obs":
            own[key] = row(values, index)
        elif isinstance(values, np.ndarray) and values.ndim and index < len(values):
            own[key] = values[index]
    return own


class Totals(VectorWrapper):
    """Sums each part's rewards beneath the user's wrappers."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.running = np.zeros(env.num_envs)

    def step(self, actions: Any) -> Any:
        result = unpack(self.env.step(actions), 5, "step")
        self.running += result[1]
        return result

    def take(self, part: int) -> float:
        total, self.running[part] = float(self.running[part]), 0.0
        return total


class Vectors:
    """`totals` has one for each environment, or none at all."""

    frames, alone = 1, True

    def __init__(self, envs: list[Any], totals: list[Totals], seeds: list[int], info_keys: list[str]) -> None:
        self.envs, self.totals, self.seeds, self.info_keys = envs, totals, seeds, info_keys
        self.agents = int(envs[0].num_envs)
        if any(env.num_envs != self.agents for env in envs):
            raise UnusableError("its copies differ in num_envs; give them all the same")
        self.mode = mode_of(envs[0])
        self.observation = shared([env.single_observation_space for env in envs], observed=True)
        self.action = shared([env.single_action_space for env in envs])
        self.resetting: set[int] = set()

    def start(self, memory: int) -> Board:
        for index, (env, seed) in enumerate(zip(self.envs, self.seeds, strict=True)):
            observations, infos = unpack(env.reset(seed=seed), 2, "reset")
            if index == 0:
                self.board = Board(
                    memory,
                    len(self.envs) * self.agents,
                    observation=self.observation,
                    action=self.action,
                    info_keys=self.info_keys,
                    first_info=info_of(infos, 0),
                )
            for part in range(self.agents):
                self.board.observe(index * self.agents + part, row(observations, part), info_of(infos, part))
        return self.board

    def step(self, first: int, end: int) -> None:
        for index in range(first, end):
            self.step_one(self.envs[index], index * self.agents)

    def step_one(self, env: Any, first_member: int) -> None:
        board = self.board
        actions = board.decoder.batch(board.actions[first_member : first_member + self.agents])
        observations, rewards, terminated, truncated, infos = unpack(env.step(actions), 5, "step")
        needs_info = bool(self.info_keys or board.mask)
        ended = np.zeros(self.agents, bool)
        for part in range(self.agents):
            member, observation = first_member + part, row(observations, part)
            done = terminated[part] or truncated[part]
            info = info_of(infos, part) if needs_info or done else {}
            if member in self.resetting:
                self.resetting.remove(member)
                board.record_absence(member)
                board.observe(member, observation, info)
            elif done and self.mode == SAME_STEP:
                if "final_obs" not in info and not terminated[part]:
                    raise BadDataError("a truncation without info['final_obs'], which same-step auto-reset requires")
                last, last_info = info.get("final_obs"), info.get("final_info", info)
                board.record(member, last, rewards[part], terminated[part], truncated[part], last_info)
                board.observe(member, observation, info)
            elif board.record(member, observation, rewards[part], terminated[part], truncated[part], info):
                if self.mode == NEXT_STEP:
                    self.resetting.add(member)
                else:
                    ended[part] = True
            if done and self.totals:
                board.report_return(member, self.totals[first_member // self.agents].take(part))
        if ended.any():
            observations, infos = unpack(env.reset(options={"reset_mask": ended.copy()}), 2, "reset")
            for part in np.flatnonzero(ended).tolist():
                board.observe(first_member + part, row(observations, part), info_of(infos, part))

    def close(self) -> None:
        for env in self.envs:
            env.close()
