"""Gathers the files of an installed torch that a trainer image needs. It runs on the build machine.

    stage_torch.py cpu|cuda TORCH_FOLDER DESTINATION

DESTINATION gets the layout of site-packages. install_torch.py installs it in the image.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import PathDistribution
from pathlib import Path

CUDA_LIBRARY = "libtorch_cuda.so"
# The functions of that library that cuda_stub.cpp implements.
IMPLEMENTED = {"_ZN4c10d15get_gil_checkerEv", "_ZN5torch4cuda4nccl7versionEv"}
# Headers, C++ tests, build tools and type stubs. `import torch` requires torch_shm_manager.
UNUSED = re.compile(r"torch/(include|share|test|csrc|lib)/|torch/bin/(?!torch_shm_manager$)|.*\.pyi$")


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})


def files_under(*folders: Path) -> Iterator[Path]:
    return (path for folder in folders for path in folder.rglob("*") if path.is_file())


def cpu_libraries(site: Path) -> set[Path]:
    """Returns the libraries in `site` that `import torch` loads, less libtorch_cuda.so and what only that one needs."""
    pending = [site / "torch/lib" / name for name in ("libtorch_python.so", "libtorch_global_deps.so")]
    resolved = re.findall(r"(\S+) => (/.*) \(0x", output("ldd", *pending))
    paths = {name: Path(os.path.normpath(path)) for name, path in resolved if name != CUDA_LIBRARY}
    found = set()
    while pending:
        library = pending.pop()
        if library not in found and library.is_relative_to(site):
            found.add(library)
            needed = re.findall(r"\(NEEDED\).*\[(.*)\]", output("readelf", "--dynamic", library))
            pending += [paths[name] for name in needed if name in paths]
    return found


def symbols(option: str, *libraries: Path) -> dict[str, str]:
    """Maps the name of each dynamic symbol to nm's letter for its kind."""
    listing = output("nm", "--dynamic", "--no-sort", "--portability", option, *libraries)
    return dict(re.findall(r"^(\w+) (\w) ", listing, re.MULTILINE))


def compile_cuda_stub(real: Path, libraries: set[Path], stub: Path) -> None:
    """Compiles a library that takes the place of `real` beside `libraries`."""
    # libtorch_python.so also uses this library, which it reaches through `real`.
    offered = symbols("--defined-only", real, *real.parent.glob("libtorch_nvshmem.so"))
    defined, needed = symbols("--defined-only", *libraries), symbols("--undefined-only", *libraries)
    # All functions are included, since packages such as torchvision link some that torch itself does not use.
    names = [
        name
        for name, kind in offered.items()
        if name not in defined and (kind == "T" or name in needed) and name not in IMPLEMENTED
    ]
    lines = [f"TYPE({name}, {name[4:]})" if name.startswith("_ZTI") else f"REFUSE({name})" for name in names]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "symbols.inc").write_text("\n".join(lines))
        source = Path(__file__).with_name("cuda_stub.cpp")
        compiler = os.environ.get("CXX", "c++").split()
        options = ["-std=c++17", "-shared", "-fPIC", "-s", f"-Wl,-soname,{real.name}"]
        output(*compiler, *options, "-I", folder, source, "-o", stub)


def link(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), destination)
    except OSError:
        # Hard links are instant, but do not cross file systems.
        shutil.copy2(source, destination)


def stage(variant: str, site: Path, destination: Path) -> None:
    cuda_library = site / "torch/lib" / CUDA_LIBRARY
    metadata = list(site.glob("torch-*.dist-info"))
    if len(metadata) != 1:
        sys.exit(f"{site} must hold one torch-*.dist-info folder; install torch there from a wheel")
    if variant == "cpu":
        libraries = cpu_libraries(site)
    elif cuda_library.exists():
        libraries = {path for path in files_under(site / "torch/lib", site / "nvidia") if ".so" in path.name}
    else:
        sys.exit(f"the torch in {site} has no CUDA; build against the PyPI wheel")

    packages = files_under(site / "torch", site / "torchgen", site / "functorch", *metadata)
    files = libraries | {path for path in packages if not UNUSED.match(str(path.relative_to(site)))}
    for path in files:
        link(path, destination / path.relative_to(site))

    for folder in site.glob("nvidia_*.dist-info"):
        if not any(site / entry in libraries for entry in PathDistribution(folder).files or []):
            continue
        for path in files_under(folder):
            if variant == "cuda":
                link(path, destination / path.relative_to(site))
            elif path.name.lower().startswith("license"):
                # The CPU image has only a part of the wheel, so pip must not see it as installed.
                link(path, destination / "nvidia/licenses" / folder.stem / path.name)

    if variant == "cpu" and cuda_library.exists():
        compile_cuda_stub(cuda_library, libraries, destination / "torch/lib" / CUDA_LIBRARY)


if __name__ == "__main__":
    stage(sys.argv[1], Path(sys.argv[2]).resolve().parent, Path(sys.argv[3]))
