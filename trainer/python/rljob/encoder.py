"""Saves a PyTorch module as the file that `model.encoderFile` names.

The module is traced to TorchScript twice, in training and in evaluation mode. Each trace is a function of one list
(trained parameters, frozen parameters, buffers, and then the observation's leaves), so the trainer decides where the
values are stored. A trace returns the features and then the buffers. The agent crate reads the file.
"""

import copy
import io
import math
import os
import struct
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# The archive is followed by its CRC-32, the format's version and these magic bytes.
MAGIC = b"rljob-encoder"
FORMAT = 1

Leaves = dict[str, spaces.Space[Any]]


class EncoderError(ValueError):
    """The module cannot serve as an encoder of these observations."""


def save_encoder(module: nn.Module, observation_space: spaces.Space[Any], path: str | os.PathLike[str]) -> None:
    """Checks `module` on samples of `observation_space` and saves it, with its present weights, at `path`.

    Its `forward` takes a batch of observations, nested in dicts and tuples as the space is, and returns float32
    features of shape `[batch, features]`. Box and MultiBinary values arrive as float32, unscaled. Discrete and
    MultiDiscrete ones arrive as int64, counted from 0. Parameters with `requires_grad=False` are not trained.
    `module` itself is left as it is.

    Raises:
        EncoderError: with the cause, and without writing anything.
    """
    if not isinstance(module, nn.Module):
        raise EncoderError(f"the encoder must be an instance of torch.nn.Module, not {module!r}")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise EncoderError("the encoder holds a ScriptModule; pass the module that it was made from")
    try:
        module = copy.deepcopy(module).cpu().float()
    except (RuntimeError, TypeError) as error:
        raise EncoderError(f"the encoder cannot be copied: {error}") from error
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings():
        # `_Probe` and `_compare` raise errors for the cases in which a TracerWarning matters.
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        warnings.filterwarnings("ignore", ".*torch.jit", DeprecationWarning)
        archive = _archive(module, observation_space)
    Path(path).write_bytes(archive + struct.pack("<II", zlib.crc32(archive), FORMAT) + MAGIC)


def _archive(module: nn.Module, space: spaces.Space[Any]) -> bytes:
    leaves = _leaves(space)
    # This first pass also gives lazy layers their parameters.
    features = _probe(module.eval(), space, _sample(leaves, 2))
    for name, tensor in _state(module).items():
        if tensor.is_complex() or tensor.is_sparse or (not tensor.is_floating_point() and _exceeds_f64(tensor)):
            raise EncoderError(f"{name} is complex, sparse or above 2^53; keep it in a dense tensor of real numbers")
    if _probe(copy.deepcopy(module).train(), space, _sample(leaves, 3)) != features:
        raise EncoderError("the number of features changes with the mode or the size of the batch")
    _check_deterministic(module, space, _sample(leaves, 3))

    passes = [_trace(module.train(training), space, leaves) for training in (True, False)]
    archive = io.BytesIO()
    torch.jit.save(torch.jit.script(_Saved(module, passes, leaves, features)), archive)
    loaded = torch.jit.load(io.BytesIO(archive.getvalue()))  # type: ignore[no-untyped-call]
    for traced, training, rows in [(loaded.learn, True, 2), (loaded.learn, True, 11), (loaded.infer, False, 1)]:
        _compare(traced, module.train(training), space, _sample(leaves, rows))
    return archive.getvalue()


def _exceeds_f64(tensor: Tensor) -> bool:
    return bool((tensor.double().abs() > 2**53).any())


def _children(space: spaces.Space[Any]) -> list[tuple[Any, spaces.Space[Any]]] | None:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def _leaves(space: spaces.Space[Any], path: str = "") -> Leaves:
    """Returns the leaves depth first, each under its keys and indices joined by dots."""
    children = _children(space)
    if children is None:
        _describe(space)
        return {path: space}
    found = [leaf for key, child in children for leaf in _leaves(child, f"{path}.{key}" if path else str(key)).items()]
    if not found or len(dict(found)) < len(found):
        raise EncoderError(f"{space} is empty, or has keys that read the same when they are joined by dots")
    return dict(found)


def _describe(leaf: spaces.Space[Any]) -> str:
    """Returns the space as the trainer prints it, and raises `EncoderError` if the space is not supported."""
    if isinstance(leaf, spaces.Box):
        return f"Box({[int(side) for side in leaf.shape]}, {leaf.dtype})"
    if isinstance(leaf, spaces.Discrete):
        return f"Discrete({leaf.n})"
    if isinstance(leaf, spaces.MultiDiscrete):
        return f"MultiDiscrete({leaf.nvec.ravel().tolist()})"
    if isinstance(leaf, spaces.MultiBinary):
        return f"MultiBinary({math.prod(leaf.shape)})"
    raise EncoderError(f"{leaf!r} is not a Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple of Gymnasium")


def _sample(leaves: Leaves, rows: int) -> list[Tensor]:
    """Returns random observations as the trainer passes them: float32, with a flat row for each observation."""
    rng, samples = np.random.default_rng(rows), []
    for leaf in leaves.values():
        shape = (rows, *(leaf.shape or ()))
        if isinstance(leaf, spaces.Box):
            # Bounds are often the largest float, which would overflow any network.
            center = np.clip(0.0, leaf.low.astype(float), leaf.high.astype(float))
            values = rng.uniform(np.maximum(leaf.low, center - 255), np.minimum(leaf.high, center + 255), shape)
            values = values if np.issubdtype(leaf.low.dtype, np.floating) else values.round()
        elif isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            values = rng.integers(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec, size=shape).astype(float)
        else:
            values = rng.uniform(size=shape).round()
        samples.append(torch.tensor(values.reshape(rows, -1), dtype=torch.float32))
    return samples


def _nest(space: spaces.Space[Any], rows: Iterator[Tensor]) -> Any:
    children = _children(space)
    if children is None:
        values = next(rows).reshape(-1, *(space.shape or ()))
        # Both branches copy, since the module may change its input in place.
        return values.long() if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else values.clone()
    nested = {key: _nest(child, rows) for key, child in children}
    return nested if isinstance(space, spaces.Dict) else tuple(nested.values())


def _state(module: nn.Module) -> dict[str, Tensor]:
    """Returns the trained parameters, the frozen parameters, and then the buffers."""
    return dict(
        [*sorted(module.named_parameters(), key=lambda pair: not pair[1].requires_grad), *module.named_buffers()]
    )


def _run(module: nn.Module, space: spaces.Space[Any], rows: Sequence[Tensor]) -> list[Tensor]:
    return [module(_nest(space, iter(rows))), *module.buffers()]


class _Probe(TorchFunctionMode):
    """Stops a tensor's value from reaching Python, where a trace would take it for a constant."""

    VALUE_READS = frozenset(["__array__", "__bool__", "__float__", "__index__", "__int__", "item", "numpy", "tolist"])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in self.VALUE_READS:
            raise EncoderError(
                f"the encoder reads a tensor's value in Python ({func.__name__}), which would be saved as a constant; "
                "use tensor operations such as torch.where, or move that code to a @torch.jit.script function"
            )
        return func(*args, **(kwargs or {}))


def _probe(module: nn.Module, space: spaces.Space[Any], rows: list[Tensor]) -> int:
    """Runs the module once, checks its output, and returns the number of features."""
    batch = len(rows[0])
    try:
        with _Probe():
            features = _run(module, space, rows)[0]
    except EncoderError:
        raise
    except Exception as error:
        raise EncoderError(f"the encoder fails on a batch of {batch} observations of {space}: {error!r}") from error
    if not isinstance(features, Tensor):
        found = f"a {type(features).__name__}"
    elif features.dim() == 2 and len(features) == batch and features.numel() and features.dtype == torch.float32:
        return features.shape[1]
    else:
        found = f"{features.dtype} of shape {list(features.shape)}"
    raise EncoderError(f"the encoder must return float32 of shape [{batch}, features] for {batch} rows, not {found}")


def _same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return len(first) == len(second) and all(
        left.shape == right.shape and torch.allclose(left.double(), right.double(), 1e-3, 1e-4, equal_nan=True)
        for left, right in zip(first, second, strict=True)
    )


def _check_deterministic(module: nn.Module, space: spaces.Space[Any], rows: list[Tensor]) -> None:
    """Checks that, in evaluation mode, the output depends only on the weights and the observation."""
    clone, random = copy.deepcopy(module).eval(), torch.get_rng_state()
    buffers = _run(clone, space, rows)[1:]
    if not (_same(buffers, list(module.buffers())) and torch.equal(random, torch.get_rng_state())):
        raise EncoderError(
            "the encoder draws random numbers or changes a buffer in evaluation mode; do so only if self.training"
        )


class _Pass(nn.Module):
    """Hides the module from the tracer, so that the trace takes the module's tensors from its arguments."""

    def __init__(self, call: Callable[[list[Tensor]], list[Tensor]]) -> None:
        super().__init__()
        self.call = call

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        return self.call(tensors)


def _trace(module: nn.Module, space: spaces.Space[Any], leaves: Leaves) -> Any:
    clone = copy.deepcopy(module)
    wrapper = _Pass(lambda tensors: _run(clone, space, tensors[-len(leaves) :]))
    tensors = [*_state(clone).values(), *_sample(leaves, 5)]
    try:
        traced = torch.jit.trace(wrapper, (tensors,), check_trace=False, strict=False)  # type: ignore[no-untyped-call]
    except Exception as error:
        raise EncoderError(f"the encoder cannot be traced to TorchScript: {error}") from error
    graph = traced.graph
    if graph.findAllNodes("prim::PythonOp"):
        raise EncoderError("the encoder calls a torch.autograd.Function, which the trainer cannot run without Python")

    # A tensor that `forward` makes was traced with the CPU as its device. It must follow the observations.
    arguments = graph.findNode("prim::ListUnpack")
    device = graph.create("prim::device", [list(arguments.outputs())[-1]])
    device.insertAfter(arguments)
    device.output().setType(torch.DeviceObjType.get())
    for constant in graph.findAllNodes("prim::Constant"):
        if constant.output().type().kind() == "DeviceObjType":
            constant.output().replaceAllUsesWith(device.output())
    return traced


def _compare(traced: Any, module: nn.Module, space: spaces.Space[Any], rows: list[Tensor]) -> None:
    """Checks that the trace gives the same results and gradients as the module."""
    batch = f"on a batch of {len(rows[0])}"
    sizes = "take the batch's size from x.shape[0], not len(x), and neither loop nor branch on it"
    gradients = "a trace ignores torch.no_grad and backward hooks, so use detach() or requires_grad_(False)"
    eager = copy.deepcopy(module)
    state = list(_state(copy.deepcopy(module)).values())
    with torch.random.fork_rng(devices=[]):
        expected = _run(eager, space, rows)
    if [buffer.shape for buffer in expected[1:]] != [buffer.shape for buffer in module.buffers()]:
        raise EncoderError("the encoder adds a buffer or changes the shape of one; give each its shape in __init__")
    try:
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            found = traced([*state, *rows])
        traced_gradients = _gradients(found[0], state) if module.training else []
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise EncoderError(f"once traced, the encoder fails {batch} ({cause}); {sizes}; {gradients}") from error
    if not _same(found, expected):
        raise EncoderError(f"once traced, the encoder gives other results {batch}; {sizes}")
    if module.training and not _same(traced_gradients, _gradients(expected[0], list(_state(eager).values()))):
        raise EncoderError(f"once traced, the encoder has other gradients; {gradients}")


def _gradients(features: Tensor, state: list[Tensor]) -> list[Tensor]:
    """Returns the gradients of a weighted sum of the features. A plain sum has none after a normalizing layer."""
    if features.requires_grad:
        torch.autograd.backward(features, torch.arange(features.numel()).cos().view(features.shape))
    trained = [tensor for tensor in state if isinstance(tensor, nn.Parameter)]
    return [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in trained]


class _Saved(nn.Module):
    """The scripted module that the file holds and the trainer calls."""

    names: list[str]
    tensors: list[Tensor]

    def __init__(self, module: nn.Module, passes: list[Any], leaves: Leaves, features: int) -> None:
        super().__init__()
        self.in_training, self.in_evaluation = passes
        self.paths, self.spaces = list(leaves), [_describe(leaf) for leaf in leaves.values()]
        self.names, self.tensors = list(_state(module)), [tensor.detach() for tensor in _state(module).values()]
        trained = [parameter.requires_grad for parameter in module.parameters()]
        self.sizes = [features, trained.count(True), trained.count(False)]

    @torch.jit.export
    def unpack(self) -> tuple[list[str], list[str], list[str], list[Tensor], list[int]]:
        """Returns the metadata and the tensors, and drops the tensors here so that they are not held twice."""
        tensors = self.tensors
        self.tensors = tensors[:0]
        return self.paths, self.spaces, self.names, tensors, self.sizes

    @torch.jit.export
    def learn(self, tensors: list[Tensor]) -> list[Tensor]:
        outputs: list[Tensor] = self.in_training(tensors)
        return outputs

    @torch.jit.export
    def infer(self, tensors: list[Tensor]) -> list[Tensor]:
        outputs: list[Tensor] = self.in_evaluation(tensors)
        return outputs
