"""Runs a workload once on rljob or on a peer, and returns named measurements."""

import json
import math
import sys
import sysconfig
from bisect import bisect
from collections import deque
from pathlib import Path

from runs import ROOT, output_of
from watch import watch

HERE = Path(__file__).resolve().parent
CARTPOLE, PONG, SOLVE = "cartpole-throughput", "pong-throughput", "cartpole-time-to-solve"
LSTM, SAC, DQN = "cartpole-lstm-throughput", "sac-throughput", "dqn-throughput"
PEERS = {"Sample Factory": "sample_factory_appo", "Stable-Baselines3": "sb3_ppo", "RLlib": "rllib_impala"}
SCRIPTS = PEERS | {"JAX": "jax_ppo", "SBX": "sbx_replay"}
# For each workload, the number of parameters and the steps that are collected for one update.
WORK = {CARTPOLE: (4675, 2048), LSTM: (37_955, 2048), PONG: (1_687_719, 512), SAC: (201_988, 1), DQN: (67_586, 4)}
# To a peer, this names the work of CARTPOLE on Gymnasium's Python environment.
GYMNASIUM = "cartpole-gymnasium"
# These settings leave the actors and inference of a workload to the defaults.
UNTUNED = ("actors=null", "inference=null")
WORK[GYMNASIUM] = WORK[CARTPOLE]
WARM_UP, WINDOW, SOLVING_LIMIT = 5, 30, 70

Measurements = dict[str, float]


def install(script: str) -> Path:
    """Creates a peer's virtual environment, which takes torch from the project's, and returns its Python."""
    requirements, venv = HERE / f"peers/{script}.txt", ROOT / "target/peers" / script
    installed = venv / requirements.name
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing {requirements.read_text().split()[0]}", flush=True)
        output_of([sys.executable, "-m", "venv", str(venv)])
        (next(venv.glob("lib/*/site-packages")) / "ours.pth").write_text(sysconfig.get_path("purelib"))
        output_of([str(venv / "bin/pip"), "install", "-r", str(requirements)])
        installed.write_text(requirements.read_text())
    return venv / "bin/python"


def measure_peer(name: str, workload: str, seed: int, window: int = WINDOW) -> Measurements:
    """A peer prints `@update PARAMETERS` after each update, or adds a count after several."""
    command = [str(install(SCRIPTS[name])), str(HERE / f"peers/{SCRIPTS[name]}.py"), workload, str(seed)]
    times: list[float] = []
    output_tail: deque[str] = deque(maxlen=30)
    with watch(command, SOLVING_LIMIT if workload == SOLVE else 200) as run:
        for line in run.process.stdout or []:
            if line == "@solved\n":
                return {"seconds": run.seconds()}
            if not line.startswith("@update"):
                output_tail.append(line)
            elif workload != SOLVE:
                parameters, updates, *_ = (*map(int, line.split()[1:]), 1)
                if parameters != WORK[workload][0]:
                    raise SystemExit(f"{name} trains {parameters} parameters on {workload}")
                times.append(run.seconds())
                first = min(bisect(times, times[0] + WARM_UP), len(times) - 1)
                if times[-1] - times[first] >= window:
                    rate = (len(times) - 1 - first) * updates * WORK[workload][1] / (times[-1] - times[first])
                    return {"steps/s": rate, "first update": times[0], "MiB": run.peak_mib}
        if workload == SOLVE and run.seconds() >= SOLVING_LIMIT:
            return {"seconds": math.inf}
    raise SystemExit(f"{name} failed on {workload}:\n{''.join(output_tail)}")


def rljob(manifest: Path, settings: list[str]) -> tuple[Measurements, list[Measurements]]:
    """Returns the summary, with the whole command's `wall` time and `MiB` added, and the lines of metrics."""
    command = [str(ROOT / "target/release/rljob"), "run", str(manifest), "--output={}/run"]
    with watch([*command, *(f"--set={setting}" for setting in settings)], 200) as run:
        output = run.process.stdout.read() if run.process.stdout else ""
        if run.process.wait():
            raise SystemExit(f"rljob failed:\n{output[-2000:]}")
        measured = {"wall": run.seconds(), "MiB": run.peak_mib}
        lines = (run.folder / "run/metrics.jsonl").read_text().splitlines()
        return json.loads((run.folder / "run/summary.json").read_text()) | measured, list(map(json.loads, lines))


def measure_rljob(workload: str, seed: int) -> Measurements:
    settings = [f"training.seed={seed}"]
    if workload == SOLVE:
        return {"seconds": rljob(ROOT / "examples/cartpole.yaml", settings)[0]["wall"]}
    # The time to the first update is that of a job of one update, including its checkpoint and shutdown.
    startup = rljob(HERE / f"{workload}.yaml", [*settings, "stop.envSteps=1"])[0]["wall"]
    return measure_rate(workload, settings) | {"first update": startup}


def measure_rate(workload: str, settings: list[str], window: int = WINDOW) -> Measurements:
    last, lines = rljob(HERE / f"{workload}.yaml", [*settings, f"stop.seconds={WARM_UP + window + 2}"])
    first = next(line for line in lines if line["seconds"] >= WARM_UP)
    steps, updates, seconds = (last[name] - first[name] for name in ("envSteps", "updates", "seconds"))
    parameters, steps_per_update = WORK[workload]
    # With replay, collecting may run a little ahead of training, so only the steps that updates have paid for count.
    tolerance = 0.1 if "replay" in last else 0
    if last["parameters"] != parameters or abs(steps / updates / steps_per_update - 1) > tolerance:
        raise SystemExit(f"rljob does other work on {workload}: {last}")
    return {"steps/s": updates * steps_per_update / seconds, "MiB": last["MiB"], "lag": last["policyLag"]}


def bound() -> Measurements:
    costs: Measurements = json.loads(output_of([sys.executable, str(HERE / "peers/bound.py")]).splitlines()[-1])
    return {"steps/s": 2e6 / sum(costs.values())} | {f"{part} µs": cost for part, cost in costs.items()}
