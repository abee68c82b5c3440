"""Encodes nested Python values as JSON and named tensors, so that nothing is pickled.

A part that still equals its value after the agent's constructor is encoded as `INITIAL`. A run that resumes with other
`kwargs` therefore takes the new values, except where training has changed them.
"""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

INITIAL = {"initial": True}
# Stands for the initial value of something that the constructor did not make.
MISSING = object()
SCALARS = (type(None), bool, int, float, str)
MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict, "defaultdict": defaultdict, "Counter": Counter}
SEQUENCES = {"list": list, "tuple": tuple, "deque": deque, "set": set}
CONTAINERS = (dict, list, tuple, deque, set)
NUMPY = (np.ndarray, np.number, np.bool_)


def items(container: Any) -> list[tuple[Any, Any]]:
    return list(container.items() if isinstance(container, dict) else enumerate(container))


def rebuild(like: Any, kind: str, pairs: list[tuple[Any, Any]]) -> Any:
    """Returns a container of this `kind`. It takes a default factory, a length limit or field names from `like`."""
    if kind == "defaultdict":
        return defaultdict(getattr(like, "default_factory", None), pairs)
    if kind in MAPPINGS:
        return MAPPINGS[kind](dict(pairs))
    parts = [part for _, part in pairs]
    if kind == "deque":
        return deque(parts, getattr(like, "maxlen", None))
    return type(like)(*parts) if kind == "tuple" and hasattr(like, "_fields") else SEQUENCES[kind](parts)


def kind_of(container: Any) -> str:
    kinds = [name for name, kind in (MAPPINGS | SEQUENCES).items() if isinstance(container, kind)]
    return kinds[-1]


def copy_containers(value: Any) -> Any:
    if not isinstance(value, CONTAINERS):
        return value
    return rebuild(value, kind_of(value), [(key, copy_containers(part)) for key, part in items(value)])


def encode(name: str, value: Any, initial: Any, tensors: dict[str, Tensor]) -> Any:
    """Returns JSON, and adds the tensors that it refers to. A value of any other type counts as unchanged."""
    if isinstance(value, Tensor):
        tensors[name] = value.detach()
        return {"tensor": name}
    if isinstance(value, NUMPY) and value.dtype.kind in "biuf":
        if not isinstance(value, np.ndarray) and type(value) is type(initial) and value == initial:
            return INITIAL
        tensors[name] = torch.from_numpy(np.array(value))
        return {"array" if isinstance(value, np.ndarray) else "number": name}
    if type(value) in SCALARS:
        if type(value) is type(initial) and value == initial:
            return INITIAL
        return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value
    if not isinstance(value, CONTAINERS):
        return INITIAL
    is_alike = type(initial) is type(value) or (isinstance(initial, CONTAINERS) and kind_of(initial) == kind_of(value))
    if isinstance(value, set):
        if is_alike and value == initial:
            return INITIAL
        is_alike = False
    before = dict(items(initial)) if is_alike else {}
    pairs = [(key, encode(f"{name}.{key}", part, before.get(key, MISSING), tensors)) for key, part in items(value)]
    if is_alike and len(pairs) == len(before) and all(part is INITIAL and key in before for key, part in pairs):
        return INITIAL
    # Otherwise a list that has grown would take its first entries from a constructor with other arguments.
    if before and not isinstance(value, dict) and len(pairs) != len(before):
        return encode(name, value, MISSING, tensors)
    return {
        kind_of(value): [
            [encode("", key, MISSING, {}) if not isinstance(key, np.generic) else key.item(), part]
            for key, part in pairs
        ]
    }


def decode(encoded: Any, initial: Any, tensor: Callable[[str], Tensor]) -> Any:
    """Reverses `encode`. `tensor` returns a new copy of the tensor with a given name."""
    if not isinstance(encoded, dict):
        return encoded
    ((kind, content),) = encoded.items()
    if kind == "initial":
        return None if initial is MISSING else copy_containers(initial)
    if kind == "float":
        return float(content)
    if kind == "tensor":
        return tensor(content)
    if kind in ("array", "number"):
        array = tensor(content).cpu().numpy()
        return array if kind == "array" else array[()]
    before = dict(items(initial)) if isinstance(initial, CONTAINERS) else {}
    keys = [decode(key, MISSING, tensor) for key, _ in content]
    parts = [decode(part, before.get(key, MISSING), tensor) for key, (_, part) in zip(keys, content, strict=True)]
    return rebuild(initial, kind, list(zip(keys, parts, strict=True)))
