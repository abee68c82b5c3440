"""Measures what mutual TLS costs on Pong, and fails if it is 5% or more."""

import os
import statistics

from systems import PONG, measure_rate

PAIRS, WINDOW_SECONDS = 5, 20


def rate(is_encrypted: bool) -> float:
    os.environ["RLJOB_PLAINTEXT"] = "0" if is_encrypted else "1"
    # With inference on the learner, each frame crosses the connection by itself, which costs the most.
    return measure_rate(PONG, ["inference.location=learner"], WINDOW_SECONDS)["steps/s"]


def main() -> None:
    ratios = []
    for pair in range(PAIRS):
        # The order alternates, so that a drift in the machine's speed cancels out.
        rates = {is_encrypted: rate(is_encrypted) for is_encrypted in (pair % 2 == 0, pair % 2 == 1)}
        print(f"{rates[True]:,.0f} steps/s with TLS, and {rates[False]:,.0f} without", flush=True)
        ratios.append(rates[True] / rates[False])
    print(f"the ratio is {statistics.median(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f} (target: 0.95)")
    if statistics.median(ratios) <= 0.95:
        raise SystemExit("the target was missed")


if __name__ == "__main__":
    main()
