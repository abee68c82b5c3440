"""Walks and edits a stack of wrappers."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

Env: TypeAlias = gymnasium.Env[Any, Any]
Wrapper: TypeAlias = gymnasium.Wrapper[Any, Any, Any, Any]


def wrappers(env: Any) -> Iterator[Any]:
    """Yields the Gymnasium wrappers of a single or vector environment, outermost first."""
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env


def replace(stack: Any, layer: Any, replacement: Any) -> Any:
    """Puts `replacement` where `layer` is, and returns the top of the stack."""
    for wrapper in wrappers(stack):
        if wrapper.env is layer:
            wrapper.env = replacement
            return stack
    return replacement


def inner_layers(layer: Any) -> list[Any]:
    """Returns what a Gymnasium, PettingZoo or SuperSuit wrapper wraps, or a `SyncVectorEnv`'s sub-environments."""
    if isinstance(layer, SyncVectorEnv):
        return list(layer.envs)
    attributes = getattr(layer, "__dict__", {})
    return [attributes[name] for name in ("env", "aec_env", "par_env") if hasattr(attributes.get(name), "step")][:1]


def all_layers(env: Any) -> Iterator[Any]:
    """Yields every layer of `env` that lives in this process, outermost first."""
    yield env
    for inner in inner_layers(env):
        if inner is not env:
            yield from all_layers(inner)


def sub_envs_have(layer: Any, name: str) -> bool:
    """Returns whether `layer` is a sync or async vector environment whose sub-environments all have the attribute."""
    return isinstance(layer, SyncVectorEnv | AsyncVectorEnv) and all(layer.call("has_wrapper_attr", name))


def in_subprocesses(layer: Any, name: str) -> bool:
    """Like `sub_envs_have`, but only for sub-environments in subprocesses, which `all_layers` cannot reach."""
    return isinstance(layer, AsyncVectorEnv) and sub_envs_have(layer, name)
