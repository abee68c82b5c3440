"""Loads the graphs that the trainer has traced. No network is defined here."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# A CRC-32, a version and a magic string follow the archive in an encoder file.
ENCODER_TRAILER_BYTES = 8 + len(b"rljob-encoder")


def load(source: Path | io.BytesIO) -> Any:
    return torch.jit.load(source)  # type: ignore[no-untyped-call]


class UserEncoder(nn.Module):
    """Calls the code of a user's encoder in evaluation mode, with the checkpoint's parameters and buffers."""

    def __init__(self, encoder_file: Path, input_widths: list[int], traced: Path) -> None:
        super().__init__()
        self.code = load(io.BytesIO(encoder_file.read_bytes()[:-ENCODER_TRAILER_BYTES])).in_evaluation
        self.inputs = load(traced / "encoder_inputs.pt")
        self.input_widths = input_widths
        tensors = load(traced / "encoder_tensors.pt").state_dict()
        self.names = [f"tensor_{index}" for index in range(len(tensors))]
        for name in self.names:
            self.register_buffer(name, tensors[name].clone())

    def forward(self, leaves: Sequence[Tensor]) -> Tensor:
        inputs = self.inputs(*leaves).split(self.input_widths, 1)
        features: Tensor = self.code([*(getattr(self, name) for name in self.names), *inputs])[0]
        return features


class TracedPolicy(nn.Module):
    """Maps the model's observation and any state to the actions and any next state, side by side in one matrix."""

    def __init__(self, structure: dict[str, Any], traced: Path) -> None:
        super().__init__()
        self.graph = load(traced / "graph.pt")
        path = structure["encoderFile"]
        self.encoder = UserEncoder(Path(path), structure["encoderInputWidths"], traced) if path else None

    def forward(self, leaves: Sequence[Tensor], state: Sequence[Tensor]) -> Tensor:
        features = [] if self.encoder is None else [self.encoder(leaves)]
        outputs: Tensor = self.graph(*leaves, *features, *state)
        return outputs
