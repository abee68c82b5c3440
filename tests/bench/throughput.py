"""Measures cartpole-throughput in turns with Sample Factory, and fails if a target is missed."""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from runs import ROOT, output_of, run

HERE = Path(__file__).resolve().parent
WARM_UP, WINDOW = 5, 30
PARAMETERS, BATCH = 4675, 2048
MIN_RATIO, MAX_LAG = 2.0, 16.0


def install_peer() -> Path:
    """Sample Factory needs older NumPy and Gymnasium than ours, so it has a virtual environment of its own."""
    requirements, venv = HERE / "sample-factory.txt", ROOT / "target/bench/sample-factory"
    installed = venv / requirements.name
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print("Installing Sample Factory", flush=True)
        output_of([sys.executable, "-m", "venv", str(venv)])
        output_of([str(venv / "bin/pip"), "install", "-r", str(requirements)])
        installed.write_text(requirements.read_text())
    return venv / "bin/python"


def measure_peer(python: Path) -> float:
    # With no network at all, and in a PID namespace so that its workers end with it.
    isolate = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--net", "--pid", "--fork", "--kill-child"]
    script = [str(python), str(HERE / "sample_factory_peer.py"), str(WARM_UP), str(WINDOW)]
    result = json.loads(output_of([*isolate, "--mount-proc", *script]).splitlines()[-1])
    require_same_work("Sample Factory", result["parameters"], result["stepsPerUpdate"])
    return float(result["stepsPerSecond"])


def measure_ours() -> tuple[float, float]:
    """Steps per second after the warm-up, and the mean policy lag."""
    result = run(HERE / "cartpole-throughput.yaml", [f"stop.seconds={WARM_UP + WINDOW + 2}"])
    first, last = next(line for line in result.metrics if line["seconds"] >= WARM_UP), result.summary
    require_same_work("rljob", last["parameters"], last["envSteps"] / last["updates"])
    return (last["envSteps"] - first["envSteps"]) / (last["seconds"] - first["seconds"]), last["policyLag"]


def require_same_work(system: str, parameters: int, steps_per_update: float) -> None:
    if (parameters, round(steps_per_update)) != (PARAMETERS, BATCH):
        raise SystemExit(f"{system} trained {parameters} parameters on {steps_per_update} steps an update")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, python = parser.parse_args().rounds, install_peer()
    ours, lags, theirs = [], [], []
    for _ in range(rounds):
        rate, lag = measure_ours()
        ours.append(rate)
        lags.append(lag)
        theirs.append(measure_peer(python))
        print(f"rljob {rate:,.0f} steps/s at lag {lag:.1f}; Sample Factory {theirs[-1]:,.0f}", flush=True)

    for name, rates in [("rljob", ours), ("Sample Factory", theirs)]:
        print(f"{name}: median {statistics.median(rates):,.0f} steps/s ({min(rates):,.0f} to {max(rates):,.0f})")
    ratio = statistics.median(ours) / statistics.median(theirs)
    print(f"ratio {ratio:.2f} (target: at least {MIN_RATIO}); policy lag {max(lags):.1f} (at most {MAX_LAG})")
    if ratio < MIN_RATIO or max(lags) > MAX_LAG:
        raise SystemExit("a target was missed")


if __name__ == "__main__":
    main()
