"""Measures one run's time and memory from outside, in namespaces that have only loopback and kill all on exit."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from runs import ROOT


@dataclass
class Watched:
    process: subprocess.Popen[str]
    folder: Path
    started: float = field(default_factory=time.monotonic)
    peak_mib: float = 0

    def seconds(self) -> float:
        return time.monotonic() - self.started


def process_tree(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from process_tree(int(child))


def proportional_mib(pid: int) -> float:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
    return 0


@contextmanager
def watch(command: list[str], limit: float) -> Iterator[Watched]:
    """Runs a command until the block ends or `limit` seconds pass. `{}` in the command becomes a temporary folder."""
    user = ["--map-root-user"] if os.geteuid() else []
    isolate = ["unshare", *user, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with tempfile.TemporaryDirectory() as folder:
        variables = {"PATH": f"{ROOT / '.venv/bin'}:{os.environ['PATH']}", "TMPDIR": folder}
        # Idle OpenMP threads would spin on the cores that the emulators need. This helps the peers and rljob alike.
        variables |= {"OMP_WAIT_POLICY": "PASSIVE"} if any("pong" in word for word in command) else {}
        shell = ["sh", "-c", 'ip link set lo up && "$@"', "sh", *(word.replace("{}", folder) for word in command)]
        process = subprocess.Popen(
            [*isolate, *shell], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | variables
        )
        watched, finished = Watched(process, Path(folder)), threading.Event()

        def sample_memory() -> None:
            while not finished.wait(4) and watched.seconds() < limit:
                watched.peak_mib = max(watched.peak_mib, sum(map(proportional_mib, process_tree(process.pid))))
            process.kill()

        threading.Thread(target=sample_memory, daemon=True).start()
        try:
            yield watched
        finally:
            finished.set()
            process.kill()
            process.communicate()
