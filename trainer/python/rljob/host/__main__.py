"""The script with which `rljob-trainer` replaces itself for an agent in Python. Its arguments are the trainer's."""

import gc
import importlib.util
import json
import os
import signal
import sys
from importlib.machinery import ExtensionFileLoader
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def load(name: str, path: Path, loader: ExtensionFileLoader | None = None) -> None:
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def import_dependencies() -> str | None:
    """Returns what is wrong with this interpreter, if anything is."""
    from rljob.launcher import TORCH

    fix = f"run `{sys.executable} -m pip install 'torch=={TORCH}.*' gymnasium`, or name another Python in RLJOB_PYTHON"
    try:
        import gymnasium  # noqa: F401
        import torch
    except ImportError as error:
        return f"algorithm.python needs torch {TORCH} and gymnasium, but {sys.executable} says: {error}; {fix}"
    if not torch.__version__.startswith(f"{TORCH}."):
        return f"algorithm.python needs torch {TORCH}, and {sys.executable} has {torch.__version__}; {fix}"
    # The checks wait for a GPU, and would raise on one rank where all ranks must skip a step together.
    torch.distributions.Distribution.set_default_validate_args(False)
    return None


def main() -> None:
    # The trainer handles signals, and keeps standard output for its responses.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout = sys.stderr
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != PACKAGE / "host"]
    arguments, sys.argv = sys.argv[1:], sys.argv[1:2]
    # The package must be of the binary's release, whichever one the interpreter has installed.
    load("rljob", PACKAGE / "__init__.py")
    if problem := import_dependencies():
        if path := os.environ.get("RLJOB_OUTCOME_FILE"):
            outcome = {"version": 1, "reason": "PythonUnusable", "retryable": False, "message": problem}
            Path(path).write_text(json.dumps(outcome))
        sys.exit(problem)

    from rljob.host import debugger, sources

    folders = [os.path.abspath(folder) for folder in os.environ.get("RLJOB_FILES", "").split(os.pathsep) if folder]
    sources.install(folders, os.environ.get("RLJOB_AGENT_SOURCES"))
    debugger.install(os.environ.get("RLJOB_DEBUGGER"))
    # torch has loaded its libtorch by now, so the extension links to that same copy.
    library = Path(arguments[0]).with_name("librljob_native.so")
    load("rljob._native", library, ExtensionFileLoader("rljob._native", str(library)))
    # Otherwise each full garbage collection would walk all of torch's objects.
    gc.freeze()
    sys.modules["rljob._native"].main(arguments)


if __name__ == "__main__":
    main()
