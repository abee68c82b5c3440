"""Measures the costs that bound pong-throughput on two cores with stock kernels, ignoring all other overhead."""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import envpool
import nature
import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv


def cost(work: Callable[[], object], steps: int) -> float:
    """Returns the median time of `work`, in microseconds for each step."""
    times: list[float] = []
    while len(times) < 4 or sum(times) < 1.5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[1:]) / steps


def emulate() -> float:
    rng = np.random.default_rng(1)
    pools: list[Any] = [
        envpool.make("Pong-v5", env_type="gymnasium", num_envs=16, num_threads=1),
        AtariVectorEnv("pong", num_envs=16, num_threads=1),
    ]
    for pool in pools:
        pool.reset()
    return min(cost(partial(lambda pool: pool.step(rng.integers(6, size=16)), pool), 16) for pool in pools)


torch.set_num_threads(1)
network = torch.nn.Sequential(nature.trunk(), torch.nn.Linear(512, 7))
network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
frames = torch.randint(256, (512, 4, 84, 84), dtype=torch.uint8).contiguous(memory_format=torch.channels_last)
adam = torch.optim.Adam(network.parameters(), 1e-4, fused=True)


def update(chunk: int) -> None:
    adam.zero_grad()
    for part in frames.split(chunk):  # type: ignore[no-untyped-call]
        network(part.float().div_(255)).square().mean().backward()
    adam.step()


with torch.inference_mode():
    inference = cost(lambda: network(frames[:32].float().div_(255)), 32)
training = min(cost(partial(update, chunk), 512) for chunk in (32, 64, 128))
print(json.dumps({"emulator": emulate(), "inference": inference, "training": training}))
