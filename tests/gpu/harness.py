"""Runs the programs of one check, within its deadline, and keeps their output in its folder."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parent

Spec = dict[str, Any]


class FailedError(Exception):
    pass


class SkippedError(Exception):
    pass


def require(condition: bool, result: str) -> str:
    if not condition:
        raise FailedError(result)
    return result


class Program:
    """A running command. Its output goes to NAME.out and NAME.err."""

    def __init__(self, stem: Path, command: list[Any], deadline: float, variables: dict[str, str]) -> None:
        self.output, self.errors, self.deadline = stem.with_suffix(".out"), stem.with_suffix(".err"), deadline
        with self.output.open("w") as output, self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdout=output,
                stderr=errors,
                env=os.environ | variables,
                start_new_session=True,
            )

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        while not condition():
            has_ended = self.process.poll() is not None
            require(not has_ended or condition(), f"the program exited before {what}: {self.output_tail()}")
            require(time.monotonic() < self.deadline, f"the time ran out before {what}: {self.output_tail()}")
            time.sleep(0.02)

    def finish(self) -> str:
        self.wait_until("the program's end", lambda: self.process.poll() is not None)
        require(self.process.returncode == 0, f"exit status {self.process.returncode}: {self.output_tail()}")
        return self.output.read_text(errors="replace")

    def json(self) -> Any:
        return json.loads(self.finish().splitlines()[-1])

    def output_tail(self) -> str:
        return (
            self.output.read_text(errors="replace")[-500:] + self.errors.read_text(errors="replace")[-1500:]
        ).strip()

    def stop(self) -> None:
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Job:
    """One `rljob run`."""

    def __init__(self, program: Program, folder: Path) -> None:
        self.program, self.folder = program, folder

    def log(self, worker: str) -> str:
        path = self.folder / "logs" / f"{worker}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def summary(self) -> Any:
        """Waits for the job to complete."""
        self.program.finish()
        return json.loads((self.folder / "summary.json").read_text())


class Harness:
    def __init__(self, folder: Path, deadline: float, machine: Any, *, cpu: bool, small: bool) -> None:
        self.folder, self.deadline, self.machine, self.cpu, self.small = folder, deadline, machine, cpu, small or cpu
        self.gpus = [] if cpu else machine["gpus"]["devices"]
        self.programs: list[Program] = []
        folder.mkdir(exist_ok=True)

    def need_gpus(self, count: int) -> None:
        if len(self.gpus) < count:
            raise SkippedError("it needs a GPU" if count == 1 else f"it needs {count} GPUs")

    def start(self, name: str, command: list[Any], **variables: str) -> Program:
        self.programs.append(Program(self.folder / name, command, self.deadline, variables))
        return self.programs[-1]

    def start_check(self, name: str, *arguments: object, **variables: str) -> Program:
        """Starts a subcommand of rljob-gpu-check."""
        return self.start(name, [BUNDLE / "rljob-gpu-check", *["--cpu"] * self.cpu, *arguments], **variables)

    def job(self, name: str, spec: Spec, launcher: list[Any] | None = None, **variables: str) -> Job:
        """Starts a job, by default CartPole on one GPU. Workers are not restarted, so that no failure is hidden."""
        spec = {"environment": {"id": "CartPole-v1"}, "learners": {"gpus": int(not self.cpu)}, "backoffLimit": 0} | spec
        manifest = self.folder / f"{name}.json"
        header = {"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": {"name": "check"}}
        manifest.write_text(json.dumps(header | {"spec": spec}))
        command = [*(launcher or [BUNDLE / "rljob"]), "run", manifest, "--output", self.folder / name]
        return Job(self.start(name, command, **variables), self.folder / name)

    def stop_programs(self) -> None:
        for program in self.programs:
            program.stop()
