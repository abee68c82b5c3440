"""Decodes the model's actions, which are rows of float32, into values of an action space."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from .spaces import Array, Path, Space, parts, size, sizes_of, start_of

# `rljob_core::actions` scales Box actions in float32, for ranges up to this width.
MAX_RANGE = 1e6
# Bounds from this size on are placeholders for infinity. So are the limits of the wide integer types, and MuJoCo's
# largest value.
MAX_BOUND = 1e30
INTEGER_LIMITS = (2.0**31 - 1, 2.0**31, 2.0**32 - 1, 2.0**63, 2.0**64)
MUJOCO_LIMIT = 1e10


def bounds_of(box: spaces.Box) -> tuple[Array, Array, Array]:
    """Returns the center and radius of each element, and whether the element is bounded.

    An unbounded element has a radius of 1, and its center is the allowed value closest to 0.
    """
    low, high = box.low.astype(np.float64), box.high.astype(np.float64)
    magnitudes = np.abs([low, high])
    bounded = np.asarray(((magnitudes < MAX_BOUND) & ~np.isin(magnitudes, INTEGER_LIMITS)).all(axis=0))
    bounded &= (low != -MUJOCO_LIMIT) | (high != MUJOCO_LIMIT)
    lowest, highest = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
    return np.where(bounded, (lowest + highest) / 2, np.clip(0.0, low, high)), (highest - lowest) / 2, bounded


def needs_scaling(leaf: Space) -> bool:
    """Returns whether a Box is too wide for the trainer's scaling, or too narrow for float32 to resolve."""
    if not isinstance(leaf, spaces.Box):
        return False
    center, radius, bounded = bounds_of(leaf)
    loses_precision = (radius > 0) & (radius < 1e-4 * np.abs(center)) & (leaf.dtype != np.float32)
    return bool((bounded & ((2 * radius > MAX_RANGE) | loses_precision)).any())


class Decoder:
    """Decodes rows of float32 into actions of `space`.

    The results share no memory with the rows, so an environment may keep or change them.

    `encodings` maps the path of each leaf that the model chooses in another form to the name of that form:

    | Encoding | The model chooses                                           |
    |----------|-------------------------------------------------------------|
    | choices  | one of the possible values for each element, counted from 0 |
    | joint    | one of all their combinations, in row-major order           |
    | scaled   | a number from -1 to 1 for each element that has bounds      |
    """

    def __init__(self, space: Space, encodings: dict[Path, str], path: Path = (), offset: int = 0) -> None:
        self.space, self.encoding = space, encodings.get(path)
        self.parts: dict[Any, Decoder] | None = None
        self.end = offset + (1 if self.encoding == "joint" else size(space))
        if isinstance(space, spaces.Dict | spaces.Tuple):
            self.parts, self.end = {}, offset
            for key, child in parts(space):
                self.parts[key] = Decoder(child, encodings, (*path, key), self.end)
                self.end = self.parts[key].end
        self.columns = slice(offset, self.end)
        # A value is `start + scale * choice`.
        self.start = start_of(space)
        self.scale, self.bounds = None, None
        if isinstance(space, spaces.Box):
            if self.encoding == "scaled":
                self.start, self.scale, _ = bounds_of(space)
            elif self.encoding:
                self.start = space.low
            # A bound that was rounded to float32 may lie outside the space.
            if self.encoding or (np.dtype(space.dtype).itemsize >= 4 and space.dtype != np.float32):
                self.bounds = (space.low, space.high)
        self.scalar_box = isinstance(space, spaces.Box) and not space.shape

    def batch(self, rows: Array) -> Any:
        """Returns the actions as one batch, in the form that a vector environment takes."""
        if self.parts is not None:
            return self.join([part.batch(rows) for part in self.parts.values()])
        values = rows[:, self.columns]
        shape = (len(rows), *(self.space.shape or ()))
        if self.encoding == "joint":
            values = np.stack(np.unravel_index(values[:, 0].astype(np.int64), sizes_of(self.space)), axis=1)
        if self.scale is not None:
            values = self.start + self.scale * values.reshape(shape)
            values = (values if np.dtype(self.space.dtype).kind == "f" else values.round()).astype(self.space.dtype)
        else:
            values = values.astype(self.space.dtype).reshape(shape)
            if self.start is not None:
                values += self.start
        return values if self.bounds is None else values.clip(*self.bounds)

    def each(self, rows: Array) -> list[Any]:
        """Returns one action for each row."""
        if self.parts is not None:
            columns = [part.each(rows) for part in self.parts.values()]
            return [self.join([column[index] for column in columns]) for index in range(len(rows))]
        values = self.batch(rows)
        return [np.asarray(value) for value in values] if self.scalar_box else list(values)

    def join(self, values: list[Any]) -> Any:
        """Combines one value for each part into a tuple or a dictionary, as the space requires."""
        if isinstance(self.space, spaces.Tuple):
            return tuple(values)
        return dict(zip(self.parts or (), values, strict=True))

    def model_space(self) -> Space:
        """Returns the action space as the model sees it, after the encodings."""
        space = self.space
        if self.parts is not None:
            inner = [(key, part.model_space()) for key, part in self.parts.items()]
            return spaces.Dict(inner) if isinstance(space, spaces.Dict) else spaces.Tuple(part for _, part in inner)
        if self.encoding == "scaled" and isinstance(space, spaces.Box):
            limit = np.where(bounds_of(space)[2], 1, np.inf).astype(np.float32)
            return spaces.Box(-limit, limit, space.shape)
        if self.encoding == "joint":
            return spaces.Discrete(math.prod(sizes_of(space)))
        return spaces.MultiDiscrete(sizes_of(space)) if self.encoding else space

    def describe(self) -> list[dict[str, Any]]:
        """Describes what `batch` does to each non-empty leaf, so that `rljob/export` can do the same."""
        if self.parts is not None:
            return [leaf for part in self.parts.values() for leaf in part.describe()]
        start, scale = (None if values is None else np.ravel(values).tolist() for values in (self.start, self.scale))
        radices = sizes_of(self.space) if self.encoding == "joint" else None
        return [{"start": start, "scale": scale, "radices": radices}] if size(self.space) else []
