"""PPO, with the mathematics of rljob's built-in one. Change anything here.

rljob calls `act` for batches of environments, and `update` on each rank with that rank's share of a batch.
"""

from typing import Any

import numpy as np
import rljob
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal


def layer(module: nn.Linear | nn.Conv2d, gain: float = 2**0.5) -> nn.Module:
    nn.init.orthogonal_(module.weight, gain)
    nn.init.zeros_(module.get_parameter("bias"))
    return module


def mlp(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), layer(nn.Linear(inputs, width)), nn.Tanh(), layer(nn.Linear(width, width)), nn.Tanh()
    )


def nature_cnn(shape: tuple[int, ...], width: int) -> nn.Module:
    cnn = nn.Sequential()
    for inputs, outputs, kernel, stride in [(shape[0], 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)]:
        cnn.extend([layer(nn.Conv2d(inputs, outputs, kernel, stride)), nn.ReLU(inplace=True)])
    features = cnn(torch.zeros(1, *shape)).numel()
    cnn.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return nn.Sequential(cnn, nn.Flatten(), layer(nn.Linear(features, width)), nn.ReLU())


class Moments(nn.Module):
    """The running mean and variance of all ranks' values. Buffers are saved, and reach the copies that act."""

    def __init__(self, shape: tuple[int, ...], epsilon: float, first_deviation: float) -> None:
        super().__init__()
        self.epsilon, self.count = epsilon, nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.mean, self.variance = (nn.Buffer(torch.zeros(shape, dtype=torch.float64)) for _ in range(2))
        self.center, self.deviation = nn.Buffer(torch.zeros(shape)), nn.Buffer(torch.full(shape, first_deviation))

    def add(self, values: Tensor, ranks: rljob.Ranks) -> None:
        values = values.double()
        count, total, squares = ranks.sum(torch.stack([torch.ones_like(values), values, values**2]).sum(1))
        mean, share = total / count, count / (self.count + count)
        variance, shift = (squares / count - mean**2).clamp(min=0), mean - self.mean
        self.variance.add_(share * (variance - self.variance + (1 - share) * shift**2))
        self.mean.add_(share * shift)
        self.count.add_(count.max())
        self.center.copy_(self.mean)
        self.deviation.copy_((self.variance + self.epsilon + (1e-6 * self.mean) ** 2).sqrt().clamp(min=1e-30))

    def normalize(self, values: Tensor) -> Tensor:
        return (values - self.center) / self.deviation

    def denormalize(self, values: Tensor) -> Tensor:
        return self.center.addcmul(values, self.deviation)


class PPO(rljob.Agent):
    def __init__(
        self, observation_space: Any, action_space: Any, learning_rate: float = 1e-3, discount: float = 0.995,
        gae_lambda: float = 0.95, clip: float = 0.2, epochs: int = 4, minibatches: int = 8, value_cost: float = 0.5,
        entropy_cost: float = 0.01, max_grad_norm: float = 0.5, width: int = 64, shared: bool = False,
        normalize: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        if not (isinstance(observation_space, spaces.Box) and isinstance(action_space, spaces.Discrete | spaces.Box)):
            raise ValueError("this PPO takes Box observations, and Discrete or Box actions; extend it for others")
        self.discount, self.gae_lambda, self.clip, self.max_grad_norm = discount, gae_lambda, clip, max_grad_norm
        self.epochs, self.minibatches, self.normalize = epochs, minibatches, normalize
        self.costs = {"policy_loss": 1.0, "value_loss": value_cost, "entropy": -entropy_cost}
        shape, self.action_space = observation_space.shape, action_space
        self.is_image = observation_space.dtype == np.uint8 and len(shape) == 3
        self.has_channels_last = self.is_image and shape[2] < shape[0]
        shape = (shape[2], *shape[:2]) if self.has_channels_last else shape
        # Observations read as 0 until there are statistics. The value head predicts normalized returns.
        self.observation_moments = Moments(() if self.is_image else shape, 0, float("inf"))
        self.return_moments = Moments((), 1e-4, 1.0)

        width = 512 if self.is_image else width
        self.actor = nature_cnn(shape, width) if self.is_image else mlp(int(np.prod(shape)), width)
        self.critic = None if shared or self.is_image else mlp(int(np.prod(shape)), width)
        if isinstance(action_space, spaces.Discrete):
            outputs = int(action_space.n)
        else:  # Samples from -1 to 1 span the bounds.
            outputs, bounded = int(np.prod(action_space.shape)), action_space.high / 2 - action_space.low / 2 < 1e6
            low, high = np.where(bounded, action_space.low, -1), np.where(bounded, action_space.high, 1)
            self.center, self.radius = torch.tensor((high + low) / 2).float(), torch.tensor((high - low) / 2).float()
            self.log_std = nn.Parameter(torch.full((outputs,), np.log(np.clip(3 / outputs, 0.3, 1))))
        self.policy, self.value = layer(nn.Linear(width, outputs), 0.01), layer(nn.Linear(width, 1), 1)
        self.optimizer = torch.optim.Adam(self.parameters(), learning_rate, eps=1e-5, fused=True)

    def prepare(self, observation: Tensor) -> Tensor:
        if self.is_image:
            observation = observation.movedim(3, 1) if self.has_channels_last else observation
            return observation.contiguous(memory_format=torch.channels_last).float().div_(255)
        return self.observation_moments.normalize(observation).clamp(-10, 10) if self.normalize else observation.float()

    def forward(self, observation: Tensor) -> tuple[Distribution, Tensor]:
        """Returns the policy, and the normalized value."""
        inputs = self.prepare(observation)
        features = self.actor(inputs)
        outputs, value = self.policy(features), self.value(self.critic(inputs) if self.critic else features)[:, 0]
        if isinstance(self.action_space, spaces.Discrete):
            return Categorical(logits=outputs), value
        return Independent(Normal(outputs, (5 * (self.log_std / 5).tanh()).exp()), 1), value

    def act(self, step: rljob.Step, state: None, greedy: bool) -> tuple[Tensor, None, dict[str, Tensor]]:
        policy, value = self(step.observation)
        sample = policy.mode if greedy else policy.sample()
        if isinstance(self.action_space, spaces.Discrete):
            action = sample + int(self.action_space.start)
        else:
            action = self.center + self.radius * sample.reshape(-1, *self.action_space.shape)
        value = self.return_moments.denormalize(value)
        return action, None, {"sample": sample, "log_prob": policy.log_prob(sample), "value": value}

    @torch.no_grad()
    def advantages(self, batch: rljob.Batch) -> Tensor:
        """Returns the generalized advantage estimate of each step."""
        values = batch.extras["value"]
        continues = batch.mask.roll(-1, 0) & ~(batch.terminated | batch.truncated)
        continues[-1] = False
        # Where the next step is not of the same episode, the network gives the value of the next observation.
        next_values, cut = values.roll(-1, 0) * continues, batch.mask & ~continues & ~batch.terminated
        next_values[cut] = self.return_moments.denormalize(self(batch.next_observation[cut])[1])
        advantages: Tensor = (batch.reward + self.discount * next_values - values) * batch.mask
        rows, decays = advantages.unbind(), (self.discount * self.gae_lambda * continues).unbind()
        for time in reversed(range(len(rows) - 1)):
            rows[time].addcmul_(decays[time], rows[time + 1])
        return advantages

    def losses(self, steps: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns each term of the loss as a mean over `steps`. `self.costs` has their weights."""
        policy, value = self(steps["observation"])
        ratio = (policy.log_prob(steps["sample"]) - steps["log_prob"]).exp()
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        return {
            "policy_loss": -torch.min(ratio * steps["advantage"], clipped * steps["advantage"]).mean(),
            "value_loss": 0.5 * (value - steps["target"]).square().mean(),
            "entropy": policy.entropy().mean(),
        }

    def update(self, batch: rljob.Batch, ranks: rljob.Ranks) -> dict[str, Any]:
        advantages = self.advantages(batch)
        returns, present = advantages + batch.extras["value"], advantages[batch.mask].double()
        center, square = ranks.mean(torch.stack([present.mean(), present.square().mean()]))
        advantages = (advantages - center.float()) / ((square - center**2).clamp(min=0).sqrt().float() + 1e-8)
        targets = self.return_moments.normalize(returns)
        columns = {"observation": batch.observation, "advantage": advantages, "target": targets}
        columns = {name: column.flatten(0, 1) for name, column in (columns | batch.extras).items()}

        for _ in range(self.epochs):
            for rows in ranks.minibatches(self.minibatches):
                terms = self.losses({name: column.index_select(0, rows) for name, column in columns.items()})
                loss = torch.stack([self.costs[name] * term for name, term in terms.items()]).sum()
                grad_norm = ranks.step(self.optimizer, loss, max_grad_norm=self.max_grad_norm)
        if self.normalize and grad_norm is not None:
            self.update_moments(batch, returns, ranks)
        return {f"losses/{name}": term for name, term in terms.items()} | {"losses/grad_norm": grad_norm}

    @torch.no_grad()
    def update_moments(self, batch: rljob.Batch, returns: Tensor, ranks: rljob.Ranks) -> None:
        moments = self.return_moments
        center, deviation = moments.center.clone(), moments.deviation.clone()
        has_seen_observations = self.is_image or bool(moments.count)
        moments.add(returns[batch.mask], ranks)
        if not self.is_image:
            self.observation_moments.add(batch.observation[batch.mask], ranks)
        if has_seen_observations:  # The value head keeps its predictions in the new units (PopArt).
            self.value.get_parameter("weight").mul_(deviation / moments.deviation)
            self.value.get_parameter("bias").mul_(deviation / moments.deviation).add_(moments.normalize(center))
