"""The wheel's commands. Each becomes its binary, once that has been told of this Python and its torch."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

# The binaries use libtorch's C++ interface, which changes with each of these releases.
TORCH = "2.11"
WITH_TRAINER = ("run", "doctor", "eval", "export")


def rljob() -> None:
    _become("rljob")


def kubectl_rljob() -> None:
    _become("kubectl-rljob")


def rljob_trainer() -> None:
    _become("rljob-trainer")


def _become(program: str) -> None:
    os.environ.setdefault("RLJOB_PYTHON", sys.executable)
    if program == "rljob-trainer" or (sys.argv[1:] and sys.argv[1] in WITH_TRAINER):
        # torch need not lie beside this package, and another libtorch may be on the path.
        folders = [str(_find_torch() / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    # Python ignores these, and the binary would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    binary = Path(__file__).with_name("bin") / program
    os.execv(binary, [str(binary), *sys.argv[1:]])


def _find_torch() -> Path:
    """Without importing it, which takes seconds."""
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    found = "none"
    if folder and (folder / "version.py").is_file():
        facts: dict[str, object] = {}
        exec((folder / "version.py").read_bytes(), facts)
        if str(facts.get("__version__")).startswith(f"{TORCH}."):
            return folder
        found = f"torch {facts.get('__version__')}"
    sys.exit(
        f"error: rljob needs torch {TORCH}, and {sys.executable} has {found}. Run `{sys.executable} -m pip install "
        f"'torch=={TORCH}.*'`, or install rljob in a virtual environment of its own"
    )
