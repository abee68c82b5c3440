"""Fails unless the image's Python can train with torch. It runs in the image."""

import gymnasium  # noqa: F401
import torch

weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.Adam([weight])
torch.autograd.backward(weight.square().sum())
optimizer.step()
assert weight.item() < 1, "Adam did not change the weight"
