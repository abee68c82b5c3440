"""Converts the model's actions to the environment's."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from . import signature


class ActionDecoder(nn.Module):
    """Decodes one array in tensor operations, as `rljob/worker/actions.py` does in NumPy."""

    def __init__(self, array: dict[str, Any]) -> None:
        super().__init__()
        self.shape = array["shape"]
        self.dtype = getattr(torch, signature.dtype_of(array))
        self.radices = array.get("radices")
        self.start, self.scale = (
            torch.tensor(array.get(name) or [0], dtype=torch.float64) for name in ("start", "scale")
        )
        self.is_scaled, self.is_shifted = bool(array.get("scale")), bool(array.get("start"))
        # The model's bounds are float32, and may lie just outside these.
        self.low, self.high = (
            torch.tensor([limit if bound is None else bound for bound in array.get(name, [None])], dtype=torch.float64)
            for name, limit in (("low", -math.inf), ("high", math.inf))
        )
        self.needs_bounds = "low" in array and (array["dtype"] != "float32" or self.is_scaled)

    def forward(self, values: Tensor) -> Tensor:
        if self.radices:
            strides = torch.tensor([math.prod(self.radices[digit + 1 :]) for digit in range(len(self.radices))])
            values = (values.long() // strides) % torch.tensor(self.radices)
        if self.is_scaled:
            values = values.double() * self.scale
        if self.is_shifted:
            values = values.double() + self.start
        if self.is_scaled and not self.dtype.is_floating_point:
            values = values.round()
        if self.needs_bounds:
            values = values.double().maximum(self.low).minimum(self.high)
        return values.reshape(-1, *self.shape).to(self.dtype)
