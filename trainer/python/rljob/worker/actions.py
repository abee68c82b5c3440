"""Turns rows of float32 into values of an action space."""

from typing import Any

import numpy as np
from gymnasium import spaces

from .spaces import Array, Space, parts, size, start_of


class Decoder:
    """Its results share no memory with the rows, so an environment may keep or change them."""

    def __init__(self, space: Space, offset: int = 0) -> None:
        self.space = space
        self.parts: dict[Any, Decoder] | None = None
        self.end = offset + size(space)
        if isinstance(space, spaces.Dict | spaces.Tuple):
            self.parts, self.end = {}, offset
            for key, child in parts(space):
                self.parts[key] = Decoder(child, self.end)
                self.end = self.parts[key].end
        self.columns = slice(offset, self.end)
        self.start = start_of(space)
        # A bound that was rounded to float32 may lie outside the space.
        self.bounds = (space.low, space.high) if isinstance(space, spaces.Box) and space.dtype == np.float64 else None
        self.scalar_box = isinstance(space, spaces.Box) and not space.shape

    def batch(self, rows: Array) -> Any:
        """As a vector environment takes them."""
        if self.parts is not None:
            return self.join([part.batch(rows) for part in self.parts.values()])
        values = rows[:, self.columns].astype(self.space.dtype).reshape(len(rows), *self.space.shape or ())
        if self.start is not None:
            values += self.start
        return values if self.bounds is None else values.clip(*self.bounds)

    def each(self, rows: Array) -> list[Any]:
        """One action for each row."""
        if self.parts is not None:
            columns = [part.each(rows) for part in self.parts.values()]
            return [self.join([column[index] for column in columns]) for index in range(len(rows))]
        values = self.batch(rows)
        return [np.asarray(value) for value in values] if self.scalar_box else list(values)

    def join(self, values: list[Any]) -> Any:
        return (
            tuple(values) if isinstance(self.space, spaces.Tuple) else dict(zip(self.parts or (), values, strict=True))
        )
