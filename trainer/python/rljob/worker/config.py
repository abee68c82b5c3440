"""The environment's configuration, and loading the code that it names."""

import difflib
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypedDict

# The module of this package that makes each provider's environments.
PROVIDERS = {"gymnasium": "gymnasium_provider", "envpool": "envpool_provider", "pettingzoo": "pettingzoo_provider"}


class UnusableError(Exception):
    """No retry can help. The message says what to install or change."""


class Wrapper(TypedDict):
    name: str
    kwargs: dict[str, Any]


class Size(TypedDict):
    width: int
    height: int


@dataclass(frozen=True)
class EnvConfig:
    """How to make an environment.

    `EnvConfig::to_json` in the bridge writes these fields, and policy.json stores them.
    """

    provider: str
    id: str | None
    factory: str | None
    kwargs: dict[str, Any]
    wrappers: list[Wrapper]
    atari_preprocessing: bool
    pixels: Size | None
    info_keys: list[str]
    video: str | None
    # Where the user's modules and data may be, in order of preference.
    paths: list[str]
    # Whether the manifest sets `atariPreprocessing: true` itself.
    expects_atari: bool = False
    # Whether the trainer's normalizers are on.
    normalizes_observations: bool = True
    uses_symlog: bool = False
    normalizes_returns: bool = True
    # Whether the run began under the first release. Its model needs the environment as that release presented it.
    first_release: bool = False
    # Whether the agent is written in Python. It gets whole bounds, and acts in the environment's own units.
    python_agent: bool = False
    # Whether an episode that terminates has a final observation.
    keeps_terminal: bool = False


def load_module(name: str) -> ModuleType:
    # Python versions of native tasks are in this package, which has another name in a worker.
    if name == ".native":
        return importlib.import_module(name, __package__)
    if not all(part.isidentifier() for part in name.replace("-", "_").split(".")):
        raise UnusableError(f"{name!r} is not the name of a Python module, such as package.module")
    return importlib.import_module(name)


def load(reference: str) -> Callable[..., Any]:
    """Returns the function or class that `module:name` names."""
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
