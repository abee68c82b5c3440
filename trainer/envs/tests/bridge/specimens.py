"""Environments whose every step the tests can predict."""

import copy
import ctypes
import os
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper


class Counter(gym.Env):
    """Observes the steps taken, its seed's last digits and its process. Each step pays its action."""

    observation_space = spaces.Box(0, 2**24, (3,), np.float32)
    action_space = spaces.Discrete(5)

    def __init__(self, length=3, truncates=False):
        self.length, self.truncates = length, truncates

    def observe(self):
        return np.array([self.steps, self.np_random_seed % 2**24, os.getpid()], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        assert self.steps < self.length, "stepped past the end"
        self.steps += 1
        over = self.steps == self.length
        info = {"steps": self.steps, "deep": {"paid": np.float32(action)}, "word": "text"}
        return self.observe(), action, over and not self.truncates, over and self.truncates, info


gym.register("Counter-v0", Counter)


class Echo(gym.Env):
    """Observes its last action."""

    observation_space = action_space = spaces.Dict(
        a=spaces.Discrete(3, start=-1),
        b=spaces.Tuple([spaces.MultiDiscrete([4, 2], start=[10, 0]), spaces.Dict(c=spaces.MultiBinary(2))]),
        d=spaces.Box(-2, 2, (2, 1), np.float64),
        e=spaces.Box(0, 9, (), np.int16),
    )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space, action
        return action, action["a"] + action["b"][0][0], False, False, {}


class Wordy(Counter):
    observation_space = spaces.Text(5)

    def observe(self):
        return "hello"


class Masked(Counter):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.array([1, 0, 0, 1, 0], np.int8)}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": [False, True, False, False, False]}


class Faulty(Counter):
    """Goes wrong at its second step: each time, or only until the file `once` exists."""

    def __init__(self, fault, once=None):
        super().__init__()
        self.fault, self.once = fault, once and Path(once)

    def step(self, action):
        result = list(super().step(action))
        if self.steps != 2 or (self.once and self.once.exists()):
            return result
        if self.once:
            self.once.touch()
        match self.fault:
            case "raise":
                raise RuntimeError("the wheels\ncame off")
            case "segfault":
                ctypes.string_at(0)
            case "exit":
                os._exit(3)
            case "orphan":
                subprocess.Popen(["sleep", "2"], close_fds=False)
                os._exit(4)
            case "hang":
                time.sleep(600)
            case "shape":
                result[0] = np.zeros(4, np.float32)
            case "nan":
                result[0][1] = np.nan
            case "reward":
                result[1] = float("inf")
            case "flag":
                result[2] = None
            case "old":
                del result[3]
            case "print":
                os.write(1, b"\xff\0 not text\n")
                print("}{")
        return result


class Planner(Counter):
    """Looks ahead with its own `step`, draws from torch, and takes its bounds from data."""

    def __init__(self):
        import torch

        super().__init__()
        self.observation_space = spaces.Box(0, 2**24 + 100 * torch.rand(()).item(), (3,), np.float32)
        self.wage = torch.rand(()).item()

    def step(self, action, imagined=False):
        if not imagined:
            copy.copy(self).step(action, imagined=True)
        return super().step(self.wage)


class Shorter(gym.Wrapper):
    """Reads and writes an attribute of the layer beneath."""

    def __init__(self, env):
        super().__init__(env)
        env.length = env.length - 1


def vector(mode, wrapped=False):
    """The first part ends after two steps, and the second is cut off after three."""
    env = SyncVectorEnv([lambda: Counter(2), lambda: Counter(3, True)], autoreset_mode=AutoresetMode(mode))
    return VectorWrapper(env) if wrapped else env


def stock_pong():
    game = gym.make("ale_py:ALE/Pong-v5", frameskip=1)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(game), 4)


class EndsAtALostLife(gym.Wrapper):
    playing = False

    def step(self, action):
        lives = self.unwrapped.ale.lives()
        self.last, reward, terminated, truncated, info = self.env.step(action)
        self.playing = not (terminated or truncated)
        return self.last, reward, terminated or info["lives"] < lives, truncated, info

    def reset(self, **options):
        return (self.last, {}) if self.playing else self.env.reset(**options)
