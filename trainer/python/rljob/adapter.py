"""Converts between a Python environment's observations and actions and the arrays of an exported graph."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .worker import masks
from .worker.config import UnusableError
from .worker.masks import KEY
from .worker.padding import Padding
from .worker.spaces import Space, deserialize, leaves, parts, same, size


class Adapter:
    """The conversions for one exported policy. `described` is what `rljob/worker/interface.py` wrote."""

    def __init__(self, described: dict[str, Any]) -> None:
        self.observation_space = deserialize(described["observation"])
        self.action_space = deserialize(described["action"])
        self.source, self.padding = None, None
        if mask := described["mask"]:
            self.source = mask["source"]
            self.reader = masks.Reader(
                masks.Layout(mask["parts"], mask["index"], mask["forbidding"]), self.action_space
            )
        if agents := described.get("agents"):
            self.padding = Padding(
                {name: deserialize(observation) for name, observation, _ in agents},
                {name: deserialize(action) for name, _, action in agents},
            )

    def holds_mask(self, observation: Any) -> bool:
        """Returns whether the caller has put the mask from `info` beside the observation, as the graph's inputs do."""
        return self.source == "info" and isinstance(observation, Mapping) and KEY in observation

    def identify(self, observation: Any, agent: Hashable | None) -> str | None:
        """Returns the agent whose spaces apply, or None if no padding is needed."""
        if self.padding is None or (agent is None and self.holds_mask(observation)):
            return None
        names = [str(name) for name in self.padding.actions]
        if agent is None:
            fitting = [name for name in names if fits(observation, self.padding.observations[name])]
            if fitting and same([self.padding.actions[name] for name in fitting]):
                return fitting[0]
        elif str(agent) in names:
            return str(agent)
        raise ValueError(f"the agents' spaces differ, so pass agent= with one of {names}")

    def inputs(self, observation: Any, info: Any, agent: str | None) -> Iterator[Any]:
        """Yields the graph's input arrays in order."""
        if self.holds_mask(observation):
            info = observation
            observation = observation if isinstance(self.observation_space, spaces.Dict) else observation["observation"]
        if self.padding and agent is not None:
            observation, info = self.padding.observation_of(agent, observation), self.padding.info_of(agent, info)
        if self.source == "info":
            if (mask := masks.in_info(info)) is None:
                raise ValueError("this policy needs its action mask; pass the step's info, or action_mask=")
            yield self.flatten(mask)
        has_yielded_mask = False
        for path, _ in leaves(self.observation_space):
            if self.source != "observation" or path[0] != KEY:
                yield find(observation, path)
            elif not has_yielded_mask:
                has_yielded_mask = True
                yield self.flatten(find(observation, (KEY,)))

    def flatten(self, mask: Any) -> Any:
        try:
            return self.reader.flatten(mask)
        except UnusableError as error:
            raise ValueError(str(error)) from None

    def action(self, arrays: Iterator[Any], agent: str | None) -> Any:
        action = build(self.action_space, arrays)
        return self.padding.action_of(agent, action) if self.padding and agent is not None else action


def find(observation: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        try:
            # A key that is neither text nor a number is stored as text.
            keys = {str(name): name for name in observation} if isinstance(observation, Mapping) else {}
            observation = observation[keys.get(key, key)]
        except (LookupError, TypeError):
            raise ValueError(f"the observation has no {'.'.join(map(str, path))}") from None
    return observation


def fits(observation: Any, space: Space) -> bool:
    try:
        return all(np.shape(find(observation, path)) == leaf.shape for path, leaf in leaves(space))
    except ValueError:
        return False


def build(space: Space, arrays: Iterator[Any]) -> Any:
    """Assembles an action of `space` from the graph's output arrays."""
    if isinstance(space, spaces.Dict):
        return {key: build(part, arrays) for key, part in parts(space)}
    if isinstance(space, spaces.Tuple):
        return tuple(build(part, arrays) for part in space)
    if isinstance(space, spaces.Discrete):
        return next(arrays)
    return np.asarray(next(arrays), space.dtype) if size(space) else np.zeros(space.shape or (), space.dtype)
