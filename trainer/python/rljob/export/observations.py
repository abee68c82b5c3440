"""Converts the environment's observations to the model's."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .signature import MASK


class ObservationEncoder(nn.Module):
    """Converts one array to a float32 matrix. Discrete values count from 0, and a mask has a value per choice."""

    def __init__(self, array: dict[str, Any], mask: dict[str, Any] | None) -> None:
        super().__init__()
        self.size = math.prod(array["shape"])
        self.is_mask = bool(mask) and array["path"] == MASK
        self.is_shifted = any(array.get("start", []))
        self.start = torch.tensor(array.get("start", [0]))
        self.index, self.forbidding = (torch.tensor(mask[name] if mask else [0]) for name in ("index", "forbidding"))

    def forward(self, values: Tensor) -> Tensor:
        values = values.reshape(-1, self.size)
        if self.is_mask:
            values = values.long().index_select(1, self.index) != self.forbidding
        elif self.is_shifted:
            values = values.long() - self.start
        return values.float()
