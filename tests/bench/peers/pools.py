"""EnvPool, the fastest source of both tasks, with resets in the step that ends an episode."""

from typing import Any

import envpool
import numpy as np
from signals import PONG


class Pool:
    def __init__(self, count: int, seed: int) -> None:
        task, threads = ("Pong-v5", 2) if PONG else ("CartPole-v1", 1)
        self.pool = envpool.make(task, env_type="gymnasium", num_envs=count, num_threads=threads, seed=seed)
        self.observation_space, self.action_space = self.pool.observation_space, self.pool.action_space

    def reset(self, **_: Any) -> Any:
        return self.pool.reset()[0], {}

    def step(self, action: Any) -> Any:
        observations, rewards, terminated, truncated, _ = self.pool.step(action)
        if (ended := np.flatnonzero(terminated | truncated)).size:
            observations[ended] = self.pool.reset(ended)[0]
        return observations, rewards, terminated, truncated, {}
