"""Sums each PettingZoo agent's rewards beneath the user's wrappers."""

from collections.abc import Hashable, Mapping
from typing import Any

from pettingzoo.utils.wrappers.base import BaseWrapper
from pettingzoo.utils.wrappers.base_parallel import BaseParallelWrapper

from .faults import BadDataError
from .results import as_number, unpack


def by_agent(result: Any, count: int, method: str) -> Any:
    """Checks that the result of a reset or step holds `count` dictionaries keyed by agent, and returns it."""
    for part in unpack(result, count, method):
        if not isinstance(part, Mapping):
            raise BadDataError(f"a {type(part).__name__} from {method}, where each value is a dictionary by agent")
    return result


class AgentReturnTracker:
    """The part that the trackers for both PettingZoo APIs share."""

    env: Any

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        result = self.env.reset(*args, **kwargs)
        self.running: dict[Hashable, float] = dict.fromkeys(self.env.agents, 0.0)
        return result

    def add(self, rewards: Mapping[Hashable, Any]) -> None:
        for agent, given in rewards.items():
            if (agent in self.running or agent in self.env.agents) and (reward := as_number(given)) is not None:
                self.running[agent] = self.running.get(agent, 0.0) + reward


class ParallelReturnTracker(AgentReturnTracker, BaseParallelWrapper[Any, Any, Any]):
    def step(self, actions: Any) -> Any:
        result = by_agent(self.env.step(actions), 5, "step")
        for agent in actions:
            self.running.setdefault(agent, 0.0)
        self.add(result[1])
        return result


class AecReturnTracker(AgentReturnTracker, BaseWrapper[Any, Any, Any]):
    def step(self, action: Any) -> None:
        self.env.step(action)
        # A step with no action only removes an agent that has ended.
        if action is not None:
            self.add(self.env.rewards)
