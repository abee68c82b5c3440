"""Saves a PyTorch module as an encoder file, at the path given or else beside this script."""

import sys
from pathlib import Path

import gymnasium
import rljob
from torch import nn

module = nn.Sequential(nn.BatchNorm1d(4, momentum=0.01), nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())
path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("encoder.pt")
rljob.save_encoder(module, gymnasium.make("CartPole-v1").observation_space, path)
