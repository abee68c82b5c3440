"""From an observation's arrays to an encoder's input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Field(nn.Module):
    """One array, as `[batch, width]`: one-hot or scaled, and then normalised."""

    mean: Tensor
    deviation: Tensor
    steps: Tensor

    def __init__(self, field: dict[str, Any], scales: Tensor, clip: float) -> None:
        super().__init__()
        self.leaf, self.width, self.factor = field["leaf"], field["width"], field["factor"]
        self.choices, self.clip = field["choices"], clip
        self.layout = (self.width // (field["positions"] * field["depth"]), field["positions"], field["depth"])
        own = scales[slice(*field["channels"])]
        self.register_buffer("mean", own[:, 0].reshape(-1, 1, field["depth"]).clone())
        self.register_buffer("deviation", own[:, 1].reshape(-1, 1, field["depth"]).clone())
        self.register_buffer("steps", torch.arange(max(self.choices or [0])))
        self.is_normalised = len(own) > 0

    def forward(self, leaves: Sequence[Tensor]) -> Tensor:
        if self.choices:
            chosen = leaves[self.leaf].reshape(-1, len(self.choices)).long()
            blocks = [chosen[:, at : at + 1] == self.steps[:size] for at, size in enumerate(self.choices)]
            return torch.cat([block.float() for block in blocks], 1)
        values: Tensor = leaves[self.leaf].float().reshape(-1, *self.layout) * self.factor
        if self.is_normalised:
            values = ((values - self.mean) / self.deviation).clamp(-self.clip, self.clip)
        return values.reshape(-1, self.width)


class Stream(nn.Module):
    def __init__(self, stream: dict[str, Any], scales: Tensor, clip: float) -> None:
        super().__init__()
        self.fields = nn.ModuleList(Field(field, scales, clip) for field in stream["fields"])
        self.shape, self.is_image = stream["shape"], stream["form"] in ("nature", "resnet")

    def forward(self, leaves: Sequence[Tensor]) -> Tensor:
        values = torch.cat([field(leaves) for field in self.fields], 1).reshape(-1, *self.shape)
        if not self.is_image:
            return values
        frames, height, width, channels = self.shape
        return values.permute(0, 1, 4, 2, 3).reshape(-1, frames * channels, height, width)
