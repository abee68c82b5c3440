"""Checks rljob on this machine's GPU. It needs a Python with PyTorch 2.11, and the rest of its bundle beside it."""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
import tarfile
import time
import traceback
from pathlib import Path

from checks import CHECKS, MAY_HANG
from harness import BUNDLE, FailedError, Harness, SkippedError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CHECK", help=f"run only these, of: {', '.join(CHECKS)}")
    parser.add_argument("--output", type=Path, help="a new or empty folder for the report and every log")
    parser.add_argument("--seconds", type=float, default=570, help="the time limit of all checks together")
    parser.add_argument("--small", action="store_true", help="use small sizes, and do not judge speed")
    parser.add_argument("--cpu", action="store_true", help="use the CPU in place of a GPU, at small sizes")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in CHECKS]:
        parser.error(f"{unknown[0]} is not a check; choose from {', '.join(CHECKS)}")
    arguments.output = (arguments.output or Path(time.strftime("rljob-gpu-%Y%m%d-%H%M%S"))).resolve()
    if arguments.output.exists() and any(arguments.output.iterdir()):
        parser.error(f"{arguments.output} is not empty; give --output another folder")
    return arguments


def find_libtorch() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None or not importlib.metadata.version("torch").startswith("2.11."):
        raise SystemExit(f"{sys.executable} does not have PyTorch 2.11; run this with a Python that does")
    return Path(spec.origin).with_name("lib")


def run_check(name: str, harness: Harness) -> tuple[str, str]:
    """Returns the verdict and the result. Exceptions are caught, so that the remaining checks still run."""
    try:
        return "ok", CHECKS[name](harness)
    except SkippedError as error:
        return "skip", str(error)
    except FailedError as error:
        return "FAILED", str(error)
    except Exception:
        return "FAILED", traceback.format_exc()
    finally:
        harness.stop_programs()


def pack_logs(folder: Path) -> None:
    """Packs the logs, without the checkpoints, into one file that is easy to copy from the machine."""
    files = [path for path in sorted(folder.rglob("*")) if path.is_file() and "checkpoints" not in path.parts]
    with tarfile.open(folder / "logs.tar.gz", "w:gz") as archive:
        for path in files:
            archive.add(path, path.relative_to(folder))


def main() -> None:
    arguments = parse_arguments()
    deadline, names = time.monotonic() + arguments.seconds, arguments.names or list(CHECKS)
    os.environ["LD_LIBRARY_PATH"] = f"{find_libtorch()}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    arguments.output.mkdir(parents=True, exist_ok=True)

    def log(text: str) -> None:
        print(text, flush=True)
        with (arguments.output / "report.txt").open("a") as report:
            print(text, file=report)

    timeout = arguments.seconds / 4
    doctor = subprocess.run([BUNDLE / "rljob", "doctor"], capture_output=True, text=True, timeout=timeout)
    log(doctor.stdout + doctor.stderr)
    if doctor.returncode:
        raise SystemExit("the bundle's programs do not start on this machine")
    machine = json.loads(subprocess.check_output([BUNDLE / "rljob-trainer", "inspect"], timeout=timeout))
    if not arguments.cpu and not machine["gpus"]["devices"]:
        raise SystemExit("there is no GPU to check; --cpu runs the checks on the CPU")

    failures = 0
    for index, name in enumerate(names):
        # Time is reserved for each remaining check, in case this one hangs.
        start, reserved = time.monotonic(), (len(names) - index - 1) * arguments.seconds / 40
        check_deadline = min(start + arguments.seconds / (8 if name in MAY_HANG else 4), deadline - reserved)
        harness = Harness(arguments.output / name, check_deadline, machine, cpu=arguments.cpu, small=arguments.small)
        verdict, result = run_check(name, harness)
        failures += verdict == "FAILED"
        log(f"{verdict:<7}{name} ({time.monotonic() - start:.0f} s): {result}")
    log(f"\n{failures} of {len(names)} checks failed. The logs are in {arguments.output}")
    pack_logs(arguments.output)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
