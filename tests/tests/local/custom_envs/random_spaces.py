"""An environment with random nested spaces, which records its observations and the actions that it receives."""

import os
import pickle

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

BOXES = [
    (np.float32, -3, 7),
    (np.float32, -np.inf, np.inf),
    (np.float32, -4e7, 2e7),
    (np.float64, 0.1, 0.3),
    (np.float64, 1e9, 1e9 + 1),
    (np.float16, -2, 2),
    (np.int8, -9, 4),
    (np.uint8, 3, 200),
    (np.uint16, 0, 900),
    (np.int64, -5e6, 5e6),
    (np.bool_, 0, 1),
]
# Each entry is an action space and the shape of its mask.
MASKS = [
    (Discrete(5, start=-2), (5,)),
    (MultiDiscrete([3, 4, 2], start=[5, 0, -1]), (3, 4, 2)),
    (Box(1, 4, (3,), np.int32), (3, 4)),
    (MultiBinary((2, 2)), (8,)),
]


def random_space(rng, depth):
    shape = [(), (3,), (2, 2), (1, 2, 2)][rng.integers(4)]
    kind = rng.integers(5, 7) if depth == 2 else rng.integers(7 if depth else 5)
    if kind < 2:
        dtype, low, high = BOXES[rng.integers(len(BOXES))]
        return Box(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, dtype)
    shape = shape or (1,)
    if kind == 2:
        return Discrete(rng.integers(2, 6), start=rng.integers(-3, 4))
    if kind == 3:
        return MultiDiscrete(
            rng.integers(2, 5, shape), [np.int64, np.int32][rng.integers(2)], start=rng.integers(-3, 4, shape)
        )
    if kind == 4:
        return MultiBinary(shape)
    parts = [random_space(rng, depth - 1) for _ in range(rng.integers(2, 5))]
    parts.insert(rng.integers(len(parts)), Box(0, 1, (0,)) if rng.random() < 0.3 else random_space(rng, 0))
    return Tuple(parts) if kind == 5 else Dict(list(zip(["z", 7, "a.b", "m", "b"], parts, strict=False)))


class Random(gymnasium.Env):
    """With an odd seed, part of the action has a mask.

    The mask is in the observation if `seed % 4 == 3`, and otherwise in the info.
    """

    def __init__(self, seed):
        rng, self.mask_space = np.random.default_rng(seed), None
        self.observation_space, self.action_space = random_space(rng, 2), random_space(rng, 2)
        if seed % 2:
            masked, shape = MASKS[(seed // 2 + seed // 8) % len(MASKS)]
            self.mask_space, self.is_observed = Box(0, 1, shape, np.int8), seed % 4 == 3
            if self.is_observed:
                self.observation_space = Dict(a=self.observation_space, action_mask=self.mask_space)
            self.action_space = masked if self.is_observed else Tuple([self.action_space, masked])

    def observe(self):
        info = {"action_mask": (None, self.mask_space.sample())} if self.mask_space and not self.is_observed else {}
        self.observed = (self.observation_space.sample(), info)
        return self.observed

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            for space in filter(None, [self.observation_space, self.mask_space]):
                space.seed(seed)
        self.episode = []
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.episode.append((*self.observed, action))
        if (terminated := len(self.episode) == 5) and (episode_log := os.environ.get("EPISODE_LOG")):
            with open(episode_log, "ab", buffering=0) as file:
                file.write(pickle.dumps(self.episode))
        observation, info = self.observe()
        return observation, float(len(str(action)) % 3), terminated, False, info
