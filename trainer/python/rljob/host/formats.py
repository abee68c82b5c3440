"""The two forms in which captured state leaves Python: named arrays for checkpoints, and one vector for policies."""

import itertools
import json
import math
from typing import Any

import torch
from torch import Tensor

from .errors import MismatchError, UsageError
from .packing import NUMPY_TYPES, as_bytes
from .state import Captured

# The name of the array of bytes that holds the JSON.
DOCUMENT = "attributes.json"
VERSION = 1
MAX_DOCUMENT_BYTES = 16 << 20


def to_text(document: dict[str, Any]) -> str:
    text = json.dumps(document, separators=(",", ":"))
    if len(text) > MAX_DOCUMENT_BYTES:
        values = document.get("values") or document["savers"]
        largest = max(values, key=lambda name: len(json.dumps(values[name])))
        raise UsageError(
            f"the agent's plain values take over {MAX_DOCUMENT_BYTES >> 20} MiB, most of all {largest}; keep that in a "
            "tensor, or list it in the class attribute `transient`"
        )
    return text


def outline(tensor: Tensor) -> list[Any]:
    return [str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]


def from_bytes(data: Tensor, dtype_name: str, shape: list[int]) -> Tensor:
    """Reads a tensor from the start of `data`."""
    dtype = getattr(torch, dtype_name)
    size = math.prod(shape) * dtype.itemsize
    return data[:size].view(dtype).view(shape) if size else data.new_empty(shape, dtype=dtype)


def storable(tensor: Tensor) -> Tensor:
    """Returns the tensor, or its bytes if the trainer lacks its type."""
    return tensor if tensor.dtype in NUMPY_TYPES else as_bytes(tensor)


def to_arrays(captured: Captured) -> dict[str, Tensor]:
    """Returns copies of the tensors, and the JSON as one more."""
    others = {name: outline(tensor) for name, tensor in captured.tensors.items() if tensor.dtype not in NUMPY_TYPES}
    text = to_text({"version": VERSION, **captured.document, "asBytes": others})
    arrays = {name: storable(it).clone(memory_format=torch.contiguous_format) for name, it in captured.tensors.items()}
    return arrays | {DOCUMENT: torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}


def from_arrays(arrays: dict[str, Tensor]) -> Captured:
    if DOCUMENT not in arrays:
        raise MismatchError("it is of a built-in algorithm")
    document = json.loads(arrays[DOCUMENT].numpy().tobytes())
    if document["version"] > VERSION:
        raise MismatchError(f"it has version {document['version']}, and this rljob reads {VERSION}; upgrade rljob")
    others = {name: from_bytes(arrays[name], *layout) for name, layout in document["asBytes"].items()}
    return Captured(document, arrays | others)


@torch.no_grad()
def to_vector(captured: Captured, device: torch.device) -> tuple[Tensor, str]:
    """Returns the bytes of all tensors as one new float32 vector, and the JSON that describes them."""
    # With the widest types first, every tensor is aligned.
    tensors = sorted(captured.tensors.items(), key=lambda pair: (-pair[1].dtype.itemsize, str(pair[1].dtype)))
    parts = []
    # Each operation hands the interpreter's lock to the thread that acts, so all tensors of a type are joined in one.
    for _, pairs in itertools.groupby(tensors, lambda pair: pair[1].dtype):
        same = [tensor if tensor.device == device else tensor.to(device) for _, tensor in pairs if tensor.numel()]
        parts += [as_bytes(torch._C._nn.flatten_dense_tensors(same))] if same else []
    padding = torch.zeros(4 - sum(map(len, parts)) % 4, dtype=torch.uint8, device=device)
    layout = [[name, *outline(tensor)] for name, tensor in tensors]
    return torch.cat([*parts, padding]).view(torch.float32), to_text(captured.document | {"layout": layout})


def from_vector(vector: Tensor, text: str) -> Captured:
    document, data = json.loads(text), vector.view(torch.uint8)
    tensors = {}
    for dtype, group in itertools.groupby(document["layout"], lambda entry: entry[1]):
        names, _, shapes = zip(*group, strict=True)
        sizes = [math.prod(shape) for shape in shapes]
        flat = from_bytes(data, dtype, [sum(sizes)])
        for name, shape, part in zip(names, shapes, flat.split_with_sizes(sizes), strict=True):
            tensors[name] = part if len(shape) == 1 else part.view(shape)
        data = data[flat.nbytes :]
    return Captured(document, tensors)
