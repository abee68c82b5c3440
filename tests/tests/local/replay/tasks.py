"""Tasks for the agents with replay."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Patience(gymnasium.Env):
    """Waiting pays 1 and could go on forever, but for a time limit of two steps. Leaving pays 3 and ends the episode.

    An agent that took the time limit for the end would leave. One that bootstraps from the final observation waits.
    """

    def __init__(self, continuous):
        self.observation_space = Box(0, 1, (1,))
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return self.np_random.random(1, np.float32)

    def step(self, action):
        self.steps += 1
        leaves = bool(np.sum(action) > 0)
        return self.observe(), 3.0 if leaves else 1.0, leaves, self.steps == 2 and not leaves, {}


class Overflow(Patience):
    """Pays one reward whose square is beyond f32."""

    total_steps = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.total_steps += 1
        return observation, 1e30 if self.total_steps == 150 else reward, *rest
