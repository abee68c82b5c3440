"""The input and the output of a reference: `Case` and `Outcome` of `case.rs`."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

# An observation is this many f32 values, followed by the bytes of any action mask.
FEATURES = 5
DISCRETE_ACTIONS = 4


class Episode:
    def __init__(self, fields: dict[str, Any], training: dict[str, Any]) -> None:
        packed = np.array(fields["observations"], np.uint8)
        self.observations = packed[:, : 4 * FEATURES].copy().view(np.float32).astype(np.float64)
        self.is_allowed = packed[:, 4 * FEATURES :] != 0
        self.actions, self.states = np.array(fields["actions"]), np.array(fields["states"])
        bound = training["rewardClip"]
        self.rewards = np.clip(fields["rewards"], -bound, bound) * training["rewardScale"]
        self.steps, self.is_terminated = len(self.rewards), fields["is_terminated"]


class Case:
    def __init__(self, fields: dict[str, Any]) -> None:
        settings = fields["settings"]
        [(self.name, self.algorithm)] = settings["algorithm"].items()
        self.model, self.training, self.discount = settings["model"], settings["training"], settings["loss"]["discount"]
        self.learning_rate = self.training["learningRate"]["start"]
        adam = self.training["optimizer"]["adam"]
        self.adam = {"betas": (adam["beta1"], adam["beta2"]), "eps": adam["epsilon"]}
        self.weights = {name: torch.tensor(values).view(shape) for name, (shape, values) in fields["weights"].items()}
        self.episodes = [Episode(episode, self.training) for episode in fields["episodes"]]
        self.batches = [[SimpleNamespace(**place) for place in batch] for batch in fields["batches"]]
        # [update, item, action or next action, value].
        self.noise = torch.tensor(fields["noise"])


def flatten(tensors: Iterable[tuple[str, Tensor]]) -> dict[str, list[float]]:
    return {name: tensor.detach().flatten().tolist() for name, tensor in tensors}


def outcome(
    metrics: dict[str, float],
    gradients: dict[str, list[float]],
    weights: dict[str, list[float]],
    errors: list[float] | None = None,
) -> dict[str, Any]:
    return {
        "metrics": {f"losses/{name}": [float(value)] for name, value in metrics.items()},
        "gradients": gradients,
        "weights": weights,
        "errors": {} if errors is None else {"errors": errors},
    }
