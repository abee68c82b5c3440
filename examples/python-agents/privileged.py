"""PPO with a critic that sees more than the policy does, as when a simulator knows what a robot cannot sense."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from ppo import PPO, mlp
from torch import Tensor, nn


def make_env() -> gymnasium.Env[Any, Any]:
    """CartPole, in which the policy senses the pole and the critic also knows where the cart is."""
    half = spaces.Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"),
        lambda state: {"sensed": state[2:], "privileged": state[:2]},
        spaces.Dict({"sensed": half, "privileged": half}),
    )


class FirstColumns(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs[:, : self.count]


def join(observation: dict[str, Tensor]) -> Tensor:
    return torch.cat([observation["sensed"], observation["privileged"]], -1)


class PrivilegedPPO(PPO):
    def __init__(self, observation_space: Any, action_space: Any, width: int = 64, **kwargs: Any) -> None:
        sensed, privileged = (observation_space[key].shape[0] for key in ("sensed", "privileged"))
        super().__init__(spaces.Box(-np.inf, np.inf, (sensed + privileged,)), action_space, width=width, **kwargs)
        self.actor = nn.Sequential(FirstColumns(sensed), mlp(sensed, width))
        self.optimizer = torch.optim.Adam(self.parameters(), self.optimizer.defaults["lr"], eps=1e-5, fused=True)

    def act(self, step: Any, state: None, greedy: bool) -> Any:
        step.observation = join(step.observation)
        return super().act(step, state, greedy)

    def update(self, batch: Any, ranks: Any) -> dict[str, Any]:
        batch.observation, batch.next_observation = join(batch.observation), join(batch.next_observation)
        return super().update(batch, ranks)
