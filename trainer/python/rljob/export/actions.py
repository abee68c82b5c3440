"""From a network's outputs to the arrays of an action, within the environment's bounds."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .tower import Arrays


def dtype_of(array: dict[str, Any]) -> str:
    """PyTorch has few operations on the wider unsigned types, so those travel as int64."""
    return "int64" if array["dtype"] in ("uint16", "uint32", "uint64") else str(array["dtype"])


class Actions(nn.Module):
    bounds: Tensor
    deviations: Tensor

    def __init__(self, structure: dict[str, Any], arrays: Arrays) -> None:
        super().__init__()
        self.heads, self.arrays, self.sample = structure["heads"], structure["actions"], structure["sample"]
        self.register_buffer("bounds", arrays["action.bounds"].T.clone())
        bound = structure["logStdBound"]
        self.register_buffer("deviations", (bound * (arrays.get("log_std", torch.zeros(0)) / bound).tanh()).exp())

    def choose(self, head: dict[str, Any], outputs: Tensor) -> Tensor:
        if head["kind"] == "gaussian":
            return (
                outputs + torch.randn_like(outputs) * self.deviations[slice(*head["logStds"])]
                if self.sample
                else outputs
            )
        if head["kind"] == "bernoulli":
            return (outputs.sigmoid() > torch.rand_like(outputs) if self.sample else outputs > 0).float()
        if self.sample:
            # The largest logit after Gumbel noise is a draw from the softmax.
            outputs = outputs - (-torch.rand_like(outputs).clamp(1e-20, 1 - 1e-7).log()).log()
        return outputs.argmax(1, keepdim=True).float()

    def forward(self, outputs: Tensor) -> list[Tensor]:
        chosen = torch.cat([self.choose(head, outputs[:, slice(*head["outputs"])]) for head in self.heads], 1)
        actions, end = [], 0
        for array in self.arrays:
            start, end = end, end + math.prod(array["shape"])
            low, high, centre, radius = (self.bounds[row, start:end] for row in range(4))
            values, dtype = centre + radius * chosen[:, start:end], getattr(torch, dtype_of(array))
            if not dtype.is_floating_point:
                # Halves go away from zero, as in the trainer.
                values = values.sign() * (values.abs() + 0.5).floor()
            actions.append(values.maximum(low).minimum(high).reshape(-1, *array["shape"]).to(dtype))
        return actions
