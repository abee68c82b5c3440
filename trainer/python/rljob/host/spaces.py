"""The spaces that an agent sees, and the conversions between its tensors and the trainer's arrays.

The trainer counts discrete values from 0 and keeps them flat, and `rljob/worker/interface.py` describes how a Python
environment's own spaces differ from that. An agent gets the environment's own, except for an action mask: that is an
entry of the observation, with one value for each choice.
"""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ..worker.masks import KEY
from ..worker.observations import packed_dtype
from ..worker.spaces import Array, Path, Space, deserialize, leaves, parts, size, start_of
from .errors import UsageError, describe_value
from .packing import NUMPY_TYPES, Field

Json = dict[str, Any]
FLOAT32_MAX = float(np.finfo(np.float32).max)


def agent_spaces(described: Json) -> tuple[Space, Space]:
    """Returns the observation space and the action space for the JSON of `rljob_core::space::Spaces`."""
    if not described.get("interface"):
        return native_space(described["observation"]), native_space(described["action"])
    interface = json.loads(described["interface"])
    add_bounds(interface["observation"], described.get("observationBounds"))
    observation = deserialize(interface["observation"])
    if mask := interface["mask"]:
        entries = dict(observation.spaces) if isinstance(observation, spaces.Dict) else {"observation": observation}
        entries = entries if mask["source"] == "observation" else {KEY: observation, **entries}
        observation = spaces.Dict(list((entries | {KEY: spaces.MultiBinary(len(mask["index"]))}).items()))
    # A mask over all combinations of a MultiDiscrete makes it one choice among them.
    for leaf, decoding in zip(serialized_leaves(interface["action"]), interface["decoding"], strict=True):
        if decoding["radices"]:
            leaf.update(kind="Discrete", shape=[], sizes=[math.prod(decoding["radices"])], start=[0])
    return observation, deserialize(interface["action"])


def native_space(described: Json) -> Space:
    if "discrete" in described:
        return spaces.Discrete(described["discrete"])
    box = described["box"]
    dtype: Any = np.uint8 if box["dtype"] == "u8" else np.float32
    low, high = (np.resize(np.array(box[name], float), box["shape"]).astype(dtype) for name in ("low", "high"))
    return spaces.Box(low, high, dtype=dtype)


def serialized_leaves(space: Json) -> Iterator[Json]:
    if "shape" in space:
        yield from [space] * (math.prod(space["shape"]) > 0)
    for part in space.get("tuple", [part for _, part in space.get("dict", [])]):
        yield from serialized_leaves(part)


def add_bounds(space: Json, text: str | None) -> None:
    """Adds the bounds that `agreed_bounds` wrote. Where copies or agents differ in them, a Box stays unbounded."""
    boxes = [leaf for leaf in serialized_leaves(space) if leaf["kind"] == "Box"]
    if not boxes or not text or "checksum" in text:
        return
    pairs = [list(map(json.loads, pair.split(" to "))) for pair in text.replace("unbounded", "null").split("; ")]
    if pairs == pairs[: len(boxes)] * (len(pairs) // len(boxes)):
        for box, (low, high) in zip(boxes, pairs, strict=False):
            if {len(low), len(high)} <= {1, math.prod(box["shape"])}:
                box.update(low=low, high=high)


def tensor_dtype(leaf: Space) -> torch.dtype:
    if isinstance(leaf, spaces.Box):
        return torch.uint8 if leaf.dtype == np.uint8 else torch.float32
    return torch.int64


class Codec:
    """Converts between nested tensors of `space` and one array for each leaf, whose discrete values count from 0."""

    def __init__(self, space: Space, starts: Mapping[Path, Any], device: torch.device) -> None:
        self.space, self.leaves, self.device = space, dict(leaves(space)), device
        self.layouts = {path: (leaf.shape or (), tensor_dtype(leaf)) for path, leaf in self.leaves.items()}
        self.starts = {
            path: torch.tensor(np.asarray(start), dtype=torch.int64, device=device)
            for path, start in starts.items()
            if start is not None
        }

    def nest(self, arrays: list[Tensor], leading: tuple[int, ...]) -> Any:
        """Returns the agent's tensors. `leading` is the shape before that of each leaf."""
        return self.build(self.space, (), iter(arrays), leading)

    def build(self, space: Space, path: Path, arrays: Iterator[Tensor], leading: tuple[int, ...]) -> Any:
        if path in self.layouts:
            array, (shape, dtype) = next(arrays), self.layouts[path]
            # Each operation takes as long as a layer of a small network, so those that change nothing are left out.
            if array.shape[len(leading) :] != shape:
                array = array.reshape(*leading, *shape)
            if path in self.starts:
                array = array + self.starts[path]
            return (
                array.contiguous() if array.dtype == dtype else array.to(dtype, memory_format=torch.contiguous_format)
            )
        if isinstance(space, spaces.Dict | spaces.Tuple):
            built = {key: self.build(part, (*path, key), arrays, leading) for key, part in parts(space)}
            return built if isinstance(space, spaces.Dict) else tuple(built.values())
        return torch.zeros(*leading, *(space.shape or ()), dtype=tensor_dtype(space), device=self.device)


class Observations(Codec):
    def __init__(self, space: Space, device: torch.device) -> None:
        super().__init__(space, {path: start_of(leaf) for path, leaf in leaves(space)}, device)
        self.fields: list[Field] = []
        for leaf in self.leaves.values():
            offset = sum(field.size for field in self.fields)
            self.fields.append(Field("", getattr(torch, packed_dtype(leaf).name), leaf.shape or (), offset))

    def unpack(self, rows: Tensor) -> Any:
        return self.nest([field.read(rows) for field in self.fields], rows.shape[:-1])

    def example(self, is_random: bool = False) -> list[Array]:
        """Returns the arrays of an observation that the space contains, and whose mask allows every action."""
        arrays = []
        for path, leaf in self.leaves.items():
            values = np.zeros(leaf.shape or ())
            if path[:1] == (KEY,):
                values += 1
            elif is_random:
                values = leaf.sample() - getattr(leaf, "start", 0)
                values = np.clip(values, -1e3, 1e3) if np.asarray(values).dtype.kind == "f" else values
            elif isinstance(leaf, spaces.Box):
                values = np.clip(values, leaf.low, leaf.high)
            arrays.append(np.asarray(values, packed_dtype(leaf)))
        return arrays


class Actions(Codec):
    """The trainer holds an action as one row of float32."""

    def __init__(self, space: Space, described: Json, device: torch.device) -> None:
        starts = {path: start_of(leaf) for path, leaf in leaves(space)}
        if described.get("interface"):
            # A Box of integers that has a mask counts from its lower bound.
            for (path, leaf), decoding in zip(
                leaves(space), json.loads(described["interface"])["decoding"], strict=True
            ):
                if isinstance(leaf, spaces.Box) and decoding["start"]:
                    starts[path] = leaf.low
        super().__init__(space, starts, device)
        self.names = {path: "action" + "".join(f"[{key!r}]" for key in path) for path in self.leaves}
        self.widths = [size(leaf) for leaf in self.leaves.values()]
        # The bounds of each value of a row, and whether it must lie within them. The trainer clips the other values.
        limits = [limits_of(leaf, starts[path]) for path, leaf in self.leaves.items()]
        self.low, self.high, self.is_choice, self.is_integer = map(np.concatenate, zip(*limits, strict=True))
        self.least = np.where(self.is_choice, self.low, -FLOAT32_MAX)
        self.most = np.where(self.is_choice, self.high, FLOAT32_MAX)

    def unpack(self, rows: Tensor) -> Any:
        return self.nest(
            list(rows.split_with_sizes(self.widths, -1)) if len(self.widths) > 1 else [rows], rows.shape[:-1]
        )

    def checked_leaves(self, action: Any, rows: int) -> list[Tensor]:
        """Checks the types and shapes of what `act` returned, and returns its leaves, counted from 0."""
        found = []
        for path, (leaf_shape, dtype) in self.layouts.items():
            value, shape, is_discrete = find(action, path), (rows, *leaf_shape), dtype == torch.int64
            if not isinstance(value, Tensor) or value.shape != shape or (is_discrete and value.is_floating_point()):
                raise UsageError(
                    f"act returned {describe_value(value)} as {self.names[path]}; for {rows} environments and the "
                    f"space {self.leaves[path]!s:.200} it must be {'an int64' if is_discrete else 'a float32'} tensor "
                    f"of the shape {list(shape)}"
                )
            found.append(value.to(self.device).float().round() - self.starts[path] if path in self.starts else value)
        return found

    def pack(self, action: Any, rows: int) -> bytes:
        """Returns the rows on the host, after checking that every choice exists and every other value is finite."""
        leaves = (leaf if leaf.dtype in NUMPY_TYPES else leaf.float() for leaf in self.checked_leaves(action, rows))
        packed = np.concatenate([leaf.numpy(force=True).reshape(rows, -1) for leaf in leaves], 1, dtype=np.float32)
        is_valid = (packed >= self.least) & (packed <= self.most)
        if not is_valid.all():
            row, column = np.argwhere(~is_valid)[0]
            index = int(np.searchsorted(np.cumsum(self.widths), column, side="right"))
            path, leaf = list(self.leaves.items())[index]
            value = packed[row, column]
            if path in self.starts:
                value += self.starts[path].reshape(-1)[column - sum(self.widths[:index])].item()
            raise UsageError(f"act returned {value:g} in {self.names[path]}, which is not in the space {leaf!s:.200}")
        return packed.tobytes()


def find(value: Any, path: Path) -> Any:
    """Returns the part of a nested value at `path`, or None if there is none."""
    for key in path:
        keys = value if isinstance(value, Mapping) else range(len(value)) if isinstance(value, tuple | list) else ()
        value = value[key] if key in keys else None
    return value


def limits_of(leaf: Space, start: Any) -> tuple[Array, Array, Array, Array]:
    """Returns the bounds of each value of an action's leaf, whether it is a choice, and whether it is an integer."""
    low, high = np.zeros(size(leaf)), np.ones(size(leaf))
    if isinstance(leaf, spaces.Box):
        offset = 0 if start is None else np.ravel(start)
        low, high = leaf.low.ravel().astype(float) - offset, leaf.high.ravel().astype(float) - offset
    elif isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        high = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1.0
    is_choice = not isinstance(leaf, spaces.Box) or start is not None
    return low, high, np.full(len(low), is_choice), np.full(len(low), np.dtype(leaf.dtype).kind != "f")
