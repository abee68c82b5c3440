"""Chooses the working directory, against which an environment's relative paths resolve."""

import os
import re
from collections.abc import Callable
from typing import TypeVar

from .config import UnusableError

Result = TypeVar("Result")
MISSING_FILE = re.compile(r"no such file|not exist|not found|error opening|cannot find", re.IGNORECASE)


def run_in_first_usable(paths: list[str], attempt: Callable[[], Result], undo: Callable[[], None]) -> Result:
    """Runs `attempt` in each of `paths` and then the current directory, and stays where it finds its files.

    `undo` runs after each failed attempt. Read-only directories, such as a ConfigMap's, are tried last, since an
    environment may also write files.
    """
    found = [folder for folder in dict.fromkeys([*paths, os.getcwd()]) if os.access(folder, os.X_OK)]
    *others, last = sorted(found, key=lambda folder: not os.access(folder, os.W_OK)) or [os.curdir]
    for folder in others:
        try:
            os.chdir(folder)
            return attempt()
        except Exception as error:
            if not is_missing_file(error):
                raise
            undo()
    os.chdir(last)
    return attempt()


def is_missing_file(error: Exception) -> bool:
    """Returns whether `error` is about a missing file. Native libraries raise other types than `FileNotFoundError`."""
    is_foreign = not isinstance(error, UnusableError | ImportError) and type(error).__module__ != "gymnasium.error"
    return isinstance(error, FileNotFoundError) or (is_foreign and bool(MISSING_FILE.search(str(error))))
