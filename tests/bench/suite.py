"""Compares default PPO with Stable-Baselines3's defaults at equal steps, by the median of three seeds."""

import json
import statistics
from dataclasses import dataclass
from typing import Any

from runs import ROOT, output_of, run
from systems import HERE, install

PEER = "sb3_defaults"
# Mean returns that differ by less than this fraction count as equal.
TIE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Task:
    name: str
    environment: dict[str, Any]
    steps: int
    goal: float

    def __str__(self) -> str:
        return f"{self.name} suite"

    def rljob_return(self, seed: int) -> float:
        environment = self.environment | {"provider": "gymnasium", "python": str(install(PEER))}
        settings = [f"environment={json.dumps(environment)}", "algorithm={ppo: {}}", f"stop={{envSteps: {self.steps}}}"]
        return float(run(ROOT / "examples/cartpole.yaml", [*settings, f"training.seed={seed}"]).summary["meanReturn"])

    def peer_return(self, seed: int) -> float:
        """The peer's runs take hours and do not depend on rljob's code, so each result is cached."""
        python = install(PEER)
        cache = python.parents[1] / f"{self.name}-{self.steps}-{seed}"
        if not cache.exists():
            arguments = [json.dumps(self.environment), str(self.steps), str(seed)]
            cache.write_text(output_of([str(python), str(HERE / f"peers/{PEER}.py"), *arguments], timeout=7200))
        return float(cache.read_text().split()[-1])

    def check(self, seeds: tuple[int, ...], with_peer: bool) -> bool:
        ours = [self.rljob_return(seed) for seed in seeds]
        theirs = [self.peer_return(seed) for seed in seeds if with_peer]
        peer = statistics.median(theirs or ours)
        met = statistics.median(ours) >= max(self.goal, peer - TIE_TOLERANCE * abs(peer))
        results = "; ".join(
            f"{name} {statistics.median(returns):.4g} ({', '.join(f'{value:.4g}' for value in returns)})"
            for name, returns in (("rljob", ours), ("Stable-Baselines3", theirs))
            if returns
        )
        print(f"{self.name} at {self.steps:,} steps: {results}; goal {self.goal}{'' if met else ' MISSED'}", flush=True)
        return met


def registered(name: str, steps: int, goal: float) -> Task:
    return Task(name, {"id": name}, steps, goal)


DOOR_KEY = {"id": "minigrid:MiniGrid-DoorKey-5x5-v0", "wrappers": [{"name": "minigrid.wrappers:ImgObsWrapper"}]}
BREAKOUT = {"factory": "minatar.gym:BaseEnv", "kwargs": {"game": "breakout", "use_minimal_action_set": True}}
TASKS = [
    registered("CartPole-v1", 150_000, 475),
    registered("Acrobot-v1", 100_000, -100),
    registered("Pendulum-v1", 200_000, -300),
    registered("MountainCarContinuous-v0", 200_000, 90),
    Task("DoorKey-5x5", DOOR_KEY, 200_000, 0.9),
    registered("LunarLander-v3", 1_000_000, 200),
    registered("Hopper-v5", 1_000_000, 2000),
    registered("HalfCheetah-v5", 1_000_000, 3000),
    Task("MinAtar-Breakout", BREAKOUT, 2_000_000, 10),
]
