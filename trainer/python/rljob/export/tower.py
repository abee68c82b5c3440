"""Everything between the encoders' inputs and the output layer. Arrays have the names that a checkpoint gives them."""

import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

Arrays = dict[str, Tensor]
NATURE_STRIDES = (4, 2, 1)
# A CRC-32, a version and a mark follow the archive in an encoder's file.
ENCODER_TRAILER = 8 + len(b"rljob-encoder")


def filled(layer: nn.Module, arrays: Arrays, name: str) -> nn.Module:
    layer.load_state_dict({key: arrays[f"{name}.{key}"] for key in layer.state_dict()})
    return layer


def linear(arrays: Arrays, name: str) -> nn.Module:
    outputs, inputs = arrays[f"{name}.weight"].shape
    return filled(nn.Linear(inputs, outputs), arrays, name)


def convolution(arrays: Arrays, name: str, stride: int = 1, padding: int = 1) -> nn.Module:
    outputs, inputs, kernel, _ = arrays[f"{name}.weight"].shape
    return filled(nn.Conv2d(inputs, outputs, kernel, stride, padding), arrays, name)


def numbered(arrays: Arrays, prefix: str) -> Iterator[str]:
    names = (f"{prefix}.{index}" for index in itertools.count())
    return itertools.takewhile(lambda name: any(key.startswith(f"{name}.") for key in arrays), names)


class ChannelsLast(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)


class Residual(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        branch: Tensor = super().forward(images)  # type: ignore[no-untyped-call]
        return images + branch


def nature(arrays: Arrays, name: str, activation: type[nn.Module]) -> nn.Module:
    layers = nn.Sequential()
    for layer, stride in zip(numbered(arrays, name), NATURE_STRIDES, strict=True):
        layers.extend([convolution(arrays, layer, stride, padding=0), activation()])
    return layers.append(ChannelsLast())


def resnet(arrays: Arrays, name: str, activation: type[nn.Module]) -> nn.Module:
    layers = nn.Sequential()
    for stage in numbered(arrays, name):
        layers.extend([convolution(arrays, f"{stage}.entry"), nn.MaxPool2d(3, 2, 1)])
        for block in numbered(arrays, stage):
            first, second = (convolution(arrays, layer) for layer in numbered(arrays, block))
            layers.append(Residual(activation(), first, activation(), second))
    return layers.extend([activation(), ChannelsLast()])


class Causal(nn.Module):
    def __init__(self, arrays: Arrays, name: str, activation: type[nn.Module], steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.levels = nn.ModuleList(nn.Sequential(linear(arrays, it), activation()) for it in numbered(arrays, name))

    def forward(self, series: Tensor) -> Tensor:
        newest, steps = [], self.steps
        for level in self.levels:
            if steps % 2:
                series = torch.cat([torch.zeros_like(series[:, :1]), series], 1)
            steps = (steps + 1) // 2
            series = level(torch.cat([series[:, 0::2], series[:, 1::2]], 2))
            newest.append(series[:, -1])
        return torch.cat(newest, 1)


class Own(nn.Module):
    """A user's encoder: its code in evaluation mode, with the checkpoint's parameters and buffers."""

    def __init__(self, arrays: Arrays, path: str, order: list[int]) -> None:
        super().__init__()
        saved = torch.jit.load(io.BytesIO(Path(path).read_bytes()[:-ENCODER_TRAILER]))  # type: ignore[no-untyped-call]
        _, _, names, tensors, (_, trained, frozen) = saved.unpack()
        self.code, self.order, self.count = saved.in_evaluation, order, len(tensors)
        start = 0
        for index, (name, tensor) in enumerate(zip(names, tensors, strict=True)):
            if index < trained:
                tensor = arrays[f"tower.encoder.{name}"]
            elif index >= trained + frozen and (size := tensor.numel()):
                tensor = arrays["encoder.buffers"][start : start + size].reshape(tensor.shape).to(tensor.dtype)
                start += size
            self.register_buffer(f"tensor_{index}", tensor.clone())

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        tensors = [getattr(self, f"tensor_{index}") for index in range(self.count)]
        features: Tensor = self.code(tensors + [inputs[leaf] for leaf in self.order])[0]
        return features


class Memory(nn.Module):
    """An LSTM, whose state is `h` and then `c`, or a GRU. It is written out, since ONNX has no single cell."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        named = {
            f"{side}.{it}": arrays[f"tower.memory.{it}_{side}"] for side in ("ih", "hh") for it in ("weight", "bias")
        }
        self.ih, self.hh = linear(named, "ih"), linear(named, "hh")
        gates, self.size = named["hh.weight"].shape
        self.is_lstm = gates == 4 * self.size

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        before = state[:, : self.size]
        if self.is_lstm:
            enter, forget, new, leave = (self.ih(features) + self.hh(before)).split(self.size, 1)
            cell = forget.sigmoid() * state[:, self.size :] + enter.sigmoid() * new.tanh()
            output = leave.sigmoid() * cell.tanh()
            return output, torch.cat([output, cell], 1)
        seen, held = self.ih(features).split(self.size, 1), self.hh(before).split(self.size, 1)
        reset, update = (seen[0] + held[0]).sigmoid(), (seen[1] + held[1]).sigmoid()
        new = (seen[2] + reset * held[2]).tanh()
        output = new + update * (before - new)
        return output, output


class Tower(nn.Module):
    """The encoders and the dense layers."""

    def __init__(self, structure: dict[str, Any], arrays: Arrays) -> None:
        super().__init__()
        activation = {"tanh": nn.Tanh, "relu": nn.ReLU}[structure["activation"]]
        self.own = Own(arrays, structure["encoderFile"], structure["ownOrder"]) if structure["encoderFile"] else None
        self.encoders = nn.ModuleList()
        for index, stream in enumerate(structure["streams"]):
            name = f"tower.encoder.{index}"
            if stream["form"] == "causal":
                self.encoders.append(Causal(arrays, name, activation, stream["shape"][0]))
            elif make := {"nature": nature, "resnet": resnet}.get(stream["form"]):
                self.encoders.append(make(arrays, name, activation))
            else:
                self.encoders.append(nn.Identity())
        self.hidden = nn.Sequential()
        for name in numbered(arrays, "tower.hidden"):
            self.hidden.extend([linear(arrays, name), activation()])

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        encoded = [encoder(values) for encoder, values in zip(self.encoders, inputs, strict=True)]
        features: Tensor = self.own(encoded) if self.own is not None else torch.cat(encoded, 1)
        for layer in self.hidden:
            features = layer(features)
        return features
