"""Packs observations into shared memory, and rejects any of the wrong shape or type.

The actor checks the values: that they are finite, and within a discrete space.
"""

from mmap import mmap
from typing import Any

import numpy as np
from gymnasium import spaces

from .faults import BadDataError
from .spaces import Array, Path, Space, leaves, size, start_of


def packed_dtype(leaf: Space) -> np.dtype[Any]:
    if isinstance(leaf, spaces.Box):
        return np.dtype(leaf.dtype)
    return np.dtype(np.int8 if isinstance(leaf, spaces.MultiBinary) else np.int64)


def packed_bytes(space: Space) -> int:
    return sum(size(leaf) * packed_dtype(leaf).itemsize for _, leaf in leaves(space))


class Column:
    """One leaf of every member's observation."""

    def __init__(self, path: Path, leaf: Space, view: Array) -> None:
        self.path, self.view = path, view
        self.shape, self.dtype = view.shape[1:], view.dtype
        self.start = start_of(leaf)
        self.name = f"an observation whose {'.'.join(map(str, path))} is" if path else "an observation that is"

    def write(self, members: int | Array, shape: tuple[int, ...], value: Any) -> None:
        try:
            for key in self.path:
                value = value[key]
        except (LookupError, TypeError):
            raise BadDataError(f"{self.name} missing") from None
        if type(value) is not np.ndarray or value.shape != shape or value.dtype != self.dtype:
            value = self.convert(value, shape)
        self.view[members] = value if self.start is None else value - self.start

    def convert(self, value: Any, shape: tuple[int, ...]) -> Array:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise BadDataError(f"{self.name} not an array: {error}") from None
        if array.dtype.kind not in "biuf":
            raise BadDataError(f"{self.name} not numeric: {value!r:.60}")
        if array.shape != shape and not (array.size == 1 and shape in ((), (1,))):
            raise BadDataError(f"{self.name} of shape {array.shape}, where its space has {shape}")
        if array.dtype == self.dtype:
            return array.reshape(shape)
        with np.errstate(all="ignore"):
            converted = array.astype(self.dtype)
        if self.dtype.kind != "f" and (converted != array).any():
            raise BadDataError(f"{self.name} {array.dtype}, with values that its space's {self.dtype} cannot hold")
        return converted.reshape(shape)


class Observations:
    """A packed observation for each member, starting at byte `offset` of `memory`."""

    def __init__(self, space: Space, memory: mmap, offset: int, members: int) -> None:
        stride = packed_bytes(space)
        self.columns = []
        for path, leaf in leaves(space):
            template = np.empty(leaf.shape or (), packed_dtype(leaf))
            view: Array = np.ndarray(
                (members, *template.shape), template.dtype, memory, offset, (stride, *template.strides)
            )
            self.columns.append(Column(path, leaf, view))
            offset += template.nbytes

    def write(self, member: int, observation: Any) -> None:
        for column in self.columns:
            column.write(member, column.shape, observation)

    def write_batch(self, members: Array, batch: Any) -> None:
        for column in self.columns:
            column.write(members, (len(members), *column.shape), batch)
