"""Reads action masks in the forms that Gymnasium, PettingZoo, EnvPool and sb3-contrib use.

The model takes one value for each discrete choice. A `Layout` says where each lies in the environment's mask.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from . import user_warnings
from .config import UnusableError
from .spaces import Array, Path, Space, choices, leaves, parts, size, sizes_of

KEY = "action_mask"
INFO_KEYS = (KEY, "action_masks", "legal_action_mask")
METHOD = "action_masks"


def in_info(info: Any) -> Any:
    """Returns the action mask in `info`, or None."""
    if info and isinstance(info, Mapping):
        for key in INFO_KEYS:
            if (mask := info.get(key)) is not None:
                return mask
    return None


def warn_of_first_release() -> None:
    user_warnings.warn(
        "action mask", "it is ignored, since this model began under the first release, which could not read it"
    )


def is_nested(mask: Any) -> bool:
    if isinstance(mask, np.ndarray):
        return bool(mask.dtype == object)
    return isinstance(mask, Mapping) or (isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)))


def pieces(mask: Any, action: Space, path: Path = ()) -> Iterator[tuple[Path, Space, Any]]:
    """Yields the path, space and mask of each part of the action that has a separate mask.

    Gymnasium uses a tuple or dictionary of masks for an action that has parts.
    """
    if not (isinstance(action, spaces.Dict | spaces.Tuple) and is_nested(mask)):
        yield path, action, mask
        return
    keys = [key for key, _ in parts(action)]
    given = mask if isinstance(mask, Mapping) else dict(zip(keys, mask, strict=False))
    if len(mask) > len(keys) or not set(given) <= set(keys):
        raise mismatch_error(f"has other parts than the action's {keys}", action)
    for key, part in parts(action):
        yield from pieces(given.get(key), part, (*path, key))


def values_of(mask: Any, action: Space) -> Array:
    """Returns the mask as one row of int8, in which 0 forbids a choice."""
    if is_nested(mask):
        return np.concatenate(
            [values_of(part, action) for part in (mask.values() if isinstance(mask, Mapping) else mask)]
        )
    values = np.asarray(mask).ravel()
    if values.dtype.kind == "f":
        # An additive mask, which is meant to be added to logits, has 0 for an allowed choice. So a mask of all zeros
        # counts as additive, except for MultiBinary actions, whose bits can all be forbidden at once.
        has_bits = any(isinstance(leaf, spaces.MultiBinary) for _, leaf in leaves(action))
        is_additive = (values <= 0).all() and (values.any() or not has_bits)
        values = values >= 0 if is_additive else values > 0
    elif values.dtype.kind not in "biu":
        raise UnusableError(f"the action mask is not numeric: {mask!r:.60}; give an array of 0 and 1")
    return values.astype(np.int8)


def mismatch_error(cause: str, action: Space) -> UnusableError:
    if count := choices(action):
        fix = f"give one value for each of its {count} choices"
    else:
        fix = "make that a discrete space"
    return UnusableError(
        f"the action mask {cause}, which does not fit {action!s:.120}; {fix}, or rename it if it is not a mask"
    )


@dataclass
class Layout:
    """Choice `i` is allowed unless value `index[i]` of the flattened mask equals `forbidding[i]`."""

    # The path of each part of the action that has a separate mask, and the number of values in that mask.
    parts: list[tuple[Path, int]] = field(default_factory=list)
    index: list[int] = field(default_factory=list)
    forbidding: list[int] = field(default_factory=list)
    # The parts of the action that the model must choose in another form, for the mask to apply. See `Decoder`.
    encodings: dict[Path, str] = field(default_factory=dict)

    @classmethod
    def of(cls, mask: Any, action: Space) -> "Layout":
        layout = cls()
        for path, part, piece in pieces(mask, action):
            if piece is not None or choices(part):
                layout.add(path, part, piece)
        return layout

    def add(self, path: Path, part: Space, mask: Any) -> None:
        """Appends one part of the action, inferring the form of its mask from the mask's size and values."""
        values = np.ones(choices(part), np.int8) if mask is None else values_of(mask, part)
        part_leaves = list(leaves(part)) or [((), part)]
        inner, leaf = part_leaves[0]
        others = part_leaves[1:]
        is_binary = isinstance(leaf, spaces.MultiBinary) and not others
        index, forbidding, encoding = np.arange(values.size), np.zeros(values.size, int), None
        if is_binary and values.size == size(leaf) and (values == 2).any():
            # Gymnasium's form: 0 and 1 fix a value, and 2 leaves it free.
            index, forbidding, encoding = index.repeat(2), np.tile([1, 0], values.size), "choices"
        elif values.size == choices(part):
            pass
        elif others or not (sizes := sizes_of(leaf)):
            raise mismatch_error(f"has {values.size} values", part)
        elif values.size == sum(sizes):
            encoding = "choices"
        elif (used := unpadded(sizes, values)) is not None:
            index, forbidding, encoding = used, forbidding[used], "choices"
        elif values.size == math.prod(sizes) and (is_nested(mask) or np.shape(mask) in (tuple(sizes), values.shape)):
            encoding = "joint"
        else:
            raise mismatch_error(f"has {values.size} values", part)
        self.index += (index + self.size).tolist()
        self.forbidding += forbidding.tolist()
        self.parts.append((path, values.size))
        if encoding:
            self.encodings[(*path, *inner)] = encoding

    @property
    def size(self) -> int:
        return sum(count for _, count in self.parts)


def unpadded(sizes: list[int], values: Array) -> Array | None:
    """Returns the indices of the choices, if `values` has a zero-padded row for each of `sizes`, and else None."""
    if values.size != len(sizes) * max(sizes):
        return None
    used = (np.arange(max(sizes)) < np.array(sizes)[:, None]).ravel()
    return None if values[~used].any() else np.flatnonzero(used)


class Reader:
    """Converts an environment's masks, which follow `layout`, into the model's form."""

    def __init__(self, layout: Layout, action: Space) -> None:
        self.action, self.sizes = action, {tuple(path): count for path, count in layout.parts}
        self.index, self.forbidding = np.array(layout.index), np.array(layout.forbidding, np.int8)
        self.size = layout.size
        self.padding = np.setdiff1d(np.arange(self.size), self.index)

    def flatten(self, mask: Any) -> Array:
        """Returns the mask as one row. Parts without a mask are filled with 2, which forbids nothing in any form."""
        if mask is None:
            return np.full(self.size, 2, np.int8)
        rows = [
            np.full(self.sizes.get(path, choices(part)), 2, np.int8) if piece is None else values_of(piece, part)
            for path, part, piece in pieces(mask, self.action)
        ]
        values = rows[0] if len(rows) == 1 else np.concatenate(rows)
        if values.size != self.size:
            raise UnusableError(
                f"the action mask has {values.size} values, and had {self.size}; keep its size the same"
            )
        if self.padding.size and (values[self.padding] == 1).any():
            raise mismatch_error("allows a choice in what was the padding of its rows", self.action)
        return values

    def allowed(self, mask: Any) -> Array:
        allowed: Array = self.flatten(mask)[self.index] != self.forbidding
        return allowed.view(np.int8)
