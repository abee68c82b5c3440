"""Trains DQN, SAC and R2D2 with their default settings, and fails if the median of three seeds misses a goal."""

import argparse
import json
import math
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runs import ROOT, output_of, run
from systems import HERE, install

SEEDS = (1, 2, 3)
PEER = "sb3_sac"
EPISODES = 20
# A run is evaluated after each tenth of its goal's steps, and at least this often.
MAX_STAGE_STEPS = 15_000
# A run with a longer goal ends at the first evaluation that meets it.
MAX_FULL_RUN_STEPS = 150_000


def settings(algorithm: str, environment: str, steps: int, seed: int) -> list[str]:
    described: dict[str, Any] = {"id": environment}
    if environment.startswith("LunarLander"):
        described["python"] = str(install(PEER))
    return [
        f"environment={json.dumps(described)}",
        f"algorithm={{{algorithm}: {{}}}}",
        f"evaluation={{environments: {EPISODES}, intervalSeconds: 1e6}}",
        f"stop={{envSteps: {steps}}}",
        f"training.seed={seed}",
    ]


@dataclass(frozen=True)
class Goal:
    algorithm: str
    environment: str
    mean_return: int
    steps: int
    ranks: int

    def __str__(self) -> str:
        return f"{self.algorithm} {self.environment} ranks={self.ranks}"

    def train(self, seed: int) -> tuple[float, float]:
        """Returns the steps of the first evaluation that meets the goal, and the score of the last evaluation.

        Each stage resumes the run of the one before, with a higher limit.
        """
        needed, stage = math.inf, min(self.steps // 10, MAX_STAGE_STEPS)
        with tempfile.TemporaryDirectory() as scratch:
            for steps in range(stage, self.steps + 1, stage):
                job = [*settings(self.algorithm, self.environment, steps, seed), f"learners.cpuRanks={self.ranks}"]
                summary = run(ROOT / "examples/dqn.yaml", job, Path(scratch, "run")).summary
                score = summary["evaluation"]["meanReturn"]
                print(f"  {self}, seed {seed}: {score:.1f} at {steps:,} steps", flush=True)
                if score >= self.mean_return:
                    needed = min(needed, steps)
                    if self.steps > MAX_FULL_RUN_STEPS:
                        break
        return needed, score

    def check(self) -> bool:
        needed, scores = zip(*(self.train(seed) for seed in SEEDS), strict=True)
        met = statistics.median(needed) <= self.steps
        print(
            f"{self}: {self.mean_return} after {', '.join(f'{steps:,.0f}' for steps in needed)} steps;",
            f"last scores {', '.join(f'{score:.0f}' for score in scores)};",
            f"goal {self.steps:,}{'' if met else ' MISSED'}",
            flush=True,
        )
        return bool(met)


TASKS = [
    ("dqn", "CartPole-v1", 475, 100_000),
    ("dqn", "Acrobot-v1", -100, 150_000),
    ("r2d2", "CartPoleNoVelocity-v1", 400, 1_000_000),
    ("sac", "Pendulum-v1", -200, 20_000),
    ("sac", "LunarLanderContinuous-v3", 200, 300_000),
]
GOALS = [Goal(*task, ranks) for task in TASKS for ranks in (1, 2)]
COMPARISON = "sac HalfCheetah-v5 beside Stable-Baselines3"


def compare_on_halfcheetah(with_peer: bool) -> None:
    environment, steps, seed = "HalfCheetah-v5", 100_000, SEEDS[0]
    summary = run(ROOT / "examples/sac.yaml", settings("sac", environment, steps, seed)).summary
    print(f"{COMPARISON}: rljob {summary['evaluation']['meanReturn']:.0f} in {summary['seconds']:.0f} s", flush=True)
    if with_peer:
        command = [str(install(PEER)), str(HERE / f"peers/{PEER}.py"), environment, *map(str, (steps, seed, EPISODES))]
        score, seconds = map(float, output_of(command).split()[-2:])
        print(f"{COMPARISON}: Stable-Baselines3 {score:.0f} in {seconds:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the goals whose names contain this")
    parser.add_argument("--no-peer", action="store_true", help="leave out Stable-Baselines3")
    arguments = parser.parse_args()
    results = [goal.check() for goal in GOALS if arguments.only in str(goal)]
    if arguments.only in COMPARISON:
        compare_on_halfcheetah(not arguments.no_peer)
    elif not results:
        parser.error(f"no goal's name contains {arguments.only!r}")
    if not all(results):
        raise SystemExit("a target was missed")


if __name__ == "__main__":
    main()
