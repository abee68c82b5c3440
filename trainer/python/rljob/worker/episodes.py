"""Tracks the return and length of each member's current episode, and collects finished episodes."""

import math
from typing import Any

from .info_stats import InfoStats


class Episodes:
    """A reported episode may span several training episodes, as an Atari game spans several lives."""

    def __init__(self, info_stats: InfoStats, members: int) -> None:
        self.info_stats = info_stats
        self.totals, self.lengths = [0.0] * members, [0] * members
        self.finished: list[Any] = []

    def finish(self, member: int, total: float | None = None, *, ends_game: bool = True) -> None:
        """Ends the member's episode.

        A finite `total` replaces the sum of the rewards that training saw. `ends_game` says that the environment
        resets.
        """
        if total is None or not math.isfinite(total):
            total = self.totals[member]
        info = self.info_stats.take(member) if self.info_stats.keys else []
        # An episode with a non-finite return is dropped here, because the actor reports the reward as a fault.
        if math.isfinite(total):
            self.finished.append((member, total, self.lengths[member], ends_game, info))
        self.totals[member], self.lengths[member] = 0.0, 0

    def take(self) -> list[Any]:
        finished, self.finished = self.finished, []
        return finished
