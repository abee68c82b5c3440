"""A worker's life: start the environments, step them on request, and report the first fault.

A request to step is two `u32`: the first environment and the one after the last. A reply is a `u32` length and that
much JSON; an empty one says that the step is done.
"""

import faulthandler
import fcntl
import importlib
import io
import json
import os
import signal
import struct
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, TextIO

from . import faults
from .recipe import Recipe

if TYPE_CHECKING:
    from .board import Board

RANGE = struct.Struct("<II")
DONE = bytes(4)


class Runner(Protocol):
    """One provider's environments, one for each seed."""

    agents: int
    # How many pass in one step.
    frames: int
    # Whether the agents of one environment have episodes of their own.
    alone: bool

    def start(self, memory: int) -> "Board":
        """Resets them all, and puts their first observations on a new board."""

    def step(self, first: int, end: int) -> None: ...

    def close(self) -> None: ...


def main(request: dict[str, Any]) -> None:
    signals, memory, lifeline = request["descriptors"]
    # The kernel kills the lifeline's owner when the actor goes. So far that may have been a launcher script.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    for descriptor in (signals, memory, lifeline):
        os.set_inheritable(descriptor, False)
    log = separate_log()
    recipe = Recipe(**request["recipe"])
    sys.argv = sys.argv[:1]
    send(signals, "hello")

    runner, stage = None, faults.Stage.MAKING
    try:
        runner = make(recipe, request["seeds"])
        stage = faults.Stage.RESETTING
        board = runner.start(memory)
        facts = {"agents": runner.agents, "frames": runner.frames, "alone": runner.alone}
        send(signals, {"ready": facts | board.spaces})
        stage = faults.Stage.STEPPING
        while wanted := os.read(signals, RANGE.size):
            board.tallies.clear()
            runner.step(*RANGE.unpack(wanted))
            os.write(signals, DONE)
    except BaseException as error:
        log.write(faults.story(error))
        log.flush()
        with suppress(OSError):
            send(signals, faults.report(error, stage, recipe))
    if runner is not None:
        runner.close()


def separate_log() -> TextIO:
    """Keeps the actor's standard error for tracebacks. All else goes to standard output, which the actor rations."""
    log = os.fdopen(os.dup(2), "w", errors="backslashreplace")
    os.dup2(1, 2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    faulthandler.enable(log)
    # The actor sends this to a worker that hangs. Chained to the default action, it also ends the process.
    faulthandler.register(signal.SIGUSR1, log, chain=True)
    return log


def send(signals: int, message: object) -> None:
    text = json.dumps(message, allow_nan=False).encode()
    with open(signals, "wb", closefd=False) as stream:
        stream.write(struct.pack("<I", len(text)) + text)


def make(recipe: Recipe, seeds: list[int]) -> Runner:
    sys.path[:0] = recipe.paths
    # Only now, so that a missing NumPy is reported as any other missing package.
    from .seeding import seed_globals

    seed_globals(seeds[0])
    module = {"gymnasium": ".gym", "envpool": ".pool", "pettingzoo": ".zoo"}[recipe.provider]
    runner: Runner = importlib.import_module(module, __package__).make(recipe, seeds)
    return runner
