"""Patches the vector environments of EnvPool and ALE while a factory makes them.

EnvPool ignores the seed of `reset`, and ALE clips rewards before Python sees them. Neither can be changed later.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np


def create(factory: Callable[[], Any], seed: int) -> Any:
    """Calls `factory` with the patches in place.

    A library can be patched only once it is imported, so a call that was the first to import one is repeated.
    """
    while True:
        registration = sys.modules.get("envpool.registration")
        ale = sys.modules.get("ale_py")
        with ExitStack() as stack:
            if registration:
                stack.enter_context(
                    patched(registration.registry, "make", partial(make_seeded, registration.registry.make, seed))
                )
            if ale and hasattr(ale, "ALEVectorInterface"):
                stack.enter_context(
                    patched(ale, "ALEVectorInterface", partial(AleVectorInterface, ale.ALEVectorInterface))
                )
            env = factory()
        is_vector = type(getattr(env, "unwrapped", None)).__module__ == "ale_py.vector_env"
        missed_envpool = not registration and "envpool.registration" in sys.modules
        missed_ale = not ale and is_vector
        if not (missed_envpool or missed_ale):
            return env
        env.close()


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def make_seeded(make: Callable[..., Any], seed: int, /, *args: Any, **kwargs: Any) -> Any:
    """Calls EnvPool's `make` with a seed that mixes `seed` with the factory's, which is the same for every copy."""
    given = kwargs.pop("env_seed", kwargs.get("seed"))
    given = np.ravel(0 if given is None else given) % 2**32
    return make(*args, **kwargs | {"seed": int(np.random.default_rng([seed, *given.tolist()]).integers(2**30))})


class AleVectorInterface:
    """Wraps ALE's vector interface to put the raw reward and the game's end in `info`, under EnvPool's key names."""

    def __init__(self, make: Callable[..., Any], **options: Any) -> None:
        # `episodic_life` would restart the game when a life is lost. With `life_loss_info` the game continues.
        self.clips_rewards = options["reward_clipping"]
        self.ends_at_life_loss = options["episodic_life"] or options["life_loss_info"]
        self.inner = make(
            **options | {"reward_clipping": False, "episodic_life": False, "life_loss_info": self.ends_at_life_loss}
        )
        self.lives = np.zeros(options["num_envs"])

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def recv(self) -> Any:
        observations, rewards, terminated, truncated, infos = self.inner.recv()
        lost_a_life = self.ends_at_life_loss & (infos["lives"] > 0) & (infos["lives"] < self.lives[infos["env_id"]])
        self.lives[infos["env_id"]] = infos["lives"]
        infos |= {"reward": rewards, "terminated": terminated & ~lost_a_life}
        return observations, rewards.clip(-1, 1) if self.clips_rewards else rewards, terminated, truncated, infos


def is_atari(env: Any) -> bool:
    """Returns whether the `info` of a vector environment has `reward` and `terminated` for the whole Atari game."""
    return isinstance(getattr(env, "ale", None), AleVectorInterface) or "noop_max" in pool_config(env)


def pool_config(env: Any) -> dict[str, Any]:
    """Returns the configuration of an EnvPool, or an empty dictionary for any other environment."""
    return dict(env.config) if any(base.__module__.startswith("envpool.") for base in type(env).__mro__) else {}
