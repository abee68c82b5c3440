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
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper


class Counter(gym.Env):
    """Observes the steps taken, its seed's last digits and its process id. The reward is the action."""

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
        info = {"steps": self.steps, "deep": {"paid": np.float32(action)}, "word": "text", "is_success": over}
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


class TextObservation(Counter):
    observation_space = spaces.Text(5)

    def observe(self):
        return "hello"


class Masked(Counter):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.array([1, 0, 0, 1, 0], np.int8)}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": [False, True, False, False, False]}


class Faulty(Counter):
    """Fails at step `at` of every episode, or only once if `once` names a file in which to record the failure."""

    def __init__(self, fault, once=None, at=2):
        super().__init__()
        self.fault, self.once, self.at = fault, once and Path(once), at

    def step(self, action):
        result = list(super().step(action))
        if self.steps != self.at or (self.once and self.once.exists()):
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
            case "typo":
                self.stpes += 1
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
        self.reward = torch.rand(()).item()

    def step(self, action, imagined=False):
        if not imagined:
            copy.copy(self).step(action, imagined=True)
        return super().step(self.reward)


class Shorter(gym.Wrapper):
    """Reads and writes an attribute of the layer beneath."""

    def __init__(self, env):
        super().__init__(env)
        env.length = env.length - 1


def vector(mode, kind="sync"):
    """The first sub-environment terminates after two steps, and the second is truncated after three."""
    parts, mode = [lambda: Counter(2), lambda: Counter(3, True)], AutoresetMode(mode)
    if kind in ("shared", "piped"):
        return AsyncVectorEnv(parts, shared_memory=kind == "shared", autoreset_mode=mode)
    env = SyncVectorEnv(parts, autoreset_mode=mode)
    return VectorWrapper(env) if kind == "wrapped" else env


def recorded_parts(asynchronous):
    def part():
        return gym.wrappers.ClipReward(gym.wrappers.RecordEpisodeStatistics(Counter(2)), 0, 1)

    return (AsyncVectorEnv if asynchronous else SyncVectorEnv)([part, part])


def pool(**options):
    import envpool

    return envpool.make_gymnasium("Pendulum-v1", num_envs=2, **options)


class Curriculum(gym.Wrapper):
    """The reward is the job's step count."""

    def set_training_progress(self, env_steps):
        self.env_steps = env_steps

    def reset(self, **options):
        assert self.env_steps > 0
        return self.env.reset(**options)

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, self.env_steps, *rest


def curricula(asynchronous):
    return (AsyncVectorEnv if asynchronous else SyncVectorEnv)([lambda: Curriculum(Counter())])


class Reader(Counter):
    """The reward is the number in the file `data/reward`."""

    def step(self, action):
        return super().step(self.reward)

    def reset(self, **options):
        self.reward = float(Path("data/reward").read_text())
        return super().reset(**options)


class DaemonStarter(Counter):
    """Starts a daemon, appends the daemon's process id to the file `notes`, and is slow to close."""

    def __init__(self, notes):
        super().__init__()
        self.notes = notes
        subprocess.run(f"sleep 600 >/dev/null 2>&1 & echo $! >>{notes}", shell=True, start_new_session=True, check=True)

    def step(self, action):
        """Sends the signal `action` to a new child. The reward is the signal that ended the child."""
        child = subprocess.Popen(["sleep", "600"])
        child.send_signal(int(action))
        return super().step(-child.wait(60))

    def close(self):
        time.sleep(2)
        with open(self.notes, "a") as notes:
            print("closed", file=notes)
        raise RuntimeError("this must not keep the next one open")


class ClipsInStep(gym.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        return np.clip(observation, -10, 10), *rest


def normalized(above=None):
    env = gym.wrappers.NormalizeObservation(Counter(99))
    transforms = {"clip": lambda seen: np.clip(seen, -10, 10), "square": np.square}
    if above == "step":
        env = ClipsInStep(env)
    elif above == "passes":
        env = Curriculum(env)
    elif above:
        env = gym.wrappers.TransformObservation(env, transforms[above], env.observation_space)
    return gym.wrappers.TransformReward(gym.wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -3, 3))
