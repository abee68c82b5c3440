"""Packs nested tensors into rows of bytes, in which the trainer stores an agent's extras and recurrent state."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .errors import UsageError, describe_value

# The types that NumPy and the trainer also have.
NUMPY_TYPES = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
NUMPY_TYPES |= {torch.float16, torch.float32, torch.float64}


def named_leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the values in nested dictionaries, tuples and lists, each with an expression that selects it."""
    if isinstance(value, Mapping | tuple | list):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from named_leaves(f"{name}[{key!r}]", part)
    elif value is not None:
        yield name, value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Returns `value` with each of its `named_leaves` replaced, in their order."""
    if isinstance(value, Mapping):
        return {key: map_leaves(function, part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        parts = [map_leaves(function, part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return None if value is None else function(value)


@dataclass(frozen=True)
class Field:
    """One tensor within a row of bytes."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    offset: int

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self, rows: Tensor) -> Tensor:
        """Returns this field of `rows`, `[..., bytes]`. If it is the only field, the result shares their memory."""
        if self.size == 0:
            return rows.new_empty(*rows.shape[:-1], *self.shape, dtype=self.dtype)
        if self.size < rows.shape[-1]:
            rows = rows[..., self.offset : self.offset + self.size].clone(memory_format=torch.contiguous_format)
        # A dimension of size 1 may have a stride that the wider type cannot divide.
        typed = (rows.view(-1) if 1 in rows.shape else rows).view(self.dtype)
        shape = (*rows.shape[:-1], *self.shape)
        return typed if typed.shape == shape else typed.view(shape)


def as_bytes(tensor: Tensor) -> Tensor:
    """Returns the bytes of a tensor in one dimension."""
    flat = tensor.reshape(-1)
    return (flat if flat.stride(0) == 1 else flat.clone(memory_format=torch.contiguous_format)).view(torch.uint8)


class Packing:
    """The layout of a nested value, which `origin` has returned as `example` for a batch of `rows`.

    A row is padded to a multiple of `alignment`, and to at least `minimum` bytes.
    """

    def __init__(self, name: str, origin: str, example: Any, rows: int, alignment: int = 1, minimum: int = 0) -> None:
        self.name, self.origin, self.template = name, origin, map_leaves(lambda _: True, example)
        self.fields: list[Field] = []
        end = 0
        for path, leaf in named_leaves(name, example):
            if not isinstance(leaf, Tensor) or leaf.shape[:1] != (rows,):
                raise UsageError(
                    f"{origin} returned {describe_value(leaf)} as {path}, for {rows} environments; it must be a tensor "
                    "whose first dimension has one row for each"
                )
            self.fields.append(Field(path, leaf.dtype, tuple(leaf.shape[1:]), end))
            end += self.fields[-1].size
        self.padding = max(-end % alignment, minimum - end)
        self.size = end + self.padding

    def __str__(self) -> str:
        return ", ".join(f"{field.name}: {field.dtype}{list(field.shape)}" for field in self.fields)

    def leaves(self, value: Any, rows: int, origin: str = "act") -> list[Tensor]:
        """Returns the tensors of `value` in the order of the fields, after checking them."""
        found = dict(named_leaves(self.name, value))
        leaves = []
        for field in self.fields:
            leaf, shape = found.pop(field.name, None), (rows, *field.shape)
            if not isinstance(leaf, Tensor) or leaf.dtype != field.dtype or leaf.shape != shape:
                expected = describe_value(torch.empty(shape, dtype=field.dtype, device="meta"))
                raise UsageError(
                    f"{origin} returned {describe_value(leaf)} as {field.name}; it must be {expected}, in keeping with "
                    f"what {self.origin} returned at first"
                )
            leaves.append(leaf)
        if found:
            raise UsageError(f"{origin} returned {next(iter(found))}, which {self.origin} did not return at first")
        return leaves

    def nest(self, leaves: list[Tensor]) -> Any:
        remaining = iter(leaves)
        return map_leaves(lambda _: next(remaining), self.template)

    def pack(self, value: Any, rows: int) -> bytes:
        """Checks `value`, and returns its rows on the host."""
        packed = np.zeros((rows, self.size), np.uint8)
        for leaf, field in zip(self.leaves(value, rows), self.fields, strict=True):
            # NumPy lacks some of torch's types.
            array = (leaf if field.dtype in NUMPY_TYPES else as_bytes(leaf)).numpy(force=True)
            columns = np.ascontiguousarray(array).view(np.uint8).reshape(rows, field.size)
            packed[:, field.offset : field.offset + field.size] = columns
        return packed.tobytes()

    def unpack(self, rows: Tensor) -> list[Tensor]:
        return [field.read(rows) for field in self.fields]
