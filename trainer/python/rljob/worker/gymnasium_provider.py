"""The Gymnasium provider, which makes environments from an id or a factory."""

import copy
import importlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from . import atari, masks, normalizers, pixels, returns, user_warnings, vector_patches, vector_returns, video
from .config import EnvConfig, UnusableError, Wrapper, load, load_module
from .env_set import EnvSet, progress_hooks
from .layers import Env
from .results import unpack
from .single import SingleEnvRunner
from .vector import VectorEnvRunner


def make(env_set: EnvSet) -> SingleEnvRunner | VectorEnvRunner:
    config = env_set.config
    if int(gymnasium.__version__.partition(".")[0]) < 1:
        raise UnusableError(f"Gymnasium {gymnasium.__version__} is too old; install gymnasium>=1")
    if config.pixels or config.video or "dm_control/" in (config.id or ""):
        pixels.choose_renderer()
    factory = load(config.factory) if config.factory else registered(config)
    if config.video:
        factory = video.with_rgb_rendering(factory)

    def create(seed: int) -> Any:
        return vector_patches.create(lambda: factory(**copy.deepcopy(config.kwargs)), seed)

    first = create(env_set.seeds[0])
    is_vector = isinstance(first, VectorEnv)
    frame_skip = atari.FrameSkip()
    if atari.is_game(first) and (config.factory or config.wrappers):
        frame_skip = atari.measure_frame_skip(first, config, partial(wrap_spare, env_set.env_steps))
        first = create(env_set.seeds[0])
    elif atari.is_game(first):
        frame_skip = atari.plain_frame_skip(first, config)
    if config.expects_atari and not frame_skip.is_preprocessed:
        user_warnings.warn(
            "environment.atariPreprocessing", "it has no effect, since it applies only to a raw Atari screen"
        )

    prepare = partial(prepare_vector, config) if is_vector else partial(prepare_single, config, frame_skip)
    for index, seed in enumerate(env_set.seeds):
        env_set.add(create(seed) if index else first, prepare)
        normalizers.replace_wrappers(env_set.envs[-1], config)
    return VectorEnvRunner(env_set) if is_vector else SingleEnvRunner(env_set, frame_skip)


def registered(config: EnvConfig) -> Callable[..., Env]:
    """Returns a factory for the registered id, after importing the module that registers it."""
    module, _, name = (config.id or "").rpartition(":")
    if module:
        load_module(module)
    if name not in gymnasium.registry:
        import_family(name)
    spec = gymnasium.registry.get(name)
    defaults = pixels.arguments(spec, config.pixels) if spec and config.pixels else {}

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


def prepare_vector(config: EnvConfig, env: Any) -> Any:
    if config.pixels:
        raise UnusableError("environment.pixels does not apply to a VectorEnv; render in the factory")
    if config.video:
        raise UnusableError("--video does not apply to a VectorEnv")
    return wrap(vector_returns.insert_tracker(env), config.wrappers, "gymnasium.wrappers.vector")


def prepare_single(config: EnvConfig, frame_skip: atari.FrameSkip, env: Any) -> Env:
    if not isinstance(env, gymnasium.Env):
        hint = "; set environment.provider to pettingzoo" if hasattr(env, "possible_agents") else ""
        raise UnusableError(f"the factory returned a {type(env).__name__}, not a Gymnasium Env or VectorEnv{hint}")
    if config.pixels:
        env = pixels.PixelObservation(env, config.pixels)
    elif frame_skip.user_skips:
        env = atari.ScreenPreprocessing(wrap(env, config.wrappers[: frame_skip.earlier_wrappers]), frame_skip.frames)
    elif frame_skip.is_preprocessed:
        env = atari.preprocess(env, config)
    if config.video:
        env = video.RecordVideo(env, config.video)
    env = wrap(returns.insert_tracker(env, bool(config.wrappers)), config.wrappers[frame_skip.earlier_wrappers :])
    if not isinstance(env, gymnasium.Env):
        raise UnusableError(f"the wrappers returned a {type(env).__name__}, not a Gymnasium Env")
    if env.has_wrapper_attr(masks.METHOD) and config.first_release:
        masks.warn_of_first_release()
    elif env.has_wrapper_attr(masks.METHOD):
        return MaskInInfo(env)
    return env


def wrap(env: Any, wrappers: list[Wrapper], default_module: str = "gymnasium.wrappers") -> Any:
    """Applies the manifest's wrappers, innermost first. A name without a module is looked up in `default_module`."""
    for wrapper in wrappers:
        name, kwargs = wrapper["name"], copy.deepcopy(wrapper["kwargs"])
        if ":" not in name:
            # Gymnasium's wrappers require tuples, which YAML does not have.
            kwargs = {key: tuple(value) if isinstance(value, list) else value for key, value in kwargs.items()}
            name = f"{default_module}:{name}"
        env = load(name)(env, **kwargs)
    return env


def wrap_spare(env_steps: int, env: Any, wrappers: list[Wrapper]) -> Any:
    """Wraps the spare copy on which the frame skip is measured, and calls its progress hooks."""
    env = wrap(env, wrappers)
    for hook in progress_hooks(env):
        hook(env_steps)
    return env


class MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Copies the result of `action_masks()`, which is sb3-contrib's convention, into `info`."""

    def reset(self, **kwargs: Any) -> Any:
        observation, info = unpack(self.env.reset(**kwargs), 2, "reset")
        return observation, self.with_mask(info)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = unpack(self.env.step(action), 5, "step")
        # No action follows an episode's end, and an environment may be unable to say which would be legal.
        return observation, reward, terminated, truncated, info if terminated or truncated else self.with_mask(info)

    def with_mask(self, info: Any) -> Any:
        source = self.env.get_wrapper_attr(masks.METHOD)
        return {masks.KEY: source() if callable(source) else source, **(info or {})}
