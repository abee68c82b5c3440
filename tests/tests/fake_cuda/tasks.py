"""Environments with spaces that no native one has."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


class Steering(gym.Env):
    """Random images and continuous actions. A time limit ends each episode after 11 steps."""

    observation_space, action_space = Box(0, 255, (36, 36, 3), np.uint8), Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)

    def step(self, action):
        self.steps += 1
        return self.observe(), float(np.sum(action)), False, self.steps == 11, {}


class Masked(Steering):
    """A dictionary of a reading and a mask that forbids one of three actions."""

    observation_space = Dict({"observation": Box(0, 1, (2,), np.float32), "action_mask": MultiBinary(3)})
    action_space = Discrete(3)

    def observe(self):
        mask = self.np_random.permutation(np.array([0, 1, 1], np.int8))
        return {"observation": self.np_random.random(2, np.float32), "action_mask": mask}
