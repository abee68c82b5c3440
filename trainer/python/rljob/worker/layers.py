"""Reaches into a stack of Gymnasium wrappers."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import gymnasium

Env: TypeAlias = gymnasium.Env[Any, Any]
Wrapper: TypeAlias = gymnasium.Wrapper[Any, Any, Any, Any]


def wrappers(env: Env) -> Iterator[Wrapper]:
    """Outermost first."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def replace(stack: Env, layer: Env, replacement: Env) -> Env:
    """Puts `replacement` where `layer` is, and returns the top of the stack."""
    for wrapper in wrappers(stack):
        if wrapper.env is layer:
            wrapper.env = replacement
            return stack
    return replacement
