"""Checks rljob on this machine's GPU. It needs a Python with PyTorch 2.11, and the rest of its bundle beside it."""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TIME_LIMIT = 470
TOLERANCES = {"f32": 1e-4, "f64": 1e-7, "acting": 1e-3}
MIN_SPEEDUP = 1.5
BUDGET_BYTES = 3 << 29


class FailedError(Exception):
    pass


def require(holds: bool, result: str) -> str:
    if not holds:
        raise FailedError(result)
    return result


class Checks:
    def __init__(self, cpu: bool, scratch: Path) -> None:
        self.cpu, self.scratch, self.deadline = cpu, scratch, time.monotonic() + TIME_LIMIT
        self.gpus = [] if cpu else json.loads(self.call([HERE / "rljob-trainer", "inspect"]))["gpus"]["devices"]

    def call(self, command: list[Any], variables: dict[str, str] | None = None, **options: Any) -> str:
        # One check that hangs leaves time for the others.
        patience = max(1.0, min(120.0, self.deadline - time.monotonic()))
        words, env = list(map(str, command)), os.environ | (variables or {})
        try:
            done = subprocess.run(words, capture_output=True, text=True, timeout=patience, env=env, **options)
        except subprocess.TimeoutExpired as error:
            raise FailedError(f"no result in {patience:.0f} s: {(error.stderr or b'')[-1500:]!r}") from None
        require(done.returncode == 0, f"exit status {done.returncode}: {done.stdout[-500:]}{done.stderr[-2000:]}")
        return str(done.stdout)

    def part(self, *arguments: object, variables: dict[str, str] | None = None) -> Any:
        output = self.call([HERE / "rljob-gpu-check", *["--cpu"] * self.cpu, *arguments], variables)
        return json.loads(output.splitlines()[-1])

    def job(self, spec: dict[str, Any], **options: Any) -> Any:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        spec = {"environment": {"id": "CartPole-v1"}, "learners": {"gpus": int(not self.cpu)}} | spec
        manifest = {"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": {"name": "check"}, "spec": spec}
        self.call([HERE / "rljob", "run", "-", "--output", folder], input=json.dumps(manifest), **options)
        return json.loads((folder / "summary.json").read_text())

    def parity(self) -> str:
        found = self.part("parity")
        result = ", ".join(f"{name} {found[name]:.1e} (at most {most})" for name, most in TOLERANCES.items())
        return require(all(found[name] <= most for name, most in TOLERANCES.items()), result)

    def all_reduce(self) -> str:
        folder = tempfile.mkdtemp(dir=self.scratch)

        def rank(index: int) -> Any:
            # NCCL refuses two ranks on one GPU of one host, so each claims a host of its own.
            apart = {"NCCL_HOSTID": f"host-{index}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
            return self.part("all-reduce", index, folder, variables=apart | {"NCCL_DEBUG": "WARN"})

        with ThreadPoolExecutor() as pool:
            rate = min(result["bytesPerSecond"] for result in pool.map(rank, range(2)))
        return f"two ranks on one device, over loopback: {rate / 1e6:,.0f} MB/s"

    def solve(self, spec: dict[str, Any]) -> str:
        stop = {"meanReturn": 475, "envSteps": 3_000_000}
        summary = self.job({"stop": stop, "actors": {"envsPerActor": 64}} | spec)
        result = "return {meanReturn:.0f} after {envSteps:,} steps and {wallSeconds:.0f} s; {weightChecksums}"
        return require(summary["reason"] == "MeanReturnReached", result.format(**summary))

    def cartpole(self) -> str:
        return self.solve({})

    def cartpole_on_two_ranks(self) -> str:
        if not self.cpu and len(self.gpus) < 2:
            return "not run, since it needs two GPUs"
        learners = {"cpuRanks": 2} if self.cpu else {"gpus": 2}
        inference = {} if self.cpu else {"gpuIndices": [0, 1]}
        return self.solve({"algorithm": {"ppo": {}}, "learners": learners, "inference": inference})

    def out_of_memory(self) -> str:
        """One layer's activations for the whole batch take 1 GiB."""
        spec: dict[str, Any] = {
            "model": {"hidden": [4096], "activation": "relu"},
            "training": {"batchSize": 65536},
            "actors": {"envsPerActor": 512},
            "stop": {"envSteps": 1},
        }
        if self.cpu:
            summary = self.job(spec, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (BUDGET_BYTES,) * 2))
        else:
            fraction = BUDGET_BYTES / self.gpus[0]["memoryBytes"]
            summary = self.job(spec | {"learners": {"gpus": 1, "gpuMemoryFraction": fraction}})
        steps = summary.get("microBatchSize")
        return require(bool(steps), f"in 1.5 GiB, a batch of 65,536 steps trained {steps} at a time")

    def throughput(self, encoder: str, size: int) -> str:
        device, precisions, seconds = ("cpu", ["f32"], 0.2) if self.cpu else ("cuda", ["tf32", "bf16"], 6)
        size = 64 if self.cpu else size
        plain = json.loads(self.call([sys.executable, HERE / "plain_loop.py", device, encoder, size, seconds]))
        ours = {precision: self.part("throughput", encoder, precision, size, seconds) for precision in precisions}
        require(all(it["parameters"] == plain["parameters"] for it in ours.values()), f"{ours} against {plain}")
        speedups = {precision: it["stepsPerSecond"] / plain["stepsPerSecond"] for precision, it in ours.items()}
        each = ", ".join(f"{speedup:.2f} times that in {precision}" for precision, speedup in speedups.items())
        result = f"PyTorch {plain['stepsPerSecond']:,.0f} steps/s; {each} (on a GPU, at least {MIN_SPEEDUP})"
        return require(self.cpu or max(speedups.values()) >= MIN_SPEEDUP, result)


def find_libtorch() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None or not importlib.metadata.version("torch").startswith("2.11."):
        raise SystemExit(f"{sys.executable} does not have PyTorch 2.11; run this with a Python that does")
    return Path(spec.origin).with_name("lib")


def passes(name: str, check: Callable[[], str]) -> bool:
    start = time.monotonic()
    try:
        passed, result = True, check()
    except FailedError as error:
        passed, result = False, str(error)
    print(f"{'ok' if passed else 'FAILED':<7}{name} ({time.monotonic() - start:.0f} s): {result}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run the same checks on the CPU, at a small size")
    cpu = parser.parse_args().cpu
    os.environ["LD_LIBRARY_PATH"] = f"{find_libtorch()}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    if subprocess.run([HERE / "rljob", "doctor"]).returncode:
        raise SystemExit("the bundle's programs do not start on this machine")
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(cpu, Path(scratch))
        if not cpu and not checks.gpus:
            raise SystemExit("there is no GPU to check; --cpu runs the checks on the CPU")
        named = {
            "parity with the CPU": checks.parity,
            "all-reduce": checks.all_reduce,
            "CartPole": checks.cartpole,
            "CartPole on two ranks": checks.cartpole_on_two_ranks,
            "out-of-memory back-off": checks.out_of_memory,
            "Nature CNN throughput": lambda: checks.throughput("natureCnn", 4096),
            "ResNet throughput": lambda: checks.throughput("impalaResnet", 1024),
        }
        results = [passes(name, check) for name, check in named.items()]
    if not all(results):
        raise SystemExit(f"{results.count(False)} of {len(results)} checks failed")


if __name__ == "__main__":
    main()
