"""Environments whose every observation can be predicted, and one that records the actions that it is given."""

import json

import gymnasium
import numpy as np
from gymnasium import spaces


class Clock(gymnasium.Env):
    """Episodes terminate after 5 steps and are cut off after 3 in turn. An observation echoes the last action."""

    observation_space = spaces.Dict(
        {
            "time": spaces.Discrete(6, start=10),
            "length": spaces.Box(3, 5, (), np.float64),
            "parts": spaces.Tuple([spaces.Box(0, 255, (3,), np.uint8), spaces.MultiDiscrete([[6, 6], [6, 6]])]),
            "echo": spaces.Box(np.float32([-1, 0]), np.float32([1, 3e6])),
        }
    )
    action_space = spaces.Dict({"choice": spaces.Discrete(3, start=-1), "force": spaces.Box(10, 3e6, (1,))})
    length = 3

    def observe(self, echo):
        parts = (np.full(3, 200 + self.time, np.uint8), np.full((2, 2), self.time))
        return {"time": 10 + self.time, "length": float(self.length), "parts": parts, "echo": np.float32(echo)}

    def reset(self, *, seed=None, options=None):
        self.time, self.length = 0, 8 - self.length
        return self.observe([0, 0]), {}

    def step(self, action):
        self.time += 1
        ends = self.time == self.length
        observation = self.observe([action["choice"], action["force"][0]])
        return observation, float(self.time), ends and self.length == 5, ends and self.length == 3, {}


class Recorded(gymnasium.Env):
    """Random observations, whatever the actions. Each action is appended to `log` with the observation before it."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, continuous, log=None):
        self.action_space = spaces.Box(-np.inf, np.inf, (2,)) if continuous else spaces.Discrete(3)
        self.log = log

    def observe(self):
        self.last = self.np_random.normal([5, 0, -1], [2, 1, 0.1]).astype(np.float32)
        return self.last

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        if self.log:
            with open(self.log, "a") as log:
                log.write(json.dumps([self.last.tolist(), np.asarray(action).tolist()]) + "\n")
        reward, ending = float(np.sum(action) * self.last[1] + 3), self.np_random.random()
        return self.observe(), reward, ending < 0.1, ending > 0.9, {}
