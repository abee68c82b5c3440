"""Lets `breakpoint()` and `pdb.set_trace()` use the terminal of `rljob run`.

`trainer/cli/src/run/debugger.rs` is the other end, and describes the protocol.
"""

import io
import os
import pdb
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

this_thread = threading.local()


class Terminal(io.TextIOBase):
    """The terminal as a file. It is taken at the first use after each `release`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.connection: socket.socket | None = None

    def send(self, text: str) -> socket.socket:
        if self.connection is None:
            self.connection = socket.socket(socket.AF_UNIX)
            self.connection.connect(self.path)
        with suppress(OSError):
            self.connection.sendall(text.encode(errors="backslashreplace"))
        return self.connection

    def write(self, text: str) -> int:
        self.send(text.replace("\0", "\\x00"))
        return len(text)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        with self.send("\0").makefile(encoding="utf-8") as lines, suppress(OSError):
            return lines.readline()
        return ""

    def release(self) -> None:
        if self.connection is not None:
            self.connection.close()
        self.connection = None


class Debugger(pdb.Pdb):
    """Gives the terminal up whenever the code runs, since that code may wait for another rank at a breakpoint."""

    def __init__(self, path: str) -> None:
        self.terminal = Terminal(path)
        file = cast(IO[str], self.terminal)
        super().__init__(stdin=file, stdout=file, skip=["rljob.host.*"], nosigint=True)

    def interaction(self, *arguments: Any, **keywords: Any) -> None:
        try:
            super().interaction(*arguments, **keywords)
        finally:
            self.terminal.release()


def install(path: str | None) -> None:
    """Without the `path` of a socket there is no terminal, and breakpoints are ignored."""

    def stop(*_: object, **__: object) -> None:
        if getattr(this_thread, "ignores_breakpoints", False):
            return
        if path is None:
            warnings.warn("breakpoints stop only in `rljob run`, so this one is ignored", stacklevel=2)
            return
        if not hasattr(this_thread, "debugger"):
            this_thread.debugger = Debugger(path)
        this_thread.debugger.set_trace(sys._getframe(1))

    pdb.set_trace = stop
    # The variable turns breakpoints off, or names another debugger.
    if not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = stop


@contextmanager
def ignoring_breakpoints() -> Iterator[None]:
    """For calls of `act` on an example observation, which are not worth stopping in."""
    this_thread.ignores_breakpoints = True
    try:
        yield
    finally:
        this_thread.ignores_breakpoints = False
