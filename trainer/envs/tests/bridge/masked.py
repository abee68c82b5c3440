"""One action mask in each supported form. The reward is the action's values, read as the digits of a number."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

FORMS = {
    "flat": (MultiDiscrete([2, 3]), np.array([0, 1, 1, 0, 1], bool)),
    "tuple": (MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1]))),
    "additive": (MultiDiscrete([2, 3]), np.float32([-np.inf, 0, 0, -np.inf, 0])),
    "all added": (Discrete(2), np.float32([0, 0])),
    "padded": (MultiDiscrete([3, 2]), np.array([[0, 1, 1], [0, 1, 0]])),
    "dictionary": (Dict(a=Discrete(2), b=Box(0, 1, (1,)), c=Discrete(3)), {"a": None, "c": np.int8([1, 0, 0])}),
    "joint": (MultiDiscrete([2, 3], start=[1, 1]), np.array([[0, 1, 1], [0, 1, 0]])),
    "integers": (Box(1, 3, (2,), np.int32), np.array([[0, 1, 1], [0, 1, 0]])),
    "pairs": (MultiBinary(2), np.array([0, 1, 1, 1], bool)),
    "no bits": (MultiBinary(2), np.float32([0, 0])),
    "ternary": (MultiBinary(3), np.int8([0, 1, 2])),
    "short": (MultiDiscrete([2, 3]), np.ones(4)),
    "continuous": (Box(0, 1, (2,)), np.ones(2)),
}


class Masked(gym.Env):
    observation_space = Discrete(2)

    def __init__(self, form, source="action_mask"):
        (self.action_space, self.mask), self.source = FORMS[form], source
        if source == "method":
            self.action_masks = lambda: self.mask
        if source == "observation":
            low, high = (-np.inf, 0) if form == "additive" else (0, 2)
            self.observation_space = Dict(
                action_mask=Box(low, high, self.mask.shape, self.mask.dtype), seen=Discrete(2)
            )

    def reset(self, *, seed=None, options=None):
        return {"action_mask": self.mask, "seen": 0} if self.source == "observation" else 0, {self.source: self.mask}

    def step(self, action):
        assert action in self.action_space, action
        digits = int("".join(map(str, action))) if isinstance(action, np.ndarray) else 0
        observation, info = self.reset()
        return observation, digits, False, False, {"action_mask": self.mask} if self.source == "late" else info


def vector(asynchronous):
    return (gym.vector.AsyncVectorEnv if asynchronous else gym.vector.SyncVectorEnv)([lambda: Masked("flat", "method")])
