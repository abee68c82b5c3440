"""Stable-Baselines3's SAC with its defaults. It prints the greedy policy's mean return, and the seconds of training.

Its arguments are the environment's id, the steps, the seed and the episodes to evaluate.
"""

import sys
import time

import gymnasium
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy

environment, (steps, seed, episodes) = sys.argv[1], map(int, sys.argv[2:])
torch.set_num_threads(1)
# Argument validation costs time and changes no result.
torch.distributions.Distribution.set_default_validate_args(False)
start = time.monotonic()
model = SAC("MlpPolicy", gymnasium.make(environment), seed=seed, device="cpu").learn(steps)
seconds = time.monotonic() - start
print(evaluate_policy(model, gymnasium.make(environment), episodes, warn=False)[0], seconds)
