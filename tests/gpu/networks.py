"""The networks of the speed checks, in plain PyTorch. Each maps observations to the logits and then the value."""

import torch
from torch import Tensor, nn

ACTIONS = 6
UNROLL = 32
FEATURES = 8


class Residual(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        convolutions = [nn.Conv2d(depth, depth, 3, padding=1) for _ in range(2)]
        self.branch = nn.Sequential(nn.ReLU(), convolutions[0], nn.ReLU(), convolutions[1])

    def forward(self, images: Tensor) -> Tensor:
        change: Tensor = self.branch(images)
        return images + change


class Scaled(nn.Module):
    def forward(self, frames: Tensor) -> Tensor:
        return frames.float() / 255


def dense(*last: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), *last)


class Separate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.policy, self.value = dense(nn.Linear(64, ACTIONS)), dense(nn.Linear(64, 1))

    def forward(self, observations: Tensor) -> Tensor:
        return torch.cat([self.policy(observations), self.value(observations)], 1)


class Recurrent(nn.Module):
    """It steps through time, because an episode may end within an unroll. A large first value marks such an end."""

    def __init__(self) -> None:
        super().__init__()
        self.torso, self.cell, self.head = dense(), nn.LSTMCell(64, 256), nn.Linear(256, ACTIONS + 1)

    def forward(self, observations: Tensor) -> Tensor:
        steps, keeps = self.torso(observations).view(UNROLL, -1, 64), (observations[:, :1] < 3).view(UNROLL, -1, 1)
        output = memory = steps.new_zeros((steps.shape[1], 256))
        outputs = []
        for step, keep in zip(steps.unbind(), keeps.unbind(), strict=True):
            output, memory = self.cell(step, (output * keep, memory * keep))
            outputs.append(output)
        result: Tensor = self.head(torch.cat(outputs))
        return result


def network(workload: str) -> nn.Module:
    if workload in ("ppo", "lstm"):
        return Separate() if workload == "ppo" else Recurrent()
    layers: list[nn.Module] = [Scaled()]
    if workload == "natureCnn":
        for filters in [(4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)]:
            layers += [nn.Conv2d(*filters), nn.ReLU()]
        features, width = 64 * 7 * 7, 512
    else:
        for inputs, depth in [(4, 16), (16, 32), (32, 32)]:
            layers += [nn.Conv2d(inputs, depth, 3, padding=1), nn.MaxPool2d(3, 2, 1), Residual(depth), Residual(depth)]
        layers.append(nn.ReLU())
        features, width = 32 * 11 * 11, 256
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, width), nn.ReLU(), nn.Linear(width, ACTIONS + 1))
