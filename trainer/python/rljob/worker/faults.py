"""Summarizes an exception in one line, and decides whether restarting the worker could help."""

import difflib
import enum
import os
import pkgutil
import re
import sys
import traceback

from .config import EnvConfig, UnusableError

# The pip packages that provide each module.
PACKAGES = {
    "ale_py": "ale-py",
    "Box2D": "'gymnasium[box2d]'",
    "cv2": "opencv-python-headless",
    "dm_control": "shimmy dm_control",
    "envpool": "envpool",
    "gymnasium": "gymnasium",
    "imageio": "imageio",
    "imageio_ffmpeg": "imageio-ffmpeg",
    "minigrid": "minigrid",
    "mpe2": "mpe2",
    "mujoco": "'gymnasium[mujoco]'",
    "numpy": "numpy gymnasium",
    "pettingzoo": "pettingzoo",
    "pygame": "pygame-ce",
    "shimmy": "shimmy dm_control",
}
# From a constructor, these errors mean wrong code or settings. Others, such as a refused connection, may be transient.
CONFIG_ERRORS = (TypeError, ValueError, AssertionError, LookupError, AttributeError, NameError, SyntaxError)
# From the first reset or step, these errors mean that the code has never worked.
CODE_ERRORS = (TypeError, AttributeError, NameError, NotImplementedError, LookupError, ZeroDivisionError)
OLD_API = re.compile(r"values to unpack \(expected (5, got 4|2)")


class Stage(enum.Enum):
    """What the worker was doing when an exception was raised."""

    MAKING = enum.auto()
    RESETTING = enum.auto()
    FIRST_STEP = enum.auto()
    STEPPING = enum.auto()


class BadDataError(Exception):
    """An environment returned something that does not fit its spaces or its API."""


def report(error: BaseException, stage: Stage, config: EnvConfig) -> dict[str, str]:
    """Returns the reply for an exception: "unusable" if no restart can help, and "fault" otherwise."""
    if isinstance(error, UnusableError):
        return {"unusable": str(error)}
    is_first = stage != Stage.STEPPING
    if isinstance(error, BadDataError):
        return {"unusable" if is_first else "fault": f"returned {error}"}
    if not is_first:
        return {"fault": f"raised {summary(error)}"}
    if module := missing_module(error):
        return {"unusable": missing_module_advice(module, config)}
    if isinstance(error, ImportError) or type(error).__name__ == "DependencyNotInstalled":
        return {"unusable": f"{error} (in {sys.executable})"}
    if isinstance(error, FileNotFoundError) and config.paths and stage != Stage.FIRST_STEP:
        return {"unusable": f"{summary(error)}; a relative path is looked for in {' and '.join(config.paths)}"}
    from_gymnasium = type(error).__module__ == "gymnasium.error"
    if stage == Stage.MAKING and (from_gymnasium or isinstance(error, (*CONFIG_ERRORS, FileNotFoundError))):
        return {"unusable": f"{summary(error)}; check environment.kwargs, environment.wrappers and the code"}
    if stage == Stage.RESETTING and isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
        return {"unusable": f"{summary(error)}; write it as reset(self, *, seed=None, options=None)"}
    if isinstance(error, ValueError) and OLD_API.search(str(error)):
        results = "reset must return (observation, info), and step (observation, reward, terminated, truncated, info)"
        return {"unusable": f"{summary(error)}; {results}"}
    if from_gymnasium or isinstance(error, CODE_ERRORS) or "passive_env_checker.py" in summary(error):
        return {"unusable": f"raised {summary(error)}; the actor's log has the traceback"}
    return {"fault": f"raised {summary(error)}"}


def format_traceback(error: BaseException) -> str:
    """Returns the traceback from the first frame of the environment's code.

    The worker's errors are fully described by their message, so only their cause is shown.
    """
    if isinstance(error, UnusableError | BadDataError):
        return format_traceback(error.__cause__) if error.__cause__ else ""
    frames = error.__traceback__
    while frames and frames.tb_next and is_worker_frame(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def is_worker_frame(file: str) -> bool:
    return file.startswith((f"{__package__}/", "<frozen importlib")) or file.endswith("importlib/__init__.py")


def summary(error: BaseException) -> str:
    """Returns the exception's type and message, and the file and line in the environment's code that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_worker_frame(frame.filename)]
    location = f" ({os.path.basename(frames[-1].filename)}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:300]}".removesuffix(": ") + location


def missing_module(error: BaseException | None) -> str | None:
    """Returns the name of the module that failed to import. It follows causes, since libraries often wrap the error."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name:
            return error.name
        error = error.__cause__
    return None


def missing_module_advice(module: str, config: EnvConfig) -> str:
    parent, _, name = module.rpartition(".")
    if folders := getattr(sys.modules.get(parent), "__path__", None):
        close = difflib.get_close_matches(name, [found.name for found in pkgutil.iter_modules(folders)], n=1)
        return f"{parent} has no module {name}" + (f"; did you mean {parent}.{close[0]}?" if close else "")
    if package := PACKAGES.get(module.partition(".")[0]):
        return f"the module {module} is missing; install it with: {sys.executable} -m pip install {package}"
    elsewhere = f", or put it in {' or '.join(config.paths)}" if config.paths else ""
    return f"the module {module} is missing; install its package for {sys.executable}{elsewhere}"
