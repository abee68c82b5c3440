"""Gives agents whose spaces differ one pair of spaces, so that they can share a policy."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from gymnasium import spaces

from . import masks
from .faults import BadDataError
from .recipe import UnusableError
from .spaces import Space, same


def refusal(kind: str, own: dict[Hashable, Space], allowed: str) -> UnusableError:
    (first, space), *others = own.items()
    second, other = next((agent, other) for agent, other in others if not same([space, other]))
    return UnusableError(
        f"agents share one policy, so their {kind} spaces must be equal or all {allowed}; add a wrapper that makes "
        f"them so. {first} has {space!s:.80} and {second} has {other!s:.80}"
    )


class Padding:
    """Shorter vectors end in zeros, and the choices that an agent lacks are masked."""

    def __init__(self, observations: dict[Hashable, Space], actions: dict[Hashable, Space]) -> None:
        self.observation, self.action = next(iter(observations.values())), next(iter(actions.values()))
        self.lengths: dict[Hashable, int] = {}
        self.choices: dict[Hashable, int] = {}
        if not same(list(observations.values()), observed=True):
            self.pad_observations(observations)
        if not same(list(actions.values())):
            self.pad_actions(actions)

    def pad_observations(self, own: dict[Hashable, Space]) -> None:
        boxes = [space for space in own.values() if isinstance(space, spaces.Box) and len(space.shape) == 1]
        if len(boxes) < len(own) or len({box.dtype for box in boxes}) > 1:
            raise refusal("observation", own, "vectors of one dtype")
        self.lengths = {agent: box.shape[0] for agent, box in zip(own, boxes, strict=True)}
        longest = max(self.lengths.values())
        low = np.min([np.pad(box.low, (0, longest - box.shape[0])) for box in boxes], axis=0)
        high = np.max([np.pad(box.high, (0, longest - box.shape[0])) for box in boxes], axis=0)
        self.observation = spaces.Box(low, high, dtype=low.dtype.type)

    def pad_actions(self, own: dict[Hashable, Space]) -> None:
        if isinstance(self.observation, spaces.Dict) and masks.KEY in self.observation.spaces:
            raise refusal("action", own, "Discrete, with no action_mask in the observation")
        for agent, space in own.items():
            if not isinstance(space, spaces.Discrete) or space.start:
                raise refusal("action", own, "Discrete from 0")
            self.choices[agent] = int(space.n)
        self.action = spaces.Discrete(max(self.choices.values()))

    def observation_of(self, agent: Hashable, observation: Any) -> Any:
        if not self.lengths:
            return observation
        length = self.lengths[agent]
        if np.shape(observation) != (length,):
            raise BadDataError(f"an observation of shape {np.shape(observation)} for {agent}, not {(length,)}")
        return np.concatenate([observation, np.zeros(max(self.lengths.values()) - length, self.observation.dtype)])

    def info_of(self, agent: Hashable, info: Any) -> Any:
        if not self.choices:
            return info
        info, mask = dict(info or {}), np.zeros(max(self.choices.values()), np.int8)
        mask[: self.choices[agent]] = 1 if info.get(masks.KEY) is None else masks.flatten(info[masks.KEY], self.action)
        return info | {masks.KEY: mask}

    def action_of(self, agent: Hashable, action: Any) -> Any:
        """A policy draws from all choices when the mask leaves it none."""
        return action % self.choices[agent] if self.choices else action
