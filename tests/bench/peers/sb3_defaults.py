"""Stable-Baselines3's PPO with its defaults. It prints the mean return of the last 100 episodes.

Its arguments are a manifest's `environment` as JSON, the steps and the seed.
"""

import json
import pkgutil
import statistics
import sys

import gymnasium
import torch
from stable_baselines3 import PPO

environment, steps, seed = json.loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
if "factory" in environment:
    env = pkgutil.resolve_name(environment["factory"])(**environment["kwargs"])
else:
    env = gymnasium.make(environment["id"])
for wrapper in environment.get("wrappers", []):
    env = pkgutil.resolve_name(wrapper["name"])(env)
torch.set_num_threads(1)
# Argument validation costs time and changes no result.
torch.distributions.Distribution.set_default_validate_args(False)
model = PPO("MlpPolicy", env, seed=seed, device="cpu").learn(steps)
print(statistics.mean(episode["r"] for episode in model.ep_info_buffer or []))
