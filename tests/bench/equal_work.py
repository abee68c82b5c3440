"""Runs rljob and its fastest peer in turn, on the same work and the same kind of environment. Fails on a miss."""

import argparse
import secrets
import statistics
from dataclasses import dataclass

from systems import CARTPOLE, DQN, GYMNASIUM, LSTM, PONG, SAC, UNTUNED, measure_peer, measure_rate

MAX_LAG, WINDOW = 16, 15
TUNED = "rljob, tuned"


@dataclass(frozen=True)
class Comparison:
    workload: str
    peer: str
    target: float
    settings: tuple[str, ...] = ()
    peer_workload: str | None = None


ENVPOOL = "environment.provider=envpool"
ONE_PASS = f"algorithm={{ppo: {{epochs: 1, minibatches: 1, maxPolicyLag: {MAX_LAG}}}}}"
COMPARISONS = {
    "impala": Comparison(CARTPOLE, "JAX", 1.5),
    "defaults": Comparison(CARTPOLE, TUNED, 0.9, UNTUNED),
    "ppo": Comparison(CARTPOLE, "JAX", 1.2, (ONE_PASS,)),
    "lstm": Comparison(LSTM, "JAX", 1.5),
    "envpool": Comparison(CARTPOLE, "Sample Factory", 3, (ENVPOOL, "actors.envsPerActor=1024")),
    "gymnasium": Comparison(CARTPOLE, "Sample Factory", 1.5, ("environment.provider=gymnasium",), GYMNASIUM),
    "pong": Comparison(PONG, "Sample Factory", 2.2),
    "sac": Comparison(SAC, "SBX", 1.5),
    "dqn": Comparison(DQN, "SBX", 2),
}


def own_rate(it: Comparison, seed: int) -> float:
    measured = measure_rate(it.workload, [f"training.seed={seed}", *it.settings], WINDOW)
    if it.workload not in (SAC, DQN) and measured["lag"] > MAX_LAG:
        raise SystemExit(f"{it}: the policy lag is {measured['lag']}, and the limit is {MAX_LAG}")
    return measured["steps/s"]


def run_round(names: list[str]) -> dict[str, tuple[float, float, float]]:
    """Returns rljob's rate, the peer's and their ratio for each comparison. A peer runs each workload once."""
    seed, results = secrets.randbelow(100_000), {}
    peers: dict[tuple[str, str], float] = {}
    for name in names:
        it = COMPARISONS[name]
        rate, key = own_rate(it, seed), (it.peer, it.peer_workload or it.workload)
        if name == "impala":
            peers[TUNED, CARTPOLE] = rate
        if key not in peers:
            is_own = it.peer == TUNED
            peers[key] = (
                own_rate(COMPARISONS["impala"], seed) if is_own else measure_peer(*key, seed, WINDOW)["steps/s"]
            )
        results[name] = rate, peers[key], rate / peers[key]
        print(f"{name}: {rate:,.0f} steps/s, and {it.peer} {peers[key]:,.0f}", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    arguments = parser.parse_args()
    rounds = [run_round(arguments.only) for _ in range(arguments.rounds)]

    print("\nMedians")
    is_met = True
    for name in arguments.only:
        it = COMPARISONS[name]
        rate, peer_rate, ratio = map(statistics.median, zip(*(results[name] for results in rounds), strict=True))
        verdict = f"{ratio:.2f} (target: {it.target}){'' if ratio >= it.target else ' MISSED'}"
        print(f"{name}: {rate:,.0f} steps/s, and {it.peer} {peer_rate:,.0f}: {verdict}")
        is_met &= ratio >= it.target
    if not is_met:
        raise SystemExit("a target was missed")


if __name__ == "__main__":
    main()
