"""Installs the torch that stage_torch.py gathered, and its Python dependencies. It runs in the image.

    install_torch.py STAGED_FOLDER [INDEX]

INDEX is a further package index, for a torch wheel that pip's own index lacks.
"""

import compileall
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

SITE = Path(sysconfig.get_path("platlib"))
PIP = [sys.executable, "-m", "pip", "--quiet"]
# The image has what it needs of these wheels. If torch still required them, a later pip would install them in full.
GPU_REQUIREMENT = re.compile(r"^Requires-Dist: (cuda-|nvidia-|triton\b).*\n", re.MULTILINE)


def foreign_files(_folder: str, names: list[str]) -> list[str]:
    """Returns the bytecode and the extension modules that belong to another version of Python."""
    return [
        name for name in names if ".cpython-" in name and not re.search(rf"\.{sys.implementation.cache_tag}\b", name)
    ]


def fetch_bindings(version: str, metadata: Path, indexes: list[str]) -> None:
    """Replaces the files that depend on Python's version with those of the wheel for this Python."""
    with tempfile.TemporaryDirectory() as folder:
        # With ===, no other build of the release matches, such as 2.11.0+cpu for 2.11.0.
        download = [*PIP, "download", "--no-deps", "--only-binary=:all:", "--dest", folder, f"torch==={version}"]
        if subprocess.run([*download, *(f"--extra-index-url={index}" for index in indexes)]).returncode:
            python = sysconfig.get_python_version()
            sys.exit(
                f"The build machine's torch is not for the image's Python {python}, and pip could not download torch "
                f"{version} for it. Set TORCH_INDEX to the index that this torch came from, or set BASE_IMAGE to an "
                "image with the same Python as the build machine."
            )
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            modules = [name for name in wheel.namelist() if ".cpython-" in name and name.endswith(".so")]
            wheel.extractall(SITE, [*modules, "torch/lib/libtorch_python.so", f"{metadata.name}/WHEEL"])


def install(staged: Path, indexes: list[str]) -> None:
    shutil.copytree(staged, SITE, ignore=foreign_files, dirs_exist_ok=True)
    metadata = next(SITE.glob("torch-*.dist-info"))
    description = (metadata / "METADATA").read_text(encoding="utf-8")
    (metadata / "METADATA").write_text(GPU_REQUIREMENT.sub("", description), encoding="utf-8")
    version = PathDistribution(metadata).version
    if not (SITE / f"torch/_C{sysconfig.get_config_var('EXT_SUFFIX')}").exists():
        fetch_bindings(version, metadata, indexes)

    # The trainer works only with this torch, so pip must choose other packages to suit it.
    constraints = Path(sys.prefix, "constraints.txt")
    constraints.write_text(f"torch=={version}\n")
    Path(sys.prefix, "pip.conf").write_text(f"[install]\nconstraint = {constraints}\n")

    # torch is installed, so this adds only its dependencies.
    subprocess.run([*PIP, "install", "--no-compile", "torch"], check=True)
    for package in ("sympy", "mpmath", "networkx"):
        for tests in list((SITE / package).rglob("tests")):
            shutil.rmtree(tests, ignore_errors=True)
    # Pods cannot write bytecode. Most of torch's came from the build machine, and is kept. As pip does, this skips the
    # files that only a later Python can parse.
    compileall.compile_dir(SITE, quiet=2, workers=0)


if __name__ == "__main__":
    install(Path(sys.argv[1]), sys.argv[2:])
