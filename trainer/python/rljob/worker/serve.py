"""The worker's main loop: start the environments, step them on request, report the first fault, and close them.

A request is two `u32` and a `u64`: the first environment to step, the one after the last, and the job's step count. An
empty range asks to end all episodes and reset. A reply is a `u32` length and that much JSON. An empty reply says that
the step is done and that there is nothing to report.
"""

import faulthandler
import importlib
import io
import json
import os
import signal
import struct
import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TextIO

from . import faults, reaper, user_warnings, workdir
from .config import PROVIDERS, EnvConfig

if TYPE_CHECKING:
    from .env_set import EnvSet
    from .shared_buffer import SharedBuffer

REQUEST = struct.Struct("<IIQ")
DONE = bytes(4)
EXIT_SECONDS = 3


class Runner(Protocol):
    """Steps a worker's environments, of which there is one for each seed."""

    def start(self, memory: int) -> "SharedBuffer":
        """Resets all environments, and writes their first observations to a new shared buffer."""

    def properties(self) -> dict[str, Any]:
        """Returns the fields of `Ready` in `bridge/protocol.rs` that differ from their defaults."""

    def step(self, first: int, end: int) -> None:
        """Steps the environments from `first` up to `end` with the actions in the shared buffer."""

    def truncate(self) -> None:
        """Reports each current episode as far as it has come, and resets all environments."""


def main(request: dict[str, Any]) -> None:
    socket, memory, liveness_pipe = request["descriptors"]
    reaper.fork_worker(liveness_pipe, [socket, memory])
    for descriptor in (socket, memory):
        os.set_inheritable(descriptor, False)
    log = separate_log()
    config = EnvConfig(**request["config"])
    sys.argv = sys.argv[:1]
    sys.path[:0] = config.paths
    send(socket, "hello")

    env_set, stage = None, faults.Stage.MAKING

    def start(env_set: "EnvSet") -> tuple[Runner, "SharedBuffer"]:
        nonlocal stage
        stage = faults.Stage.MAKING
        runner = make(env_set)
        stage = faults.Stage.RESETTING
        return runner, runner.start(memory)

    try:
        # Imported inside the `try`, so that a missing NumPy is reported like any other missing package.
        from .env_set import EnvSet

        env_set = EnvSet(config, request["seeds"], request["env_steps"])
        runner, buffer = workdir.run_in_first_usable(config.paths, partial(start, env_set), env_set.close)
        common = {"uses_progress": bool(env_set.hooks), "warnings": user_warnings.take()}
        send(socket, {"ready": runner.properties() | buffer.interface.describe() | common})

        stage = faults.Stage.FIRST_STEP
        while message := os.read(socket, REQUEST.size):
            handle_request(socket, runner, buffer, env_set, *REQUEST.unpack(message))
            stage = faults.Stage.STEPPING
    except BaseException as error:
        log.write(faults.format_traceback(error))
        log.flush()
        with suppress(OSError):
            send(socket, faults.report(error, stage, config))
    if env_set is not None:
        env_set.close()
    # The alarm ends the process if the interpreter waits for a thread that an environment has left running.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(EXIT_SECONDS)


def handle_request(
    socket: int, runner: Runner, buffer: "SharedBuffer", env_set: "EnvSet", first: int, end: int, steps: int
) -> None:
    env_set.set_progress(steps)
    buffer.info_stats.clear()
    if first == end:
        runner.truncate()
    else:
        runner.step(first, end)
    if buffer.episodes.finished or user_warnings.unsent:
        send(socket, {"stepped": {"episodes": buffer.episodes.take(), "warnings": user_warnings.take()}})
    else:
        os.write(socket, DONE)


def separate_log() -> TextIO:
    """Returns a stream to the actor's standard error, for tracebacks.

    All other output is redirected to standard output, which the actor rate-limits.
    """
    log = os.fdopen(os.dup(2), "w", errors="backslashreplace")
    os.dup2(1, 2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    faulthandler.enable(log)
    # The actor sends SIGUSR1 to a worker that hangs. Chained to the default action, the signal also ends the process.
    faulthandler.register(signal.SIGUSR1, log, chain=True)
    return log


def send(socket: int, message: object) -> None:
    text = json.dumps(message, allow_nan=False).encode()
    rest = memoryview(struct.pack("<I", len(text)) + text)
    while rest:
        rest = rest[os.write(socket, rest) :]


def make(env_set: "EnvSet") -> Runner:
    from .seeding import seed_globals

    seed_globals(env_set.seeds[0])
    runner: Runner = importlib.import_module(f".{PROVIDERS[env_set.config.provider]}", __package__).make(env_set)
    return runner
