"""Times one run of any system from outside, in namespaces that have only loopback and end all its processes."""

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


def family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from family(int(child))


def proportional_mib(pid: int) -> float:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
    return 0


@contextmanager
def watch(command: list[str], limit: float) -> Iterator[Watched]:
    """The run ends with the block, or after `limit` seconds. `{}` in the command is a folder for it to write to."""
    user = ["--map-root-user"] if os.geteuid() else []
    isolate = ["unshare", *user, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with tempfile.TemporaryDirectory() as folder:
        variables = {"PATH": f"{ROOT / '.venv/bin'}:{os.environ['PATH']}", "TMPDIR": folder}
        # This suits the peers as it does us: idle threads would spin on the cores that emulators need.
        variables |= {"OMP_WAIT_POLICY": "PASSIVE"} if any("pong" in word for word in command) else {}
        shell = ["sh", "-c", 'ip link set lo up && "$@"', "sh", *(word.replace("{}", folder) for word in command)]
        process = subprocess.Popen(
            [*isolate, *shell], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | variables
        )
        watched, over = Watched(process, Path(folder)), threading.Event()

        def weigh() -> None:
            while not over.wait(4) and watched.seconds() < limit:
                watched.peak_mib = max(watched.peak_mib, sum(map(proportional_mib, family(process.pid))))
            process.kill()

        threading.Thread(target=weigh, daemon=True).start()
        try:
            yield watched
        finally:
            over.set()
            process.kill()
            process.communicate()
