"""The environments that a worker has made, with the progress hooks and closing that all providers need."""

import inspect
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from .config import EnvConfig
from .layers import all_layers, in_subprocesses

PROGRESS_METHOD = "set_training_progress"


def progress_hooks(env: Any) -> list[Callable[[int], object]]:
    """Returns the `set_training_progress` method of each layer of `env` that defines one."""
    hooks = []
    for layer in all_layers(env):
        # The static lookup skips a wrapper that only forwards unknown attributes, which would repeat a hook.
        if inspect.getattr_static(layer, PROGRESS_METHOD, None):
            hooks.append(getattr(layer, PROGRESS_METHOD))
        elif in_subprocesses(layer, PROGRESS_METHOD):
            hooks.append(partial(layer.call, PROGRESS_METHOD))
    return hooks


class EnvSet:
    """A worker's environments. A provider adds one for each seed. `env_steps` is the job's step count."""

    def __init__(self, config: EnvConfig, seeds: list[int], env_steps: int) -> None:
        self.config, self.seeds, self.env_steps = config, seeds, env_steps
        # Holds an environment before it is wrapped too, so that it is closed even if a wrapper fails.
        self.envs: list[Any] = []
        self.hooks: list[Callable[[int], object]] = []

    def add(self, env: Any, wrap: Callable[[Any], Any]) -> None:
        self.envs.append(env)
        self.envs[-1] = wrap(env)
        for hook in progress_hooks(self.envs[-1]):
            hook(self.env_steps)
            self.hooks.append(hook)

    def set_progress(self, env_steps: int) -> None:
        if env_steps != self.env_steps:
            self.env_steps = env_steps
            for hook in self.hooks:
                hook(env_steps)

    def close(self) -> None:
        """Closes every environment, even if closing one of them fails."""
        for env in self.envs:
            try:
                getattr(env, "close", lambda: None)()
            except Exception:
                traceback.print_exc()
        self.envs, self.hooks = [], []
