"""Makes Gymnasium environments from an id or a factory."""

import copy
import importlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from . import atari, film, pixels, score
from .layers import Env
from .recipe import Recipe, UnusableError, load, load_module
from .single import Singles
from .vector import Totals, Vectors


def make(recipe: Recipe, seeds: list[int]) -> Singles | Vectors:
    if int(gymnasium.__version__.partition(".")[0]) < 1:
        raise UnusableError(f"Gymnasium {gymnasium.__version__} is too old; install gymnasium>=1")
    if recipe.pixels or recipe.video or "dm_control/" in (recipe.id or ""):
        pixels.choose_renderer()
    create = load(recipe.factory) if recipe.factory else registered(recipe)
    if recipe.video:
        create = film.rendering(create)
    made = [create(**copy.deepcopy(recipe.kwargs)) for _ in seeds]
    if all(isinstance(env, VectorEnv) for env in made):
        if recipe.pixels:
            raise UnusableError("environment.pixels does not apply to a VectorEnv; render in the factory")
        if recipe.video:
            raise UnusableError("--video does not apply to a VectorEnv")
        totals = [Totals(env) for env in made] if recipe.wrappers else []
        envs = [wrap(env, recipe, "gymnasium.wrappers.vector") for env in totals or made]
        return Vectors(envs, totals, seeds, recipe.info_keys)
    for env in made:
        if not isinstance(env, gymnasium.Env):
            hint = "; set environment.provider to pettingzoo" if hasattr(env, "possible_agents") else ""
            raise UnusableError(f"the factory returned a {type(env).__name__}, not a Gymnasium Env or VectorEnv{hint}")
    return Singles([prepare(env, recipe) for env in made], seeds, recipe.info_keys)


def registered(recipe: Recipe) -> Callable[..., Env]:
    module, _, name = (recipe.id or "").rpartition(":")
    if module:
        load_module(module)
    if name not in gymnasium.registry:
        import_family(name)
    spec = gymnasium.registry.get(name)
    defaults = pixels.arguments(spec, recipe.pixels) if spec and recipe.pixels else {}

    def create(**kwargs: Any) -> Env:
        if "render_kwargs" in defaults:
            kwargs["render_kwargs"] = defaults["render_kwargs"] | kwargs.get("render_kwargs", {})
        try:
            return gymnasium.make(name, **defaults | kwargs)
        except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
            hint = "" if module else f" If a module registers it, write the id as module:{name}."
            if "." in name and "_v" in name:
                hint = " For a PettingZoo task, set environment.provider to pettingzoo."
            raise UnusableError(f"{error}{hint}") from None

    return create


def import_family(name: str) -> None:
    """Imports the package that registers a well-known id."""
    if name.startswith("dm_control/"):
        importlib.import_module("dm_control")
        importlib.import_module("shimmy")
    elif name.startswith("ALE/") or "NoFrameskip-" in name:
        importlib.import_module("ale_py")
    elif "/" not in name:
        # It may be an Atari id of the old kind, such as Pong-v4.
        with suppress(ImportError):
            importlib.import_module("ale_py")


def prepare(env: Env, recipe: Recipe) -> tuple[Env, score.Score | None]:
    if recipe.pixels:
        env = pixels.Pixels(env, recipe.pixels)
    elif atari.applies(env, recipe):
        env = atari.preprocess(env, recipe)
    if recipe.video:
        env = film.Filmed(env, recipe.video)
    env, kept = score.keep(env, bool(recipe.wrappers))
    env = wrap(env, recipe, "gymnasium.wrappers")
    if not isinstance(env, gymnasium.Env):
        raise UnusableError(f"the wrappers returned a {type(env).__name__}, not a Gymnasium Env")
    return env, kept


def wrap(env: Any, recipe: Recipe, home: str) -> Any:
    for wrapper in recipe.wrappers:
        name, kwargs = wrapper["name"], copy.deepcopy(wrapper["kwargs"])
        if ":" not in name:
            # Gymnasium's own insist on tuples, which YAML does not have.
            kwargs = {key: tuple(value) if isinstance(value, list) else value for key, value in kwargs.items()}
            name = f"{home}:{name}"
        env = load(name)(env, **kwargs)
    return env
