"""Runs the three workloads on rljob and on each peer in turn, and fails if a target is missed."""

import argparse
import secrets
import statistics
from collections import defaultdict

import systems
from systems import CARTPOLE, PEERS, PONG, SOLVE, Measurements

RLJOB, DEFAULTS, BOUND = "rljob", "rljob with defaults", "bound"

results: dict[tuple[str, str, str], list[float]] = defaultdict(list)


def record(workload: str, system: str, measurements: Measurements) -> None:
    print(
        f"{workload}, {system}:", ", ".join(f"{name} {value:,.2f}" for name, value in measurements.items()), flush=True
    )
    for name, value in measurements.items():
        results[workload, system, name].append(value)


def run_round(workload: str) -> None:
    seed = secrets.randbelow(100_000)
    record(workload, RLJOB, systems.measure_rljob(workload, seed))
    for turn, name in enumerate(PEERS, start=1):
        record(workload, name, systems.measure_peer(name, workload, seed))
        if workload == SOLVE:
            record(workload, RLJOB, systems.measure_rljob(workload, seed + turn))
    if workload == PONG:
        # equal_work.py compares the defaults on CartPole.
        record(workload, DEFAULTS, systems.measure_rate(PONG, [f"training.seed={seed}", *systems.UNTUNED]))
        record(workload, BOUND, systems.bound())


def median(workload: str, system: str, name: str) -> float:
    return statistics.median(results[workload, system, name])


def ratios(workload: str) -> list[tuple[str, float, float]]:
    """Returns each comparison as its description, its ratio and the minimum ratio."""

    def ratio_to_best_peer(name: str) -> float:
        return min(median(workload, peer, name) for peer in PEERS) / median(workload, RLJOB, name)

    if workload == SOLVE:
        return [("sooner than the fastest peer", ratio_to_best_peer("seconds"), 10)]
    rate, fastest = median(workload, RLJOB, "steps/s"), max(median(workload, peer, "steps/s") for peer in PEERS)
    shared = [
        ("as fast as the fastest peer", rate / fastest, 1.3 if workload == PONG else 5),
        ("below a policy lag of 16", 16 / max(results[workload, RLJOB, "lag"]), 1),
    ]
    if workload == PONG:
        return [
            *shared,
            ("as fast with defaults", median(workload, DEFAULTS, "steps/s") / rate, 0.7),
            ("the bound", rate / median(workload, BOUND, "steps/s"), 0.9),
        ]
    return [
        *shared,
        ("sooner to the first update", ratio_to_best_peer("first update"), 4),
        ("less memory", ratio_to_best_peer("MiB"), 2),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=[CARTPOLE, PONG, SOLVE], default=[CARTPOLE, PONG, SOLVE])
    arguments = parser.parse_args()
    for workload in arguments.workloads * arguments.rounds:
        run_round(workload)

    print("\nMedians and ranges")
    for key, values in sorted(results.items()):
        print(f"{', '.join(key)}: {median(*key):,.2f} ({min(values):,.2f} to {max(values):,.2f})")
    verdicts = [(workload, *ratio) for workload in arguments.workloads for ratio in ratios(workload)]
    for workload, what, ratio, target in verdicts:
        print(f"{workload}: {ratio:.2f} times {what} (target: {target}){'' if ratio >= target else ' MISSED'}")
    if any(ratio < target for *_, ratio, target in verdicts):
        raise SystemExit("a target was missed")


if __name__ == "__main__":
    main()
