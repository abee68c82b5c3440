"""PPO with an intrinsic reward and an auxiliary loss: random network distillation (Burda et al., 2018).

A predictor learns to imitate a fixed random network. Its error is large on observations that are new, and that error is
added to the reward.
"""

from typing import Any

import numpy as np
import rljob
import torch
from ppo import PPO, Moments, mlp
from torch import Tensor


class CuriousPPO(PPO):
    def __init__(self, observation_space: Any, action_space: Any, curiosity: float = 0.1, **kwargs: Any) -> None:
        super().__init__(observation_space, action_space, **kwargs)
        inputs = int(np.prod(observation_space.shape))
        self.fixed, self.predictor = mlp(inputs, 64).requires_grad_(False), mlp(inputs, 64)
        self.optimizer.add_param_group({"params": self.predictor.parameters()})
        self.curiosity, self.novelty_moments = curiosity, Moments((), 1e-8, 1.0)
        self.costs["predictor_loss"] = 1.0

    def novelty(self, observation: Tensor) -> Tensor:
        inputs = self.prepare(observation)
        error: Tensor = self.predictor(inputs) - self.fixed(inputs)
        return error.square().mean(1)

    def losses(self, steps: dict[str, Tensor]) -> dict[str, Tensor]:
        return super().losses(steps) | {"predictor_loss": self.novelty(steps["observation"]).mean()}

    def update(self, batch: rljob.Batch, ranks: rljob.Ranks) -> dict[str, Any]:
        with torch.no_grad():
            novelty = self.novelty(batch.next_observation.flatten(0, 1)).view_as(batch.reward)
            self.novelty_moments.add(novelty[batch.mask], ranks)
            bonus = self.curiosity * novelty / self.novelty_moments.deviation
        batch.reward += bonus
        return super().update(batch, ranks) | {"charts/intrinsic_reward": bonus[batch.mask].mean()}
