"""Walks, compares and serializes Gymnasium's spaces, in the forms that `rljob_core::space` and exports use."""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .config import EnvConfig, UnusableError

Space: TypeAlias = spaces.Space[Any]
Array: TypeAlias = NDArray[Any]
Path: TypeAlias = tuple[Any, ...]


def size(space: Space) -> int:
    return math.prod(space.shape or ())


def parts(space: Any) -> list[tuple[Any, Space]]:
    """Returns the parts of a Dict or Tuple, each with its key."""
    return list(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def children(space: Space) -> list[tuple[Any, Space]]:
    """Like `parts`, but without empty arrays, which some DeepMind Control tasks have."""
    return [(key, child) for key, child in parts(space) if size(child)]


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """Yields the leaves depth first, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in children(space):
            yield from leaves(child, (*path, key))
    else:
        yield path, space


def describe(space: Space, observed: bool = False) -> dict[str, Any]:
    """Serializes a space as the model sees it.

    The model uses an observation's bounds only for uint8. Other bounds are left out, so they may differ between copies,
    as when data sets them.
    """
    if isinstance(space, spaces.Dict):
        return {"dict": [[str(key), describe(child, observed)] for key, child in children(space)]}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [describe(child, observed) for _, child in children(space)]}
    if isinstance(space, spaces.Box):
        unused = observed and space.dtype != np.uint8
        bounds = {"low": [None] if unused else bound(space.low), "high": [None] if unused else bound(space.high)}
        return {"box": {"dtype": np.dtype(space.dtype).name, "shape": list(map(int, space.shape)) or [1], **bounds}}
    if isinstance(space, spaces.Discrete):
        return {"discrete": int(space.n)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"multi_discrete": space.nvec.ravel().tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"multi_binary": int(size(space))}
    raise UnusableError(
        f"the space {type(space).__name__} is not supported; add a wrapper that removes it or turns it into "
        "Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict"
    )


def serialize(space: Space, observed: bool = False) -> dict[str, Any]:
    """Serializes a space exactly as the environment has it, except for an observation's bounds."""
    if isinstance(space, spaces.Dict):
        keys = [key if type(key) is int else str(key) for key, _ in parts(space)]
        return {"dict": [[key, serialize(part, observed)] for key, part in zip(keys, space.values(), strict=True)]}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [serialize(part, observed) for part in space.spaces]}
    leaf: dict[str, Any] = {"shape": list(map(int, space.shape or ())), "dtype": np.dtype(space.dtype).name}
    if isinstance(space, spaces.Box):
        bounds = {} if observed or not size(space) else {"low": bound(space.low), "high": bound(space.high)}
        return {"kind": "Box", **leaf, **bounds}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", **leaf}
    kind = "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete"
    return {"kind": kind, **leaf, "sizes": sizes_of(space), "start": np.ravel(getattr(space, "start", 0)).tolist()}


def deserialize(serialized: dict[str, Any]) -> Space:
    """Rebuilds the space that `serialize` wrote."""
    if "dict" in serialized:
        return spaces.Dict([(key, deserialize(part)) for key, part in serialized["dict"]])
    if "tuple" in serialized:
        return spaces.Tuple(map(deserialize, serialized["tuple"]))
    kind, shape, dtype = serialized["kind"], tuple(serialized["shape"]), np.dtype(serialized["dtype"])
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape)
    if kind == "Discrete":
        return spaces.Discrete(serialized["sizes"][0], start=serialized["start"][0])
    if kind == "MultiDiscrete":
        sizes, start = (np.reshape(serialized[name], shape) for name in ("sizes", "start"))
        return spaces.MultiDiscrete(sizes, dtype.type, start=start)
    limits = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        limits = (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def read_bound(name: str, limit: Any) -> Array:
        given = serialized.get(name, [None])
        values = [limit if value is None or value == float(limit) else value for value in given]
        return np.resize(np.array(values, dtype), shape)

    return spaces.Box(read_bound("low", limits[0]), read_bound("high", limits[1]), shape, dtype.type)


def bound(values: Array) -> list[float | None]:
    """Returns a bound as a list, with one entry if all elements are equal. None means infinity, which JSON lacks."""
    flat = values.ravel().astype(np.float64)
    distinct = flat[:1] if (flat == flat[:1]).all() else flat
    return [value if math.isfinite(value) else None for value in distinct.tolist()]


def same(candidates: Sequence[Space], observed: bool = False) -> bool:
    """Returns whether the spaces look the same to the model, and their discrete values start at the same numbers."""

    def signature(space: Space) -> object:
        return describe(space, observed), [np.asarray(start_of(leaf)).tolist() for _, leaf in leaves(space)]

    first = signature(candidates[0])
    return all(signature(other) == first for other in candidates[1:])


def shared(candidates: Sequence[Space], observed: bool = False) -> Space:
    """Returns the space that all copies of an environment have, and raises `UnusableError` if they differ."""
    for other in candidates[1:]:
        if not same([candidates[0], other], observed):
            raise UnusableError(f"its copies must have one space, but have {candidates[0]!s:.200} and {other!s:.200}")
    return candidates[0]


def agreed_bounds(spaces_by_copy: Iterable[Iterable[Space]], config: EnvConfig) -> str | None:
    """Returns the bounds of the copies' observation spaces as text, or None if the copies' bounds differ.

    The text is kept short, unless `rljob/host/spaces.py` will read the bounds back for an agent in Python.
    """
    limit = 1_000_000 if config.python_agent else 2000

    def text_of(copy_spaces: Iterable[Space]) -> str:
        boxes = [leaf for space in copy_spaces for _, leaf in leaves(space) if isinstance(leaf, spaces.Box)]
        text = "; ".join(f"{bound(box.low)} to {bound(box.high)}" for box in boxes).replace("None", "unbounded")
        return text if len(text) < limit else f"{text[:1000]}... (checksum {zlib.crc32(text.encode()):08x})"

    first, *others = map(text_of, spaces_by_copy)
    return first if all(other == first for other in others) else None


def start_of(leaf: Space) -> Any:
    """Returns a discrete space's first value, or None if that is 0."""
    start = getattr(leaf, "start", 0)
    return start if np.any(start) else None


def sizes_of(leaf: Space) -> list[int]:
    """Returns how many values each element can take. The list is empty for real numbers and unbounded integers."""
    if isinstance(leaf, spaces.Discrete):
        return [int(leaf.n)]
    if isinstance(leaf, spaces.MultiDiscrete):
        return list(map(int, leaf.nvec.flat))
    if isinstance(leaf, spaces.MultiBinary):
        return [2] * size(leaf)
    if isinstance(leaf, spaces.Box) and np.dtype(leaf.dtype).kind in "biu" and leaf.is_bounded():
        return [int(high) - int(low) + 1 for low, high in zip(leaf.low.flat, leaf.high.flat, strict=True)]
    return []


def choices(action: Space) -> int:
    """Returns the number of discrete choices in an action, which is the length of the model's action mask."""
    total = 0
    for _, leaf in leaves(action):
        if isinstance(leaf, spaces.Discrete):
            total += int(leaf.n)
        elif isinstance(leaf, spaces.MultiDiscrete):
            total += int(leaf.nvec.sum())
        elif isinstance(leaf, spaces.MultiBinary):
            total += size(leaf)
    return total


def row(batch: Any, index: int) -> Any:
    """Returns one environment's entry in a batch of observations."""
    if isinstance(batch, dict):
        return {key: row(value, index) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row(value, index) for value in batch)
    return batch[index]
