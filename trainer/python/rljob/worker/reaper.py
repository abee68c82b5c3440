"""Ends every process that a worker's environments started, however the worker or its actor ends.

The interpreter forks, and the child becomes the worker. The parent runs none of the user's code. It is a subreaper, so
the worker's descendants become its children when their parents exit, even if they run in other sessions.
"""

import ctypes
import fcntl
import os
import resource
import signal
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
# The kernel sends this signal when the actor closes its end of the liveness pipe.
ACTOR_GONE = signal.SIGUSR2
FORWARDED = {signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def fork_worker(liveness_pipe: int, worker_only: list[int]) -> None:
    """Forks, and returns only in the worker. The parent closes `worker_only`, and exits as the worker does."""
    prctl = ctypes.CDLL(None).prctl
    awaited = FORWARDED | {ACTOR_GONE, signal.SIGCHLD}
    prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    # Children would inherit a signal that a shell or `nohup` had ignored.
    for number in awaited | {signal.SIGQUIT}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, awaited)
    fcntl.fcntl(liveness_pipe, fcntl.F_SETSIG, ACTOR_GONE)
    # Direct the pipe's signal to this process. Its owner so far may have been a launcher script.
    fcntl.fcntl(liveness_pipe, fcntl.F_SETOWN, os.getpid())

    if (worker := os.fork()) == 0:
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        os.close(liveness_pipe)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        return

    for descriptor in worker_only:
        os.close(descriptor)
    while (code := reap(worker)) is None:
        if (received := signal.sigwait(awaited)) != signal.SIGCHLD:
            os.kill(worker, received if received in FORWARDED else signal.SIGKILL)
    kill_descendants()
    exit_with(code)


def reap(worker: int) -> int | None:
    """Reaps the children that have exited, and returns the worker's exit code if the worker is among them."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == worker:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def kill_descendants() -> None:
    """Kills all descendants. Each round of kills reparents the next generation to this process."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            found = children()
            for child in found:
                os.kill(child, signal.SIGKILL)
            for child in found:
                os.waitpid(child, 0)


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            # The parent's id is the second field after the command, which is in parentheses.
            if int(Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def exit_with(code: int) -> NoReturn:
    """Exits with `code`, or dies of the signal `-code` if `code` is negative."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(code)
