"""Encodes nested Python values as JSON and named tensors, so that nothing is pickled.

A part that still equals its value after the agent's constructor is encoded as `INITIAL`. A run that resumes with other
`kwargs` therefore takes the new values, except where training has changed them.
"""

import functools
import math
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .errors import MismatchError, UsageError, describe_value

INITIAL = {"initial": True}
# Stands for the initial value of something that the constructor did not make.
MISSING = object()
MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict, "defaultdict": defaultdict, "Counter": Counter}
SEQUENCES = {"list": list, "tuple": tuple, "deque": deque, "set": set, "frozenset": frozenset}
CONTAINERS = (dict, list, tuple, deque, set, frozenset)
NUMPY = (np.ndarray, np.number, np.bool_)
# The default factories that a defaultdict keeps even if the constructor has not made it.
FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set)}


def is_scalar(value: object) -> bool:
    return type(value) in (type(None), bool, int, float, str, bytes) or isinstance(value, Enum)


def is_subclassed(container: object) -> bool:
    """Returns whether a mutable container is of a class that `rebuild` cannot make."""
    return isinstance(container, dict | list | deque) and type(container) not in (MAPPINGS | SEQUENCES).values()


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


def encode_scalar(value: Any) -> Any:
    if isinstance(value, Enum):
        return {"enum": [type(value).__module__, type(value).__qualname__, value.name]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def encode_key(name: str, key: Any) -> Any:
    """Encodes a key of a dictionary, or an element of a set."""
    key = key.item() if isinstance(key, np.generic) else key
    if isinstance(key, tuple | frozenset):
        return {kind_of(key): [[index, encode_key(name, part)] for index, part in items(key)]}
    if not is_scalar(key):
        raise UsageError(
            f"{name} has {describe_value(key)} as a key, which cannot be saved; use numbers, text, bytes or tuples of "
            "them, or list it in the class attribute `transient`"
        )
    return encode_scalar(key)


def encode(name: str, value: Any, initial: Any, tensors: dict[str, Tensor]) -> Any:
    """Returns JSON, and adds the tensors that it refers to. A value of any other type counts as unchanged."""
    if isinstance(value, Tensor):
        tensors[name] = value.detach() if value.requires_grad else value
        return {"tensor": name}
    if isinstance(value, NUMPY) and value.dtype.kind in "biuf":
        if not isinstance(value, np.ndarray) and type(value) is type(initial) and value == initial:
            return INITIAL
        tensors[name] = torch.from_numpy(np.array(value))
        return {"array" if isinstance(value, np.ndarray) else "number": name}
    if is_scalar(value):
        return INITIAL if type(value) is type(initial) and value == initial else encode_scalar(value)
    if not isinstance(value, CONTAINERS):
        return INITIAL
    is_alike = type(initial) is type(value) or (isinstance(initial, CONTAINERS) and kind_of(initial) == kind_of(value))
    if isinstance(value, set | frozenset):
        if is_alike and value == initial:
            return INITIAL
        # A set's order differs between processes.
        return {kind_of(value): list(enumerate(sorted((encode_key(name, key) for key in value), key=repr)))}
    before = dict(items(initial)) if is_alike else {}
    pairs = [(key, encode(f"{name}.{key}", part, before.get(key, MISSING), tensors)) for key, part in items(value)]
    if is_alike and len(pairs) == len(before) and all(part is INITIAL and key in before for key, part in pairs):
        return INITIAL
    # Otherwise a list that has grown would take its first entries from a constructor with other arguments.
    if before and not isinstance(value, dict) and len(pairs) != len(before):
        return encode(name, value, MISSING, tensors)
    encoded: dict[str, Any] = {kind_of(value): [[encode_key(name, key), part] for key, part in pairs]}
    if isinstance(value, deque):
        encoded["maxlen"] = value.maxlen
    if isinstance(value, defaultdict):
        encoded["factory"] = getattr(value.default_factory, "__name__", None)
    return encoded


def decode_enum(module: str, qualified_name: str, member: str, initial: Any) -> Enum:
    """Looks only in modules that are imported already, so saved data cannot run code."""
    kind: Any = type(initial)
    if kind.__qualname__ != qualified_name:
        kind = functools.reduce(
            lambda it, name: getattr(it, name, None), qualified_name.split("."), sys.modules.get(module)
        )
    if not (isinstance(kind, type) and issubclass(kind, Enum) and member in kind.__members__):
        raise MismatchError(f"it holds {qualified_name}.{member}, which {module} does not define here")
    return kind[member]


def decode(encoded: Any, initial: Any, tensor: Callable[[str], Tensor]) -> Any:
    """Reverses `encode`. `tensor` returns a new copy of the tensor with a given name."""
    if not isinstance(encoded, dict):
        return encoded
    kind, content = next(iter(encoded.items()))
    if kind == "initial":
        return None if initial is MISSING else copy_containers(initial)
    if kind == "float":
        return float(content)
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "enum":
        return decode_enum(content[0], content[1], content[2], initial)
    if kind == "tensor":
        return tensor(content)
    if kind in ("array", "number"):
        array = tensor(content).cpu().numpy()
        return array if kind == "array" else array[()]
    before = dict(items(initial)) if isinstance(initial, CONTAINERS) else {}
    if kind == "deque" and not isinstance(initial, deque):
        initial = deque(maxlen=encoded["maxlen"])
    if kind == "defaultdict" and not isinstance(initial, defaultdict):
        initial = defaultdict(FACTORIES.get(encoded["factory"]))
    # An entry that a default factory has made takes its own factory or field names from another such entry.
    factory = getattr(initial, "default_factory", None)
    made = factory() if factory and any(isinstance(part, dict) for _, part in content) else MISSING
    keys = [decode(key, MISSING, tensor) for key, _ in content]
    parts = [decode(part, before.get(key, made), tensor) for key, (_, part) in zip(keys, content, strict=True)]
    return rebuild(initial, kind, list(zip(keys, parts, strict=True)))
