"""Steps Pong alternately through the bridge and in a plain loop, and fails if the bridge reaches under 90%."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import ale_py
import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from runs import ROOT

GAME, ENVIRONMENTS, STEPS, ROUNDS = "ALE/Pong-v5", 8, 100, 30
MIN_RATIO = 0.9


def plain_loop() -> Callable[[], None]:
    """Returns a loop over Gymnasium's preprocessing, which makes the same frames as a worker and discards them."""
    gym.register_envs(ale_py)
    envs: list[Any] = []
    for seed in range(ENVIRONMENTS):
        envs.append(FrameStackObservation(AtariPreprocessing(gym.make(GAME, frameskip=1, obs_type="grayscale")), 4))
        envs[-1].reset(seed=seed)

    def play() -> None:
        for step in range(STEPS):
            for env in envs:
                if any(env.step(step % env.action_space.n)[2:4]):
                    env.reset()

    return play


def rate(play: Callable[[], None]) -> float:
    start = time.perf_counter()
    play()
    return ENVIRONMENTS * STEPS / (time.perf_counter() - start)


def main() -> None:
    command = [str(ROOT / "target/release/examples/step"), sys.executable, GAME, str(ENVIRONMENTS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as bridge:

        def bridged() -> None:
            assert bridge.stdin and bridge.stdout
            print(STEPS, file=bridge.stdin, flush=True)
            if not bridge.stdout.readline():
                raise SystemExit("the bridge failed")

        assert bridge.stdout
        bridge.stdout.readline()
        plain = plain_loop()
        pairs = [(rate(bridged), rate(plain)) for _ in range(ROUNDS)]
    bridge_rate, plain_rate = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    ratio = bridge_rate / plain_rate
    print(f"bridge {bridge_rate:,.0f} steps/s, alone {plain_rate:,.0f}")
    print(f"ratio {ratio:.3f} (target: at least {MIN_RATIO})")
    if ratio < MIN_RATIO:
        raise SystemExit("the target was missed")


if __name__ == "__main__":
    main()
