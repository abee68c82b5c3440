"""Small tasks whose correct metrics are known."""

import subprocess
import time

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Gauge(gym.Env):
    """Episodes of one step, with a reward of 1 for saying whether the reading is above 500."""

    observation_space, action_space = Box(0, 1000, (1,), np.float64), Discrete(2, start=-1)

    def __init__(self, api_key=None):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(2)) - 1
        return self.observe(), {"level": 3}

    def observe(self):
        return np.array([502.0 + 4 * self.answer])

    def step(self, action):
        return self.observe(), float(action == self.answer), True, False, {"is_success": action == self.answer}


class Picture(Gauge):
    """The answer is the half of the picture that is brighter."""

    observation_space = Box(0, 255, (36, 40, 3), np.float32)

    def observe(self):
        picture = self.np_random.uniform(0, 150, (2, 18, 40, 3)).astype(np.float32)
        picture[self.answer] += 100
        return picture.reshape(36, 40, 3)


class DimPicture(Picture):
    observation_space = Box(0, 255, (36, 40, 3), np.uint8)

    def observe(self):
        return (super().observe() > 150).astype(np.uint8)


class Aim(gym.Env):
    """Episodes of one step, which cost the distance from the observed target. Both spaces can be scaled."""

    def __init__(self, observation_scale, action_scale):
        self.observation_scale, self.action_scale = observation_scale, action_scale
        self.observation_space = Box(-np.inf, np.inf, (1,))
        self.action_space = Box(2 * action_scale, 4 * action_scale, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(2, 4)
        return np.float32([self.target * self.observation_scale]), {}

    def step(self, action):
        return np.float32([0]), -abs(action[0] / self.action_scale - self.target), True, False, {}


class Curriculum(Gauge):
    first_progress = None

    def set_training_progress(self, env_steps):
        self.last_progress = env_steps
        if self.first_progress is None:
            self.first_progress = env_steps

    def step(self, action):
        return *super().step(action)[:4], {"first_progress": self.first_progress, "last_progress": self.last_progress}


class Endless(Gauge):
    """Each step has a reward of 1. Episodes that start after `ends_after` steps last one step, and others never end."""

    def __init__(self, ends_after=np.inf):
        self.ends_after = ends_after

    def set_training_progress(self, env_steps):
        self.env_steps = env_steps

    def reset(self, **options):
        self.ends = self.env_steps >= self.ends_after
        return super().reset(**options)

    def step(self, action):
        return self.observe(), 1.0, self.ends, False, {}


class DaemonStarter(Gauge):
    """Starts a daemon, and leaves it running."""

    def __init__(self, log):
        self.log = log
        subprocess.run(f"sleep 600 >/dev/null 2>&1 & echo $! >>{log}", shell=True, start_new_session=True, check=True)

    def close(self):
        time.sleep(0.2)
        with open(self.log, "a") as log:
            log.write("closed\n")


class Relay(ParallelEnv):
    """The second agent joins as the first finishes. They get 4 in two steps and 200 in three."""

    def __init__(self):
        self.possible_agents = ["first", "second"]

    def observation_space(self, agent):
        return Discrete(6)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = ["first"], 0
        return {"first": 0}, {"first": {}}

    def step(self, actions):
        self.steps += 1
        self.agents = ["first"] if self.steps < 2 else ["second"] if self.steps < 5 else []
        rewards = dict.fromkeys(actions, (2, 2, 50, 50, 100)[self.steps - 1])
        ended = {agent: agent not in self.agents for agent in actions}
        return dict.fromkeys([*actions, *self.agents], self.steps), rewards, ended, {}, {}
