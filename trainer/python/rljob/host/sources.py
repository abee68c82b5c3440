"""Imports the user's modules, and records their text.

In a local run, the first worker that imports a module copies it to a folder that all workers share, and they run that
copy. An edit during the run therefore cannot give a restarted worker other code than the rest have.
"""

import linecache
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType

# The text of each of the user's modules that has been imported, by its path within its folder.
imported: dict[str, bytes] = {}
# The paths of the modules whose file no longer equals the copy that was imported.
edited: list[str] = []


class Loader(SourceFileLoader):
    """Loads a module under its own path, from its copy if there is one. It neither reads nor writes bytecode."""

    def __init__(self, name: str, path: str, relative: str, copies: str | None) -> None:
        super().__init__(name, path)
        self.relative, self.copy = relative, Path(copies, relative) if copies else None

    def get_code(self, fullname: str | None) -> CodeType:
        text = current = Path(self.path).read_bytes()
        if self.copy:
            # The folder of a finished run may be read-only.
            with suppress(OSError):
                self.copy.parent.mkdir(parents=True, exist_ok=True)
                partial = self.copy.with_suffix(f".{os.getpid()}")
                partial.write_bytes(text)
                with suppress(FileExistsError):
                    os.link(partial, self.copy)
                partial.unlink()
            text = self.copy.read_bytes() if self.copy.is_file() else text
        if text != current:
            edited.append(self.path)
        imported[self.relative] = text
        code = compile(text, self.path, "exec", dont_inherit=True)
        # Tracebacks show the lines that run, even after the file has been edited.
        linecache.cache[self.path] = (len(text), None, decode_source(text).splitlines(keepends=True), self.path)
        return code


class Finder(MetaPathFinder):
    def __init__(self, folders: list[str], copies: str | None) -> None:
        self.folders, self.copies = folders, copies

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin:
            relative = name.replace(".", "/") + (".py" if spec.submodule_search_locations is None else "/__init__.py")
            if any(spec.origin == os.path.join(folder, relative) for folder in self.folders):
                spec.loader = Loader(name, spec.origin, relative, self.copies)
        return spec


def install(folders: list[str], copies: str | None) -> None:
    sys.path[:0] = folders
    sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder(folders, copies))


def checksums() -> dict[str, int]:
    return {path: zlib.crc32(text) for path, text in imported.copy().items()}


class SeparateModules:
    """The modules in a folder, apart from any others of the same names, so that two exports do not mix."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.modules = str(folder.resolve()), dict[str, ModuleType]()
        paths = [path.relative_to(folder).with_suffix("").parts for path in folder.rglob("*.py")]
        self.names = {".".join(parts[: length + 1]) for parts in paths for length in range(len(parts))}

    def take(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self.names if name in sys.modules}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        others = self.take()
        sys.modules.update(self.modules)
        sys.path.insert(0, self.folder)
        try:
            yield
        finally:
            sys.path.remove(self.folder)
            self.modules = self.take()
            sys.modules.update(others)
