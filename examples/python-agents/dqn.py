"""Double DQN with a dueling head. Change anything here.

The manifest needs `replay: {}`. rljob then stores the steps, and gives `update` single steps that it draws from replay.
"""

import copy
from typing import Any

import numpy as np
import rljob
import torch
from gymnasium import spaces
from torch import Tensor, nn


class QNetwork(nn.Module):
    def __init__(self, observation_space: spaces.Box, actions: int, width: int) -> None:
        super().__init__()
        shape = observation_space.shape
        self.is_image = observation_space.dtype == np.uint8 and len(shape) == 3
        self.has_channels_last = self.is_image and shape[2] < shape[0]
        shape = (shape[2], *shape[:2]) if self.has_channels_last else shape
        self.torso = nn.Sequential()
        if self.is_image:
            for inputs, outputs, kernel, stride in [(shape[0], 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)]:
                self.torso.extend([nn.Conv2d(inputs, outputs, kernel, stride), nn.ReLU()])
            self.torso.append(nn.Flatten())
        else:
            self.torso.extend([nn.Flatten(), nn.Linear(int(np.prod(shape)), width), nn.ReLU()])
        features = self.torso(torch.zeros(1, *shape)).numel()
        self.torso.extend([nn.Linear(features, width), nn.ReLU()])
        self.head = nn.Linear(width, 1 + actions)

    def forward(self, observation: Tensor) -> Tensor:
        observation = observation.movedim(3, 1) if self.has_channels_last else observation
        outputs: Tensor = self.head(self.torso(observation / 255 if self.is_image else observation.float()))
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(1, keepdim=True)


class DQN(rljob.Agent):
    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        learning_rate: float = 5e-4,
        discount: float = 0.99,
        target_update_period: int = 100,
        final_epsilon: float = 0.05,
        epsilon_steps: int = 20_000,
        max_grad_norm: float = 10.0,
        width: int = 256,
    ) -> None:
        super().__init__()
        if not (isinstance(observation_space, spaces.Box) and isinstance(action_space, spaces.Discrete)):
            raise ValueError("this DQN takes Box observations and Discrete actions; extend it for others")
        self.discount, self.target_update_period, self.max_grad_norm = discount, target_update_period, max_grad_norm
        self.final_epsilon, self.epsilon_steps = final_epsilon, epsilon_steps
        self.actions, self.first_action = int(action_space.n), int(action_space.start)
        self.online = QNetwork(observation_space, self.actions, width)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.optimizer = torch.optim.Adam(self.online.parameters(), learning_rate, eps=1e-5, fused=True)
        # An attribute that `update` changes is saved, and reaches the copies that act.
        self.epsilon = 1.0

    def act(self, step: rljob.Step, state: None, greedy: bool) -> tuple[Tensor, None, dict[str, Tensor]]:
        action = self.online(step.observation).argmax(1)
        if not greedy:
            explores = torch.rand_like(action, dtype=torch.float32) < self.epsilon
            action = torch.where(explores, torch.randint_like(action, self.actions), action)
        return action + self.first_action, None, {}

    def update(self, batch: rljob.Batch, ranks: rljob.Ranks) -> dict[str, Any]:
        # The batch is [1, B, ...], since its items are single steps.
        observation, next_observation = batch.observation[0], batch.next_observation[0]
        with torch.no_grad():
            best = self.online(next_observation).argmax(1, keepdim=True)
            next_value = self.target(next_observation).gather(1, best)[:, 0]
            target = batch.reward[0] + self.discount * next_value * ~batch.terminated[0]
        value = self.online(observation).gather(1, batch.action[0, :, None] - self.first_action)[:, 0]
        # The weights undo the bias of replay.priorityExponent, and are 1 without it.
        loss = (batch.weight[0] * nn.functional.smooth_l1_loss(value, target, reduction="none")).mean()
        grad_norm = ranks.step(self.optimizer, loss, max_grad_norm=self.max_grad_norm)
        batch.set_priorities((value - target)[None])

        if (batch.updates + 1) % self.target_update_period == 0:
            self.target.load_state_dict(self.online.state_dict())
        self.epsilon = max(self.final_epsilon, 1 - batch.env_steps / max(self.epsilon_steps, 1))
        return {
            "losses/td_loss": loss,
            "losses/q_values": value.mean(),
            "losses/grad_norm": grad_norm,
            "charts/epsilon": self.epsilon,
        }
