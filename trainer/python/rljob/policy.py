"""Runs the policy that `rljob export` wrote, one observation at a time."""

import json
import os
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .adapter import Adapter
from .environment import make_env
from .worker import screens

VERSION = 4


class Policy:
    """The policy of one agent. It keeps the recurrent state, so call `reset` when an episode begins."""

    def __init__(self, module: Any, interface: dict[str, Any]) -> None:
        self.module, self.interface = module, interface
        spaces = interface.get("spaces")
        self.adapter = Adapter(spaces) if spaces else None
        # The number of raw Atari screens in one step, or None if the policy does not take raw screens.
        self.repeat = spaces["atari"]["repeat"] if spaces and "atari" in spaces else None
        self.reset()

    def reset(self) -> None:
        state_size = self.interface["stateSize"]
        self.state = [torch.zeros(1, state_size)] if state_size else []
        self.stack, self.action = screens.FrameStack(), None
        self.screens: list[Any] = []
        self.has_acted = False

    def act(
        self,
        observation: Any,
        info: Any = None,
        *,
        action_mask: Any = None,
        agent: Hashable | None = None,
        reward: float | None = None,
    ) -> Any:
        """Takes an observation as the environment returns it, and returns an action for the environment's `step`.

        A mask that is not in the observation comes in `info` or as `action_mask`. `agent` is needed where the spaces
        of a PettingZoo environment's agents differ. `reward` is the one that came with the observation, and only a
        policy that was trained with `previousReward`, or whose agent reads `previous_reward`, needs it.
        """
        if self.interface.get("readsReward") and self.has_acted:
            if reward is None:
                raise ValueError("this policy reads the previous reward; call act(observation, reward=reward)")
            # The column is 0 after each step of the policy, which may cover several raw Atari screens.
            self.state[0][0, -1] += float(reward)
        self.has_acted = True
        if self.repeat and screens.is_raw(observation):
            self.screens.append(np.array(observation))
            if self.action is not None and len(self.screens) < self.repeat:
                return self.action
            observation, self.screens = self.stack.push(*self.screens[-2:]), []
        if action_mask is not None:
            info = {"action_mask": action_mask}
        if self.adapter is None:
            return _nest(self.interface["action"], self.run(_leaves(self.interface["observation"], observation)))
        agent = self.adapter.identify(observation, agent)
        self.action = self.adapter.action(self.run(self.adapter.inputs(observation, info, agent)), agent)
        return self.action

    def run(self, arrays: Iterable[Any]) -> Iterator[Any]:
        inputs = []
        for given, array in zip(arrays, self.interface["inputs"], strict=False):
            values = np.array(given, array["dtype"])
            if values.size != np.prod(array["shape"]):
                raise ValueError(f"{array['name']} has the shape {list(values.shape)}, and must have {array['shape']}")
            inputs.append(torch.from_numpy(values).reshape(1, *array["shape"]))
        with torch.no_grad():
            results = self.module(*inputs, *self.state)
        outputs = list(results) if isinstance(results, tuple) else [results]
        if self.state:
            self.state = [outputs.pop()]
        return (output.numpy()[0] for output in outputs)

    def make_env(self, files: str | os.PathLike[str] | None = None, **kwargs: Any) -> Any:
        """Makes the job's environment, with its wrappers and preprocessing. That runs the code that the job names.

        `files` is the folder with the job's modules and data, if they have moved. `kwargs` override the job's kwargs.
        """
        # policy.json stores the `EnvConfig` under "recipe".
        if not self.interface.get("recipe"):
            raise ValueError(f"this export does not say how to make {self.interface['environment']}; export it again")
        return make_env(self.interface["recipe"], self.interface["envSteps"], files, kwargs)


def load_policy(folder: str | os.PathLike[str], **kwargs: Any) -> Policy:
    """Loads the folder that `rljob export` wrote.

    If an agent in Python was exported as code, this runs that code, and `kwargs` override the agent's.
    """
    interface = json.loads(Path(folder, "policy.json").read_bytes())
    if interface["version"] > VERSION:
        raise ValueError(f"{folder} has version {interface['version']}, and this rljob reads {VERSION}; upgrade it")
    if "agent" in interface:
        from .host import exporting

        return Policy(exporting.load(Path(folder).absolute(), interface, kwargs), interface)
    if kwargs:
        raise ValueError(f"{folder} holds a graph, which takes no arguments; leave out {', '.join(kwargs)}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit", DeprecationWarning)
        return Policy(torch.jit.load(Path(folder, "policy.pt")), interface)  # type: ignore[no-untyped-call]


def _leaves(names: Any, value: Any) -> Iterator[Any]:
    if isinstance(names, str):
        yield value
        return
    for key, child in names.items() if isinstance(names, Mapping) else enumerate(names):
        try:
            part = value[key]
        except (LookupError, TypeError):
            raise ValueError(f"the observation has no {key!r}; it must be nested as {names}") from None
        yield from _leaves(child, part)


def _nest(names: Any, values: Iterator[Any]) -> Any:
    if isinstance(names, dict):
        return {key: _nest(child, values) for key, child in names.items()}
    return next(values) if isinstance(names, str) else tuple(_nest(child, values) for child in names)
