"""Stable-Baselines3's PPO, in its fastest known layout on two cores."""

from typing import Any

import numpy as np
import signals
import torch
from signals import BATCH, PONG, SEED, SOLVING, UNROLL
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import nn


class Shared(BaseFeaturesExtractor):
    """A features extractor, which is the only way to share layers between the policy and the value function."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, 64)
        self.layers = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())

    def forward(self, observations: Any) -> Any:
        return self.layers(observations)


class Pooled(VecEnv):
    def __init__(self, count: int) -> None:
        from pools import Pool

        self.pool = Pool(count, SEED)
        super().__init__(count, self.pool.observation_space, self.pool.action_space)

    def reset(self) -> Any:
        return self.pool.reset()[0]

    def step_async(self, actions: Any) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, _ = self.pool.step(self.actions)
        return observations, rewards, np.logical_or(terminated, truncated), [{}] * self.num_envs

    def close(self, *_: Any, **__: Any) -> Any:
        return [None] * self.num_envs

    get_attr = set_attr = env_method = env_is_wrapped = close


def watch(variables: dict[str, Any], _: Any) -> bool:
    signals.episodes(info["episode"]["r"] for info in variables["infos"] if "episode" in info)
    return True


torch.set_num_threads(2 if PONG else 1)
if SOLVING:
    # The settings of RL Baselines3 Zoo, whose schedules end at 100,000 steps.
    tuned: dict[str, Any] = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8, SEED), seed=SEED, device="cpu", **tuned)
    model.lr_schedule = lambda _: 1e-3 * max(0, 1 - model.num_timesteps / 1e5)
    model.clip_range = lambda _: 0.2 * max(0, 1 - model.num_timesteps / 1e5)
else:
    policy, policy_kwargs = (
        ("CnnPolicy", {}) if PONG else ("MlpPolicy", {"features_extractor_class": Shared, "net_arch": []})
    )
    fixed: dict[str, Any] = {"n_steps": UNROLL, "batch_size": BATCH, "n_epochs": 1}
    model = PPO(policy, Pooled(BATCH // UNROLL), policy_kwargs=policy_kwargs, seed=SEED, device="cpu", **fixed)
model.learn(10**12, callback=watch if SOLVING else None, log_interval=10**12)
