"""Lists the exported policy's inputs and outputs: the environment's own arrays, under the model's names.

`rljob/worker/interface.py` describes how the two differ. A built-in environment has no such description, and neither
has one that can no longer be made, so its spaces are the model's.
"""

import math
from collections.abc import Iterator
from typing import Any

MASK = "action_mask"
Json = dict[str, Any]


def dtype_of(array: Json) -> str:
    """PyTorch has few operations on the wider unsigned types, so those travel as int64."""
    return "int64" if array["dtype"] in ("uint16", "uint32", "uint64") else str(array["dtype"])


def leaves(outline: Json) -> Iterator[Json]:
    """Yields the arrays of a space depth first, except for empty ones."""
    if "shape" in outline:
        yield from [outline] * (math.prod(outline["shape"]) > 0)
    for part in outline.get("tuple", [part for _, part in outline.get("dict", [])]):
        yield from leaves(part)


def inputs(structure: Json) -> list[Json]:
    """Returns the input arrays. Each has a `path`, a `shape` and a `dtype`. A discrete one may have a `start`."""
    arrays: list[Json] = structure["observations"]
    if (interface := structure["interface"]) is None:
        return arrays
    space = interface["observation"]
    if mask := interface["mask"]:
        entries = dict(space.get("dict", [["observation", space]]))
        given = entries.get(MASK, {})
        # Any other mask is flattened, and says 0 or 1, before it reaches the graph.
        is_plain = "shape" in given and not given["dtype"].startswith("float")
        flat = {"shape": [sum(size for _, size in mask["parts"])], "dtype": "int8"}
        entries = (entries if given else {MASK: flat, **entries}) | {MASK: given if is_plain else flat}
        space = {"dict": list(entries.items())}
    return [{**leaf, "path": array["path"]} for array, leaf in zip(arrays, leaves(space), strict=True)]


def outputs(structure: Json) -> list[Json]:
    """Returns the output arrays. Each also has the `width` of its part of the model's action, and how to decode it."""
    arrays = [{**array, "width": math.prod(array["shape"])} for array in structure["actions"]]
    if (interface := structure["interface"]) is None:
        return arrays
    parts = zip(arrays, leaves(interface["action"]), interface["decoding"], strict=True)
    return [{**array, **leaf, **decoding} for array, leaf, decoding in parts]


def nest(space: Json, names: Iterator[str]) -> Any:
    if "dict" in space:
        return {key: nest(child, names) for key, child in space["dict"]}
    return [nest(child, names) for child in space["tuple"]] if "tuple" in space else next(names)
