"""What the user asked for, and finding the code that it names."""

import difflib
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypedDict


class UnusableError(Exception):
    """No retry can help. The message says what to install or change."""


class Wrapper(TypedDict):
    name: str
    kwargs: dict[str, Any]


class Size(TypedDict):
    width: int
    height: int


@dataclass(frozen=True)
class Recipe:
    provider: str
    id: str | None
    factory: str | None
    kwargs: dict[str, Any]
    wrappers: list[Wrapper]
    atari_preprocessing: bool
    pixels: Size | None
    info_keys: list[str]
    video: str | None
    paths: list[str]


def load_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.replace("-", "_").split(".")):
        raise UnusableError(f"{name!r} is not the name of a Python module, such as package.module")
    return importlib.import_module(name)


def load(reference: str) -> Callable[..., Any]:
    """The function or class that `module:name` names."""
    module, _, path = reference.partition(":")
    if not path:
        raise UnusableError(f"{reference!r} must have the form module:name")
    found: Any = load_module(module)
    for name in path.split("."):
        if not hasattr(found, name):
            close = difflib.get_close_matches(name, dir(found), n=1)
            fix = f"did you mean {close[0]}?" if close else "correct the name"
            raise UnusableError(f"the module {module} has no {path!r}; {fix}")
        found = getattr(found, name)
    if not callable(found):
        raise UnusableError(f"{reference} is not a function or class")
    function: Callable[..., Any] = found
    return function
