"""Environments for the tests of results and of resuming."""

import os
import pickle

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

SPACES = {
    "vector": (
        Box(100, 140, (5,)),
        Tuple([Box(np.float32([-1, 10]), np.float32([1, 30])), Box(0, 9, (2, 2), np.int32)]),
    ),
    "mixed": (
        Dict(
            action_mask=MultiBinary(4 + 5 + 2),
            frames=Box(0, 255, (2, 40, 36, 3), np.uint8),
            parts=Tuple([Discrete(3), MultiDiscrete([2, 4]), MultiBinary(3), Box(0, 999, (2,), np.uint16)]),
            series=Box(-3, 3, (37, 2), np.float64),
        ),
        Dict(a=Discrete(4), b=MultiDiscrete([2, 3]), c=Box(-2, 2, (1,)), d=MultiBinary(2)),
    ),
    "image": (Box(0, 255, (3, 9, 14), np.uint8), Tuple([Discrete(6), Box(-1, 1, (2,))])),
    "masked": (Dict(action_mask=MultiBinary(200), seen=Box(-3, 3, (5,))), Discrete(200)),
    "pixels": (Dict(frame=Box(0, 255, (36, 40, 3), np.uint8), seen=Box(0, 9, (2,))), Box(2, 50, (2,))),
    "own": (Dict(z=Box(-5, 9, (4,)), y=Discrete(3)), Tuple([Discrete(4), Box(-1, 1, (2,))])),
}


class RecordingEnv(gymnasium.Env):
    """Has random observations, and appends each episode's observations and actions to the file EPISODE_LOG."""

    def __init__(self, kind):
        self.observation_space, self.action_space = SPACES[kind]
        self.episodes = []

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.episodes.append([])
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        self.episodes[-1].append((self.observation, action))
        self.observation = self.observation_space.sample()
        terminated = len(self.episodes[-1]) == 6
        if terminated and (episode_log := os.environ.get("EPISODE_LOG")):
            with open(episode_log, "ab", buffering=0) as file:
                file.write(pickle.dumps(self.episodes[-1]))
        discrete = isinstance(self.action_space, Discrete)
        reward = action if discrete else gymnasium.spaces.flatten(self.action_space, action)[0]
        return self.observation, float(reward), terminated, False, {}


def save_encoder(path):
    import rljob
    import torch
    from torch import nn

    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.table = nn.BatchNorm1d(4), nn.Embedding(3, 4).requires_grad_(False)
            self.mix = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.1), nn.Tanh())

        def forward(self, observation):
            return self.mix(torch.cat([self.norm(observation["z"]), self.table(observation["y"])], 1))

    torch.manual_seed(0)
    rljob.save_encoder(Encoder(), SPACES["own"][0], path)


class Bounded(gymnasium.Env):
    """The variable BOUNDS holds the largest observed byte, the largest action and optionally the largest float."""

    def __init__(self):
        byte, action, real, *_ = map(int, f"{os.environ['BOUNDS']} 1".split())
        self.observation_space = Tuple([Box(0, byte, (1,), np.uint8), Box(-real, real, (1,))])
        self.action_space = Box(-action, action, (1,))

    def reset(self, *, seed=None, options=None):
        return ([0], [0]), {}

    def step(self, action):
        return ([0], [0]), 0.0, True, False, {}


class Peak(gymnasium.Env):
    """Episodes of one step. Whatever the actions, the first is lucky and the rest are best around episode `peak`."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def __init__(self, peak, luck=0, **unused):
        self.peak, self.luck, self.episodes = peak, luck, 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.episodes += 1
        reward = self.luck if self.episodes == 1 else -abs(self.episodes - self.peak)
        return np.zeros(1, np.float32), float(reward), True, False, {}
