"""The PettingZoo provider, which makes environments with the parallel API from a registry id, module or factory."""

import copy
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import pettingzoo
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel, turn_based_aec_to_parallel
from pettingzoo.utils.wrappers.base_parallel import BaseParallelWrapper

from . import video
from .config import EnvConfig, UnusableError, load, load_module
from .env_set import EnvSet
from .faults import missing_module
from .multi_agent import MultiAgentRunner
from .pettingzoo_returns import AecReturnTracker, ParallelReturnTracker


def make(env_set: EnvSet) -> MultiAgentRunner:
    config = env_set.config
    if config.pixels:
        raise UnusableError("environment.pixels does not apply to PettingZoo, where each agent has its own view")
    create = load(config.factory) if config.factory else factory_for(config.id or "")
    if config.video:
        create = video.with_rgb_rendering(create)
    for _ in env_set.seeds:
        env_set.add(create(**copy.deepcopy(config.kwargs)), partial(prepare, config))
    return MultiAgentRunner(env_set)


def factory_for(name: str) -> Callable[..., Any]:
    """Returns the factory for a registry id or for a task's module."""
    if re.search(r"[/:]|-v\d+$", name):
        return registered(name)
    module = load_module(name)
    create: Callable[..., Any] | None = getattr(module, "parallel_env", None) or getattr(module, "env", None)
    if not callable(create):
        raise UnusableError("the module has neither parallel_env nor env; name a task's module, or a factory")
    return create


def registered(name: str) -> Callable[..., Any]:
    module, _, name = name.rpartition(":")
    if module:
        load_module(module)
    if not hasattr(pettingzoo, "make"):
        raise UnusableError(f"PettingZoo {pettingzoo.__version__} has no registry; upgrade it, or name the module")
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    def create(**kwargs: Any) -> Any:
        try:
            try:
                spec = pettingzoo.spec("parallel", name)
            except PettingZooRegistryError:
                return pettingzoo.make("aec", name, **kwargs)
            return pettingzoo.make("parallel", spec, **kwargs)
        except PettingZooRegistryError as error:
            if missing_module(error):
                raise
            hint = "" if module else f" If a module registers it, write the id as module:{name}."
            raise UnusableError(f"{error}{hint}") from None

    return create


def prepare(config: EnvConfig, env: Any) -> Any:
    """Applies the manifest's wrappers, and converts the result to the parallel API.

    The wrappers receive a turn-based game as an `AECEnv`, and any other game as a `ParallelEnv`.
    """
    if isinstance(env, AECEnv) and getattr(env, "metadata", {}).get("is_parallelizable"):
        env = aec_to_parallel(env)
    if not getattr(env, "possible_agents", None):
        raise UnusableError(f"a {type(env).__name__} has no possible_agents; use an environment that lists them all")
    if config.wrappers:
        env = AecReturnTracker(env) if isinstance(env, AECEnv) else ParallelReturnTracker(env)
    for wrapper in config.wrappers:
        env = load(wrapper["name"])(env, **copy.deepcopy(wrapper["kwargs"]))
    if isinstance(env, AECEnv):
        # PettingZoo's conversion reads `metadata`, though the API does not require it.
        if not hasattr(env, "metadata"):
            env.metadata = {}
        env = turn_based_aec_to_parallel(env)
    return RecordVideo(env, config.video) if config.video else env


class RecordVideo(BaseParallelWrapper[Any, Any, Any]):
    def __init__(self, env: Any, path: str) -> None:
        super().__init__(env)
        self.recorder = video.VideoRecorder(path, env.render, env.metadata)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        result = self.env.reset(*args, **kwargs)
        self.recorder.begin()
        return result

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.recorder.capture_frame()
        return result
