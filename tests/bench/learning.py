"""Trains each algorithm with its default settings on three seeds, and fails if a target is missed."""

import argparse
from dataclasses import dataclass
from typing import Any

import suite
import tictactoe
from runs import ROOT, run

SEEDS = (1, 2, 3)


@dataclass(frozen=True)
class Goal:
    """Every seed must reach `mean_return` within `steps`. If `reachable` is false, no seed may reach it."""

    environment: str
    algorithm: str
    mean_return: int
    steps: int
    memory: str = "none"
    provider: str = "native"
    reachable: bool = True

    def __str__(self) -> str:
        extras = [extra for extra in (self.memory, self.provider) if extra not in ("none", "native")]
        return " ".join([self.environment, self.algorithm, *extras])

    def train(self, seed: int) -> dict[str, Any]:
        settings = [
            f"environment={{id: {self.environment}, provider: {self.provider}}}",
            f"algorithm={{{self.algorithm}: {{}}}}",
            f"model.memory={self.memory}",
            f"stop={{meanReturn: {self.mean_return}, envSteps: {self.steps}}}",
            f"training.seed={seed}",
        ]
        return run(ROOT / "examples/cartpole.yaml", settings).summary


GOALS = [
    Goal("CartPole-v1", "impala", 475, 2_000_000),
    Goal("CartPole-v1", "ppo", 475, 500_000),
    Goal("CartPole-v1", "ppo", 475, 500_000, provider="gymnasium"),
    Goal("CartPole-v1", "a2c", 475, 2_000_000),
    Goal("CartPole-v1", "a3c", 450, 2_000_000),
    Goal("Acrobot-v1", "ppo", -100, 500_000),
    Goal("Pendulum-v1", "ppo", -300, 400_000),
    Goal("CartPoleNoVelocity-v1", "ppo", 350, 1_500_000, memory="lstm"),
    Goal("CartPoleNoVelocity-v1", "ppo", 350, 1_500_000, reachable=False),
]


def report(name: object, summaries: list[dict[str, Any]], met: bool) -> bool:
    def each(field: str) -> str:
        return ", ".join(f"{summary[field]:,.0f}" for summary in summaries)

    results = f"return {each('meanReturn')}; steps {each('envSteps')}; seconds {each('wallSeconds')}"
    print(f"{name}: {results}{'' if met else ' MISSED'}", flush=True)
    return met


def check(goal: Goal) -> bool:
    summaries = [goal.train(seed) for seed in SEEDS]
    return report(
        goal, summaries, all((summary["reason"] == "MeanReturnReached") == goal.reachable for summary in summaries)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the goals whose names contain this")
    parser.add_argument("--no-peer", action="store_true", help="leave out Stable-Baselines3, which takes hours")
    arguments = parser.parse_args()
    only = arguments.only
    results = [check(goal) for goal in GOALS if only in str(goal)]
    if only in "tic-tac-toe":
        results.append(tictactoe.check(SEEDS))
    results += [task.check(SEEDS, not arguments.no_peer) for task in suite.TASKS if only in str(task)]
    if not results:
        parser.error(f"no goal's name contains {only!r}")
    if not all(results):
        raise SystemExit("a target was missed")


if __name__ == "__main__":
    main()
