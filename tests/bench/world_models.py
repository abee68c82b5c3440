"""Trains Dreamer and Director at the size tiny with their default settings, and fails if a median misses its goal."""

import argparse
import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from runs import ROOT, Run, output_of, run

MAX_SECONDS = 25 * 60
MAX_HEALING_COST = 0.05


def train(algorithm: str, environment: str, seed: int, ranks: int = 1, **stop: float) -> Run:
    settings = [f"algorithm={{{algorithm}: {{}}}}", f"environment={environment}", f"training.seed={seed}"]
    settings += [f"learners.cpuRanks={ranks}", f"stop={json.dumps({'seconds': MAX_SECONDS, **stop})}"]
    return run(ROOT / "examples/dreamer.yaml", settings)


def best_greedy_return(environment: str, seed: int) -> float:
    lines = train("dreamer", f"{{id: {environment}}}", seed, envSteps=50_000).metrics
    return max(float(line["evaluation"]["meanReturn"]) for line in lines if "evaluation" in line)


def prediction_error(seed: int) -> float:
    """Returns the error 15 steps ahead over that of repeating the last frame, in the last third of the run."""
    lines = train("dreamer", "{id: PinPad-v0, kwargs: {pixels: true}}", seed).metrics
    predicted, repeated = (
        statistics.fmean(line[f"charts/{name}_error"] for line in lines[2 * len(lines) // 3 :])
        for name in ("prediction", "repetition")
    )
    return predicted / repeated


def pin_pad_return(algorithm: str, pads: int, ranks: int, seed: int, **stop: float) -> float:
    """Returns the mean return of the last 100 episodes of training."""
    summary = train(algorithm, f"{{id: PinPad-v0, kwargs: {{pads: {pads}}}}}", seed, ranks, **stop).summary
    print(f"  {summary['envSteps']:,} steps in {summary['seconds']:.0f} s", flush=True)
    return float(summary["meanReturn"])


def healing_cost(_: int) -> float:
    command = [
        str(ROOT / "target/release/rljob-gpu-check"),
        "--cpu",
        "world-model",
        "dreamer",
        "12m",
        "f32",
        "1024",
        "1",
    ]
    return float(json.loads(output_of(command))["healingCost"])


@dataclass(frozen=True)
class Goal:
    measure: Callable[[int], float]
    is_met: Callable[[float], bool] = lambda _: True


GOALS = {
    "dreamer CartPole": Goal(partial(best_greedy_return, "CartPole-v1"), lambda score: score >= 450),
    "dreamer Pendulum": Goal(partial(best_greedy_return, "Pendulum-v1"), lambda score: score >= -250),
    "dreamer predictions": Goal(prediction_error, lambda ratio: ratio < 1),
    **{
        f"director three pads, ranks={ranks}": Goal(
            partial(pin_pad_return, "director", 3, ranks, meanReturn=40), lambda score: score >= 40
        )
        for ranks in (1, 2)
    },
    **{f"{name} four pads": Goal(partial(pin_pad_return, name, 4, 1)) for name in ("dreamer", "director")},
    "healing cost at 12m": Goal(healing_cost, lambda cost: cost < MAX_HEALING_COST),
}


def check(name: str, seeds: list[int]) -> bool:
    values = [GOALS[name].measure(seed) for seed in seeds]
    is_met = GOALS[name].is_met(statistics.median(values))
    print(f"{name}: {', '.join(f'{value:.4g}' for value in values)}{'' if is_met else ' MISSED'}", flush=True)
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the goals whose names contain this")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    results = [check(name, arguments.seeds) for name in GOALS if arguments.only in name]
    if not results:
        parser.error(f"no goal's name contains {arguments.only!r}")
    if not all(results):
        raise SystemExit("a target was missed")


if __name__ == "__main__":
    main()
