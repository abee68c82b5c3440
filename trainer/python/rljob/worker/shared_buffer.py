"""The memory that a worker shares with its actor. `bridge/shared_buffer.rs` has the same layout:

| Part               | Holds                                                   |
|--------------------|---------------------------------------------------------|
| info stats         | two float64 for each info key: sum and count            |
| outcomes           | two float64 for each member: reward and ending          |
| actions            | a row of float32 for each member, then padding to 64    |
| observations       | a packed observation for each member                    |
| final observations | likewise, valid for members whose ending has one        |
"""

import mmap
import os
from contextlib import suppress
from typing import Any

import numpy as np

from .episodes import Episodes
from .faults import BadDataError
from .info_stats import InfoStats
from .interface import Interface
from .observations import Observations, packed_bytes
from .results import CONTINUES, TERMINATED, TERMINATED_OBSERVED, ending_of, reward_of
from .spaces import Array


class SharedBuffer:
    """Sizes and maps the shared memory file `memory`, and writes the results of resets and steps into it."""

    def __init__(self, memory: int, members: int, interface: Interface, info_keys: list[str]) -> None:
        self.interface, self.decoder = interface, interface.decoder
        self.convert = interface.convert

        cells = 2 * len(info_keys) + 2 * members
        header_bytes = 8 * cells + 4 * members * self.decoder.end
        observation_offset = (header_bytes + 63) // 64 * 64
        observation_bytes = members * packed_bytes(interface.observation)
        os.ftruncate(memory, observation_offset + 2 * observation_bytes)
        shared = mmap.mmap(memory, 0)
        numbers = memoryview(shared)[: 8 * cells].cast("d")
        self.info_stats = InfoStats(info_keys, numbers[: 2 * len(info_keys)], members)
        self.episodes = Episodes(self.info_stats, members)
        self.outcomes = numbers[2 * len(info_keys) :]
        self.actions: Array = np.ndarray((members, self.decoder.end), np.float32, shared, 8 * cells)
        self.observations = Observations(interface.observation, shared, observation_offset, members)
        self.final_observations = Observations(
            interface.observation, shared, observation_offset + observation_bytes, members
        )

    def observe(self, member: int, observation: Any, info: Any) -> None:
        self.observations.write(member, self.convert(observation, info))

    def begin(self, member: int, observation: Any, info: Any) -> None:
        """Writes the result of a reset."""
        self.observe(member, observation, info)
        if self.info_stats.keys:
            self.info_stats.begin(member, info)

    def record(self, member: int, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> bool:
        """Writes a step, and returns whether it ended the episode. If so, the caller writes the next observation."""
        ending = self.record_outcome(member, observation, reward, terminated, truncated, info)
        if self.info_stats.keys:
            self.info_stats.add(member, info, ending != CONTINUES)
        return ending != CONTINUES

    def record_outcome(
        self, member: int, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> float:
        """Writes a step without adding its `info` to the statistics, and returns its ending."""
        if type(reward) is not float:
            reward = reward_of(reward)
        ending = CONTINUES if terminated is False and truncated is False else ending_of(terminated, truncated)
        self.outcomes[2 * member] = reward
        self.outcomes[2 * member + 1] = ending
        self.episodes.totals[member] += reward
        self.episodes.lengths[member] += 1
        if ending != TERMINATED:
            target = self.observations if ending == CONTINUES else self.final_observations
            target.write(member, self.convert(observation, info))
        elif self.interface.keeps_terminal and observation is not None:
            self.keep_terminal(member, observation)
        return ending

    def keep_terminal(self, member: int, observation: Any) -> None:
        """Writes the observation of a terminal state, unless it is missing or malformed, which Gymnasium tolerates."""
        with suppress(BadDataError, TypeError):
            self.final_observations.write(member, self.interface.convert_terminal(observation))
            self.outcomes[2 * member + 1] = TERMINATED_OBSERVED

    def record_no_step(self, member: int, ending: float) -> None:
        """Marks a member as ABSENT, or its last action as still PENDING."""
        self.outcomes[2 * member] = 0.0
        self.outcomes[2 * member + 1] = ending
