"""Sums the `info` values that the user named: for each episode, and for each step of a worker."""

import difflib
import math
from collections.abc import Mapping
from typing import Any

from . import user_warnings
from .results import as_number

# A key is reported as missing when an episode has ended without it, or after this many steps.
MISSING_KEY_STEPS = 5000
# By the convention of Gymnasium-Robotics and Stable-Baselines3, only an episode's last value of this key counts.
SUCCESS = "is_success"


def look_up(info: Any, key: str) -> Any:
    """Returns the value of `key`, or None. A key that `info` lacks is tried as a dotted path, such as `episode.r`."""
    if not isinstance(info, Mapping):
        return None
    if key in info:
        return info[key]
    head, dot, rest = key.partition(".")
    return look_up(info.get(head), rest) if dot else None


def paths_in(info: Any, depth: int = 3) -> list[str]:
    """Returns the dotted paths of the values in `info`."""
    paths = []
    for key, value in info.items() if isinstance(info, Mapping) and depth else ():
        paths += [f"{key}.{path}" for path in paths_in(value, depth - 1)] or [str(key)]
    return paths


def subject(key: str) -> str:
    """Returns the subject of warnings about `key`. A learner drops such a warning once the key has a mean."""
    return f"environment.infoKeys[{key}]"


class InfoStats:
    """The sums and counts of the info keys.

    `cells` lies in shared memory, and holds the current step's sum and count for each key that appears in the middle of
    episodes.
    """

    def __init__(self, keys: list[str], cells: "memoryview[float]", members: int) -> None:
        self.keys, self.cells = keys, cells
        # The keys that any step has given.
        self.in_steps: set[str] = set()
        # The keys that a step other than an episode's last has given.
        self.mid_episode: set[str] = set()
        self.steps = 0
        self.episodes = [self.empty() for _ in range(members)]
        self.at_reset: list[list[float | None]] = [[None] * len(keys) for _ in range(members)]

    def empty(self) -> list[tuple[float, int]]:
        return [(0.0, 0)] * len(self.keys)

    def clear(self) -> None:
        for cell in range(len(self.cells)):
            self.cells[cell] = 0.0

    def number(self, info: Any, key: str) -> float | None:
        if (value := look_up(info, key)) is None:
            return None
        if (number := as_number(value)) is not None and math.isfinite(number):
            return number
        user_warnings.warn(subject(key), f"its value is not one finite number, but a {type(value).__name__}")
        return None

    def begin(self, member: int, info: Any) -> None:
        """Records the `info` of a reset, which counts only for keys that steps do not give."""
        self.at_reset[member] = [None if key in self.in_steps else self.number(info, key) for key in self.keys]

    def add(self, member: int, info: Any, is_last: bool) -> None:
        episode = self.episodes[member]
        for index, key in enumerate(self.keys):
            if (number := self.number(info, key)) is None:
                continue
            if key == SUCCESS and not is_last:
                self.in_steps.add(key)
                continue
            episode[index] = (episode[index][0] + number, episode[index][1] + 1)
            self.in_steps.add(key)
            if not is_last:
                self.mid_episode.add(key)
            if key in self.mid_episode:
                self.cells[2 * index] += number
                self.cells[2 * index + 1] += 1
        self.steps += 1
        if self.steps <= MISSING_KEY_STEPS and (is_last or self.steps == MISSING_KEY_STEPS):
            self.report_missing(member, info)

    def report_missing(self, member: int, info: Any) -> None:
        self.steps = MISSING_KEY_STEPS
        for key, at_reset in zip(self.keys, self.at_reset[member], strict=True):
            if key not in self.in_steps and at_reset is None:
                known = paths_in(info)
                close = difflib.get_close_matches(key, known, n=1)
                hint = (
                    f"did you mean {close[0]}?" if close else f"a step's info has {', '.join(known[:12]) or 'no keys'}"
                )
                user_warnings.warn(subject(key), f"the environment has not given this key; {hint}")

    def take(self, member: int) -> list[tuple[float, int]]:
        """Returns and clears each key's sum and count over the member's finished episode."""
        episode, self.episodes[member] = self.episodes[member], self.empty()
        return [
            totals if key in self.in_steps or at_reset is None else (at_reset, 1)
            for key, totals, at_reset in zip(self.keys, episode, self.at_reset[member], strict=True)
        ]
