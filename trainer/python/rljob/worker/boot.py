"""The first code that a worker runs. The rest of standard input holds its request and the package's sources."""

import importlib
import sys

# The current directory must not shadow the standard library. The request says whether to put it on the path.
sys.path[:] = [entry for entry in sys.path if entry]

import json  # noqa: E402
from importlib.abc import InspectLoader, MetaPathFinder  # noqa: E402
from importlib.machinery import ModuleSpec  # noqa: E402
from importlib.util import spec_from_file_location  # noqa: E402
from types import CodeType  # noqa: E402

PACKAGE = "_rljob_worker"


class EmbeddedImporter(MetaPathFinder, InspectLoader):
    """Imports the worker's modules from the sources in the request."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = {PACKAGE: "", **{f"{PACKAGE}.{name}": text for name, text in sources.items()}}

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self, is_package=fullname == PACKAGE) if fullname in self.sources else None

    def get_source(self, fullname: str) -> str:
        return self.sources[fullname]

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.sources[fullname], fullname.replace(".", "/") + ".py", "exec")


class PackageFinder(MetaPathFinder):
    """Finds the trainer's copy of `rljob`, for an environment whose module also defines the job's agent."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(fullname, f"{self.folder}/__init__.py") if fullname == "rljob" else None


if __name__ == "__main__":
    request = json.loads(sys.stdin.buffer.read())
    sys.meta_path.insert(0, EmbeddedImporter(request["sources"]))
    if request["package"]:
        sys.meta_path.insert(0, PackageFinder(request["package"]))
    importlib.import_module(f"{PACKAGE}.serve").main(request)
