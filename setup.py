"""Builds the binaries with Cargo and puts them in the wheel. RLJOB_BINARIES names a folder of prebuilt ones."""

import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
# The last is the trainer as an extension module, for agents that are written in Python.
PROGRAMS = ["rljob", "kubectl-rljob", "rljob-trainer", "librljob_native.so"]
# The first entry of the trainer's RPATH. The next entry is the torch that the trainer was compiled against.
WHEEL_RPATH = b"$ORIGIN/../../torch/lib"
COMPLETIONS = {
    "bash": "share/bash-completion/completions/rljob",
    "fish": "share/fish/vendor_completions.d/rljob.fish",
    "zsh": "share/zsh/site-functions/_rljob",
}


def compile_binaries() -> Path:
    if sys.platform != "linux":
        sys.exit("rljob's trainer runs on Linux only. Elsewhere, `cargo install` gives the command line alone.")
    if not (shutil.which("cargo") and shutil.which(os.environ.get("CXX", "c++"))):
        sys.exit("Building rljob needs Rust 1.95 or later (from rustup) and a C++ compiler. Install them, or a wheel.")
    variables = {"CARGO_TARGET_DIR": str(ROOT / "target")}
    if (torch := importlib.util.find_spec("torch")) and torch.origin:
        variables["LIBTORCH"] = str(Path(torch.origin).parent)
    variables |= os.environ
    packages = [f"--package=rljob-{name}" for name in ("cli", "trainer", "native")]
    command = ["cargo", "build", "--release", "--locked", *packages]
    subprocess.run(command, cwd=ROOT, env=variables, check=True)
    return ROOT / variables["CARGO_TARGET_DIR"] / "release"


class Build(build_py):
    def run(self) -> None:
        shutil.rmtree(self.build_lib, ignore_errors=True)
        super().run()
        built = Path(os.environ.get("RLJOB_BINARIES") or compile_binaries()).resolve()
        folder = Path(self.build_lib, "rljob", "bin")
        folder.mkdir(parents=True)
        for program in PROGRAMS:
            # Remove the RPATH's later entries: pip deletes its build folder, and anyone could then create one of that
            # name.
            binary = (built / program).read_bytes()
            binary = re.sub(
                re.escape(WHEEL_RPATH) + rb":[^\0]*", lambda match: WHEEL_RPATH.ljust(len(match[0]), b"\0"), binary
            )
            (folder / program).write_bytes(binary)
            (folder / program).chmod(0o755)

        self.distribution.data_files = []
        for shell, destination in COMPLETIONS.items():
            script = Path(self.build_lib).with_name("completions") / Path(destination).name
            script.parent.mkdir(exist_ok=True)
            script.write_bytes(subprocess.check_output([built / "rljob", "completions", shell]))
            self.distribution.data_files.append((str(Path(destination).parent), [str(script)]))


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True

    def has_data_files(self) -> bool:
        return True


class Wheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """Tags the wheel for CPython 3.10 and later, and for a glibc at least as new as the build machine's."""
        glibc = "_".join(platform.libc_ver()[1].split(".")[:2])
        return "cp310", "abi3", f"manylinux_{glibc}_{platform.machine()}"


(ROOT / "target").mkdir(exist_ok=True)
setup(
    version=re.findall(r'^version = "(.+)"$', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[0],
    distclass=BinaryDistribution,
    cmdclass={"build_py": Build, "bdist_wheel": Wheel},
    options={"build": {"build_base": "target/python"}, "egg_info": {"egg_base": "target"}},
)
