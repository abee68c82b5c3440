"""The errors of an agent, and the messages that report any exception in the job's status."""

import bdb
import contextlib
import os
import sys
import sysconfig
import traceback
from traceback import FrameSummary

import torch

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
LIBRARIES = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib")}, os.path.dirname(torch.__file__), "<")
# A job's status has room for a message of 2,500 bytes.
MAX_SUMMARY, MAX_TRACEBACK = 700, 1500


class UsageError(Exception):
    """The agent does not keep to the interface. The message names the field and the fix."""


class MismatchError(Exception):
    """Saved or published weights do not fit the agent."""


class DriftError(Exception):
    """The ranks' copies of the agent differ."""


class CallMismatchError(Exception):
    """The ranks have made different collective calls."""


KINDS: dict[type[BaseException], str] = {MismatchError: "mismatch", DriftError: "drift", CallMismatchError: "calls"}


def is_internal(filename: str) -> bool:
    return filename.startswith((PACKAGE, contextlib.__file__, "<frozen importlib"))


def describe_value(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of the shape {list(value.shape)}"
    return "None" if value is None else f"a value of the type {type(value).__name__}"


def explain(error: BaseException) -> tuple[str, str]:
    """Returns the kind of the error and its message. The first line has the user's file and line, and the cause."""
    if kind := KINDS.get(type(error)):
        return kind, str(error)
    if isinstance(error, bdb.BdbQuit):
        return "code", "the debugger was quit at a breakpoint, or its input ended"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_internal(frame.filename)]
    cause = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(FrameSummary(error.filename, error.lineno, "<module>"))
    if isinstance(error, UsageError) and all(frame.filename.startswith(LIBRARIES) for frame in frames):
        frames = []
    cause += getattr(error, "rljob_note", "")
    if not frames:
        return "code", cause[:MAX_SUMMARY]

    traceback.print_exception(error, file=sys.stderr)
    own = [frame for frame in frames if not frame.filename.startswith(LIBRARIES)] or frames
    summary = f"{own[-1].filename}:{own[-1].lineno}, in {own[-1].name}: {cause.strip()[:MAX_SUMMARY]}"
    # Of the frames in libraries, only the innermost is shown. The worker's log has them all.
    shown = traceback.format_list([frame for frame in frames if frame in own or frame is frames[-1]])
    while len(shown) > 1 and sum(map(len, shown)) > MAX_TRACEBACK:
        del shown[0]
    # libtorch reports a lack of host memory only as text.
    is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in cause
    return (
        "memory" if is_memory else "code",
        f"{summary}\nTraceback (most recent call last):\n{''.join(shown).rstrip()}",
    )
