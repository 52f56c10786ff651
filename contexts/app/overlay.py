"""Imports the app's modules from the text that a run holds, whatever their files now say."""

import linecache
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

RESERVED = {*sys.stdlib_module_names, __name__.partition(".")[0]}
"""No file of an app takes the place of these modules."""


class _Overlay:
    """Both a finder and a loader."""

    def __init__(self) -> None:
        self._folder = Path()
        self._texts: dict[str, str] = {}

    def __contains__(self, file: Path) -> bool:
        return str(file) in self._texts

    def install(self, folder: Path, texts: dict[str, str]) -> None:
        """`texts` is by path in `folder`. Modules that have been imported stay as they are."""
        for file in self._texts:
            linecache.cache.pop(file, None)
        self._folder = folder
        self._texts = {str(folder / file): text for file, text in texts.items()}
        for file, text in self._texts.items():  # with no time, an entry is never read again
            linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        if texts and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def spec(self, name: str, file: Path) -> ModuleSpec | None:
        """For `file`, whether or not its text is here."""
        loader: Any = self if file in self else None
        inside = [str(file.parent)] if file.stem == "__init__" else None
        return spec_from_file_location(name, file, loader=loader, submodule_search_locations=inside)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if self._texts and name.partition(".")[0] not in RESERVED:
            stem = self._folder / name.replace(".", "/")
            for file in stem / "__init__.py", Path(f"{stem}.py"):
                if file in self:
                    return self.spec(name, file)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__file__)
        exec(compile(self._texts[file], file, "exec", dont_inherit=True), vars(module))


overlay = _Overlay()


def imported_files(folder: Path) -> dict[str, str]:
    """The path in `folder` of each of the app's modules that this process has, by its name."""
    found, start = {}, f"{folder}/".replace("//", "/")
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(file, str) and file.startswith(start) and file.endswith(".py"):
            path = file.removeprefix(start)
            stem = path.removesuffix(".py").removesuffix("/__init__")
            # A package that is merely installed below the folder has another name.
            if stem.replace(".", "_").replace("/", ".").rstrip("_") == name.rstrip("_"):
                found[name] = path
    return found


def forget_modules(folder: Path, but: Collection[str] = ()) -> list[str]:
    """Have the app's modules imported afresh when they are next needed. Returns their names."""
    names = [name for name in imported_files(folder) if name not in but]
    for name in names:
        del sys.modules[name]
    return names
