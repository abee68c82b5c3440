"""Pads the differing spaces of agents to one observation space and one action space, so they can share a policy."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from gymnasium import spaces

from . import masks
from .actions import bounds_of
from .config import UnusableError
from .faults import BadDataError
from .spaces import Space, parts, same, size

ARRAYS = (spaces.Box, spaces.MultiBinary)


class ScaledBox(spaces.Box):
    """The shared action space of agents whose Boxes differ: flattened, with each agent's bounds scaled to -1 and 1."""


class Padding:
    """Converts between each agent's spaces and the shared spaces.

    Smaller arrays are padded with zeros, choices that an agent lacks are masked, and surplus action values are dropped.
    """

    def __init__(self, observations: dict[Hashable, Space], actions: dict[Hashable, Space]) -> None:
        self.observations, self.actions = observations, actions
        self.observation, self.action = common("observation", observations), common("action", actions)
        self.pads_observations = not same(list(observations.values()), observed=True)
        self.pads_actions = not same(list(actions.values()))
        has_mask = isinstance(self.observation, spaces.Dict) and masks.KEY in self.observation.spaces
        self.adds_mask = self.pads_actions and isinstance(self.action, spaces.Discrete) and not has_mask

    def observation_of(self, agent: Hashable, observation: Any) -> Any:
        if not self.pads_observations:
            return observation
        return pad_observation(observation, self.observations[agent], self.observation)

    def info_of(self, agent: Hashable, info: Any) -> Any:
        """Returns `info` with a mask that forbids the choices which the agent lacks, if such a mask is needed."""
        space = self.actions[agent]
        if not (self.adds_mask and isinstance(space, spaces.Discrete) and isinstance(self.action, spaces.Discrete)):
            return info
        given, mask = masks.in_info(info), np.zeros(self.action.n, np.int8)
        values = np.ones(space.n, np.int8) if given is None else masks.values_of(given, space)
        if values.size != space.n:
            raise masks.mismatch_error(f"of {agent} has {values.size} values", space)
        mask[: space.n] = values
        return {**(info or {}), masks.KEY: mask}

    def action_of(self, agent: Hashable, action: Any) -> Any:
        return unpad_action(action, self.actions[agent], self.action) if self.pads_actions else action


def common(kind: str, agent_spaces: dict[Hashable, Space], is_part: bool = False) -> Space:
    """Returns a space that holds every agent's space. `kind` is "observation" or "action"."""
    each = list(agent_spaces.values())
    first, *others = each
    if same(each, observed=kind == "observation"):
        return first
    if isinstance(first, spaces.Dict | spaces.Tuple) and all(type(other) is type(first) for other in others):
        children = {agent: dict(parts(space)) for agent, space in agent_spaces.items()}
        keys = [key for key, _ in parts(first)]
        if all(set(child) == set(keys) for child in children.values()):
            inner = []
            for key in keys:
                by_agent = {agent: child[key] for agent, child in children.items()}
                inner.append((key, common(kind, by_agent, is_part=True)))
            return spaces.Dict(inner) if isinstance(first, spaces.Dict) else spaces.Tuple(part for _, part in inner)
    counts = [int(space.n) for space in each if isinstance(space, spaces.Discrete)]
    if len(counts) == len(each) and (kind == "observation" or not is_part):
        return spaces.Discrete(max(counts))
    if kind == "observation" and all(isinstance(space, ARRAYS) for space in each):
        return common_array(each)
    if len(boxes := [space for space in each if isinstance(space, spaces.Box)]) == len(each):
        limit = np.ones(max(map(size, boxes)), np.float32)
        for box in boxes:
            limit[: size(box)][~bounds_of(box)[2].ravel()] = np.inf
        return ScaledBox(-limit, limit)

    first_agent = next(iter(agent_spaces))
    agent, second = next(
        (agent, space) for agent, space in agent_spaces.items() if not same([first, space], kind != "action")
    )
    raise UnusableError(
        f"agents share one policy, so their {kind} spaces must differ only in the sizes and bounds of Boxes, or be "
        f"Discrete; add a wrapper that makes them so. {first_agent} has {first!s:.80} and {agent} {second!s:.80}"
    )


def common_array(each: list[Any]) -> spaces.Box:
    """Returns a Box that holds each of the array spaces. They are flattened if their numbers of axes differ."""
    shapes = [space.shape for space in each]
    shape = tuple(np.max(shapes, axis=0)) if len(set(map(len, shapes))) == 1 else (max(map(size, each)),)
    dtype = np.result_type(*(space.dtype for space in each))

    def padded_bounds(name: str, multi_binary_bound: int) -> list[Any]:
        bounds = (np.broadcast_to(getattr(space, name, multi_binary_bound), space.shape) for space in each)
        return [pad_array(bound, shape, dtype) for bound in bounds]

    low = np.min(padded_bounds("low", 0), axis=0)
    high = np.max(padded_bounds("high", 1), axis=0)
    return spaces.Box(low, high, dtype=dtype.type)


def pad_array(values: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """Returns `values` padded with zeros to `shape`, after flattening them if the numbers of axes differ."""
    if np.ndim(values) != len(shape):
        values = np.ravel(values)
    padded = np.zeros(shape, dtype)
    padded[tuple(map(slice, np.shape(values)))] = values
    return padded


def pad_observation(value: Any, agent_space: Any, shared: Any) -> Any:
    """Converts an observation from an agent's space to the shared space."""
    if isinstance(agent_space, spaces.Dict | spaces.Tuple):
        inner = {key: pad_observation(value[key], part, shared[key]) for key, part in parts(agent_space)}
        return inner if isinstance(agent_space, spaces.Dict) else tuple(inner.values())
    if isinstance(agent_space, spaces.Discrete):
        return value - agent_space.start + shared.start
    if np.shape(value) != agent_space.shape:
        raise BadDataError(
            f"an observation of shape {np.shape(value)}, where its agent's space has {agent_space.shape}"
        )
    return pad_array(value, shared.shape, shared.dtype)


def unpad_action(action: Any, agent_space: Any, shared: Any) -> Any:
    """Converts an action from the shared space to an agent's space."""
    if isinstance(agent_space, spaces.Dict | spaces.Tuple):
        inner = {key: unpad_action(action[key], part, shared[key]) for key, part in parts(agent_space)}
        return inner if isinstance(agent_space, spaces.Dict) else tuple(inner.values())
    if isinstance(agent_space, spaces.Discrete):
        # The modulo is for a mask that allows nothing, in which case the policy draws from all choices.
        return (action - shared.start) % agent_space.n + agent_space.start
    if not isinstance(shared, ScaledBox):
        return action
    center, radius, _ = bounds_of(agent_space)
    values = center + radius * action[: size(agent_space)].reshape(agent_space.shape)
    if agent_space.dtype.kind != "f":
        values = values.round()
    return np.asarray(values.astype(agent_space.dtype).clip(agent_space.low, agent_space.high))
