"""Saves the encoders of `own_encoder.rs` in a folder, with what PyTorch makes of them and why others are refused."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from rljob.encoder import EncoderError, save_encoder
from torch import Tensor, nn

VECTOR = spaces.Box(-np.inf, np.inf, (3,))
NESTED = spaces.Dict(
    action_mask=spaces.MultiBinary(2),
    image=spaces.Box(0, 255, (1, 3, 3), np.uint8),
    parts=spaces.Tuple([spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), spaces.Box(-9, 9, (2, 2), np.float64)]),
)


class Nested(nn.Module):
    """It has frozen, tied and unused parameters, a constant buffer, and makes a tensor of its own."""

    causal: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Conv2d(1, 2, 2).requires_grad_(False)
        self.embedding = nn.Embedding(4, 3)
        self.series = nn.GRU(2, 3, batch_first=True)
        self.first, self.second, self.unused = nn.Linear(18, 18), nn.Linear(18, 18), nn.Linear(1, 1)
        self.second.weight = self.first.weight
        self.register_buffer("causal", torch.tensor([0.0, -torch.inf]))

    def forward(self, observation: dict[str, Any]) -> Tensor:
        mode, choices, series = observation["parts"]
        observation["image"] /= 255
        series *= 0.5
        parts = [self.image(observation["image"]).flatten(1), self.embedding(mode), self.series(series)[0][:, -1]]
        joined = torch.cat([*parts, choices + self.causal.exp(), observation["action_mask"]], 1)
        return torch.tanh(self.second(self.first(joined).tanh()))


class Call(nn.Module):
    seen: Tensor

    def __init__(self, call: Callable[[Any, Tensor], Any]) -> None:
        super().__init__()
        self.call = call
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x: Tensor) -> Any:
        return self.call(self, x)


def count_rows(module: Call, x: Tensor) -> Tensor:
    if module.training:
        module.seen = module.seen + x.shape[0]
    return x


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        return x.clone()


def refusal(module: Any, space: Any, path: Path) -> str:
    try:
        save_encoder(module, space, path)
    except EncoderError as error:
        assert not path.exists()
        return str(error)
    return "it was saved"


def main(folder: Path) -> None:
    torch.manual_seed(1)
    torch.set_num_threads(1)
    nested = Nested()
    save_encoder(nested, NESTED, folder / "nested.pt")
    for name in ["batch_norm", "other_batch_norm"]:
        module = nn.Sequential(nn.BatchNorm1d(3, momentum=0.25), nn.Linear(3, 16), nn.Tanh(), Call(count_rows))
        save_encoder(module, VECTOR, folder / f"{name}.pt")
        assert module.training and all(buffer.sum() in (0, 3) for buffer in module.buffers()), "the module was changed"
    save_encoder(nn.Sequential(nn.LazyLinear(32), nn.Dropout(0.5)), VECTOR, folder / "dropout.pt")
    save_encoder(nn.Identity(), VECTOR, folder / "identity.pt")

    # The meta device stands in for a GPU: neither mixes with tensors on the CPU.
    save_encoder(Call(lambda _, x: x + torch.ones(3, device=x.device)), VECTOR, folder / "device.pt")
    loaded = torch.jit.load(folder / "device.pt")  # type: ignore[no-untyped-call]
    assert loaded.infer([torch.zeros((), device="meta"), torch.zeros(2, 3, device="meta")])[0].is_meta

    parts = (torch.tensor([3]), torch.tensor([[1, 2]]), torch.tensor([[[1.0, -2.0], [0.5, 4.0]]]))
    image = 30 * torch.arange(9.0).view(1, 1, 3, 3)
    features = nested({"action_mask": torch.tensor([[0.0, 1.0]]), "image": image, "parts": parts})[0].tolist()

    save_encoder(nn.Linear(3, 5), VECTOR, folder / "linear.pt")

    refused = {
        "class": (nn.Identity, VECTOR),
        "scripted": (torch.jit.script(nn.Linear(3, 2)), VECTOR),
        "text": (nn.Identity(), spaces.Dict(name=spaces.Text(5))),
        "narrow": (nn.Linear(2, 2), VECTOR),
        "tuple": (nn.LSTM(3, 2), VECTOR),
        "unflattened": (nn.Unflatten(1, (3, 1)), VECTOR),
        "branch": (Call(lambda _, x: x if x.sum() > 0 else -x), VECTOR),
        "length": (Call(lambda _, x: x.view(len(x), 3)), VECTOR),
        "divisor": (Call(lambda _, x: x / len(x)), VECTOR),
        "noisy": (Call(lambda _, x: x + torch.randn_like(x)), VECTOR),
        "restless": (Call(lambda module, x: x + module.seen.add_(1)), VECTOR),
        "unrecorded": (nn.Sequential(nn.Linear(3, 3), Call(torch.no_grad()(lambda _, x: 2 * x))), VECTOR),
        "function": (Call(lambda _, x: Copy.apply(x)), VECTOR),  # type: ignore[no-untyped-call]
    }
    refusals = {name: refusal(module, space, folder / "refused.pt") for name, (module, space) in refused.items()}
    (folder / "facts.json").write_text(json.dumps({"features": features, "refusals": refusals}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
