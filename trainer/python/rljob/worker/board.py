"""The memory that a worker shares with its actor. `bridge/board.rs` has the same layout:

| Part               | Holds                                                   |
|--------------------|---------------------------------------------------------|
| tallies            | two float64 for each info key: sum and count            |
| outcomes           | three float64 for each member: reward, ending, return   |
| actions            | a row of float32 for each member, then padding to 64    |
| observations       | a packed observation for each member                    |
| final observations | the same, for the members whose step was truncated      |
"""

import math
import mmap
import os
import warnings
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from .actions import Decoder
from .faults import BadDataError
from .masks import KEY, InfoMask
from .observations import Observations, packed_bytes
from .spaces import Array, Space, describe
from .tallies import Tallies, as_number

CONTINUES, TERMINATED, TRUNCATED, ABSENT = 0.0, 1.0, 2.0, 3.0


def ending_of(terminated: Any, truncated: Any) -> float:
    for name, flag in (("terminated", terminated), ("truncated", truncated)):
        if as_number(flag) not in (0, 1):
            raise BadDataError(f"{flag!r:.60} for {name}, which must be True or False")
    return TERMINATED if terminated else TRUNCATED if truncated else CONTINUES


def unpack(result: Any, count: int, method: str) -> Any:
    if not isinstance(result, (tuple, list)) or len(result) != count:
        found = f"{len(result)} values" if isinstance(result, tuple | list) else f"a {type(result).__name__}"
        raise BadDataError(f"{found} from {method}, where Gymnasium's API has {count} values")
    return result


class Board:
    """`first_info` comes from a reset, and shows whether there is an action mask."""

    def __init__(
        self, memory: int, members: int, *, observation: Space, action: Space, info_keys: list[str], first_info: Any
    ) -> None:
        self.mask = InfoMask.find(observation, action, first_info)
        observation = self.mask.space if self.mask else observation
        self.spaces = {"observation": describe(observation, observed=True), "action": describe(action)}
        self.decoder = Decoder(action)
        self.unmasked = KEY not in (observation.spaces if isinstance(observation, Dict) else ()) and not (
            first_info and KEY in first_info
        )

        cells = 2 * len(info_keys) + 3 * members
        first_observation = -(-(8 * cells + 4 * members * self.decoder.end) // 64) * 64
        observation_bytes = members * packed_bytes(observation)
        os.ftruncate(memory, first_observation + 2 * observation_bytes)
        shared = mmap.mmap(memory, 0)
        numbers = memoryview(shared)[: 8 * cells].cast("d")
        self.tallies = Tallies(info_keys, numbers[: 2 * len(info_keys)])
        self.outcomes = numbers[2 * len(info_keys) :]
        self.actions: Array = np.ndarray((members, self.decoder.end), np.float32, shared, 8 * cells)
        self.observations = Observations(observation, shared, first_observation, members)
        self.finals = Observations(observation, shared, first_observation + observation_bytes, members)
        self.totals = [0.0] * members

    def observe(self, member: int, observation: Any, info: Any) -> None:
        self.observations.write(member, self.mask.join(observation, info) if self.mask else observation)

    def record(self, member: int, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> bool:
        """Writes a step, and says whether it ended the episode. If so, the next observation is still to be written."""
        if type(reward) is not float:
            given, reward = reward, as_number(reward)
            if reward is None:
                raise BadDataError(f"a reward that is not one number: {given!r:.60}")
        ending = CONTINUES if terminated is False and truncated is False else ending_of(terminated, truncated)
        self.outcomes[3 * member] = reward
        self.outcomes[3 * member + 1] = ending
        self.totals[member] += reward
        if self.tallies.keys:
            self.tallies.add(info)
        if self.unmasked and isinstance(info, dict) and KEY in info:
            self.unmasked = False
            warnings.warn(f"info[{KEY!r}] is ignored; to use it, have reset give one too", stacklevel=1)
        if ending == CONTINUES:
            self.observe(member, observation, info)
            return False
        if ending == TRUNCATED:
            self.finals.write(member, self.mask.join(observation, info) if self.mask else observation)
        self.report_return(member, self.totals[member])
        self.totals[member] = 0.0
        return True

    def report_return(self, member: int, total: float) -> None:
        """Replaces the sum of the rewards that `record` saw."""
        self.outcomes[3 * member + 2] = total

    def record_absence(self, member: int) -> None:
        self.outcomes[3 * member] = 0.0
        self.outcomes[3 * member + 1] = ABSENT
        self.report_return(member, math.nan)
