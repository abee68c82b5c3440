"""The wheel's commands. Each points its binary to this Python and its torch, and then executes the binary."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

# The binaries use libtorch's C++ interface, which changes with each minor release of torch.
TORCH = "2.11"
WITH_TRAINER = ("run", "doctor", "eval", "export")


def rljob() -> None:
    _exec_binary("rljob")


def kubectl_rljob() -> None:
    _exec_binary("kubectl-rljob")


def rljob_trainer() -> None:
    _exec_binary("rljob-trainer")


def _exec_binary(program: str) -> None:
    os.environ.setdefault("RLJOB_PYTHON", sys.executable)
    if program == "rljob-trainer" or (sys.argv[1:] and sys.argv[1] in WITH_TRAINER):
        # torch need not lie beside this package, and another libtorch may be on the path.
        folders = [str(_find_torch() / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    # Python ignores these signals, and the binary would inherit that setting.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    binary = Path(__file__).with_name("bin") / program
    os.execv(binary, [str(binary), *sys.argv[1:]])


def _find_torch() -> Path:
    """Returns torch's directory, or exits if its version is wrong. This avoids importing torch, which takes seconds."""
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    found = "none"
    if folder and (folder / "version.py").is_file():
        variables: dict[str, object] = {}
        exec((folder / "version.py").read_bytes(), variables)
        if str(variables.get("__version__")).startswith(f"{TORCH}."):
            return folder
        found = f"torch {variables.get('__version__')}"
    sys.exit(
        f"error: rljob needs torch {TORCH}, and {sys.executable} has {found}. Run `{sys.executable} -m pip install "
        f"'torch=={TORCH}.*'`, or install rljob in a virtual environment of its own"
    )
