"""Times rljob with its optimizations on and off, beside a plain and a compiled PyTorch loop."""

import json
import sys

from harness import BUNDLE, FailedError, Harness, Spec, require

MIN_SPEEDUP = 2.0
MAX_HEALING_COST = 0.05
DEFAULT_BATCH = 2048

# The steps per second, and the number of parameters.
Rate = dict[str, float]


def listed(rates: dict[str, Rate]) -> str:
    return "steps/s: " + ", ".join(f"{name} {rate['stepsPerSecond']:,.0f}" for name, rate in rates.items())


def compare(harness: Harness, own: dict[str, Rate], work: str, workload: str, size: int, seconds: float) -> str:
    """Times the baselines, and judges `own["rljob"]`, which has the default settings."""

    def baseline(backend: str) -> Rate:
        device = "cpu" if harness.cpu else "cuda"
        command = [sys.executable, BUNDLE / "plain_loop.py", work, device, workload, size, seconds, backend]
        result: Rate = harness.start(f"pytorch-{backend}", command).json()
        return result

    peers = {"PyTorch": baseline("none")}
    # A small run only shows that the loop can be traced, for which one workload is enough.
    if not harness.small or workload == "ppo":
        try:
            peers["torch.compile"] = baseline("eager" if harness.small else "inductor")
        except FailedError as error:
            raise FailedError(f"{listed(own | peers)}; torch.compile gave no baseline: {error}") from error
    rates = own | peers
    require(len({rate["parameters"] for rate in rates.values()}) == 1, f"the models differ: {rates}")
    speedup = own["rljob"]["stepsPerSecond"] / max(rate["stepsPerSecond"] for rate in peers.values())
    result = f"{speedup:.2f} times the faster baseline; {listed(rates)}"
    if harness.small:
        return f"{result} (not judged at this size)"
    return require(speedup >= MIN_SPEEDUP, f"{result} (at least {MIN_SPEEDUP})")


def update_speed(harness: Harness, workload: str, optimizations: list[str]) -> str:
    size, seconds = (64, 0.1) if harness.small else (DEFAULT_BATCH, 1.0)

    def measure(name: str, precision: str = "tf32", batch: int = size, disabled: str = "") -> tuple[str, Rate]:
        arguments = ["throughput", workload, precision, batch, seconds]
        return name, harness.start_check(name.replace(" ", "-"), *arguments, RLJOB_DISABLE=disabled).json()

    own = [measure("rljob"), *(measure(f"without {name}", disabled=name) for name in optimizations)]
    if workload == "natureCnn":
        own += [
            measure("in f32", "f32"),
            measure("in bf16", "bf16"),
            measure("with a quarter batch", batch=max(size // 4, 32)),
        ]
    result = compare(harness, dict(own), "updates", workload, size, seconds)
    return require(harness.cpu or own[0][1]["graphs"] > 0, f"{result}; {own[0][1]['graphs']} graphs were captured")


def images_speed(harness: Harness) -> str:
    """Both rljob and PyTorch act on each step and train on it once, in equal batches, after a warm-up."""
    size, seconds, actors = (64, 0.2, 1) if harness.small else (DEFAULT_BATCH, 6, 4)
    kwargs = {"observationShape": [4, 84, 84], "actions": 6, "stacksFrames": True}
    spec: Spec = {
        "environment": {"id": "Synthetic-v0", "kwargs": kwargs},
        "model": {"encoder": "natureCnn"},
        "training": {"unrollLength": 32, "batchSize": size},
        "actors": {"replicas": actors, "envsPerActor": size // 16},
        "stop": {"envSteps": 2 * size} if harness.small else {"seconds": seconds},
    }

    def measure(disabled: str) -> Rate:
        job = harness.job(f"job-{disabled or 'default'}", spec, RLJOB_DISABLE=disabled)
        last = job.summary()
        lost = [line for line in job.log("learner-0").splitlines() if "is slower" in line or "to spare" in line]
        require(not lost, f"an optimization was given up: {lost}")
        lines = [json.loads(line) for line in (job.folder / "metrics.jsonl").read_text().splitlines()]
        first = lines[len(lines) // 3] if len(lines) > 3 else {"envSteps": 0, "seconds": 0}
        rate = (last["envSteps"] - first["envSteps"]) / (last["seconds"] - first["seconds"])
        return {"stepsPerSecond": rate, "parameters": last["parameters"]}

    own = {"rljob": measure("")} | {f"without {name}": measure(name) for name in ["graphs", "frame-cache"]}
    return compare(harness, own, "end-to-end", "natureCnn", size, seconds / 3)


def world_model(harness: Harness, algorithm: str) -> str:
    """Times updates of the size 12m on images of 64 by 64 pixels."""
    size, batch, seconds = ("tiny", 32, 0.1) if harness.small else ("12m", 1024, 3)
    measured = {
        name: harness.start_check(name, "world-model", algorithm, size, name, batch, seconds).json()
        for name in ["tf32", "bf16"]
    }
    cost = max(result["healingCost"] for result in measured.values())
    rates = ", ".join(
        f"{result['stepsPerSecond']:,.0f} replayed steps/s in {name}" for name, result in measured.items()
    )
    result = f"{size}: {rates}; healing adds {cost:.1%}"
    return f"{result} (not judged at this size)" if harness.small else require(cost < MAX_HEALING_COST, result)
