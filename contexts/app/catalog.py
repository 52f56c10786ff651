"""Finds the classes that a config names, in the app's folder or among installed packages."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ...runtime.errors import ConfigError, CorrelatorError, DefinitionError, suggest, user_traceback
from ...runtime.events import Event, EventTypes
from ...runtime.groups import MonitorSpec
from ...runtime.monitors import Monitor
from ...runtime.storing.names import Names
from ..operating.amendments import Amendments
from .config import App, MonitorSettings
from .config_file import Keys, Misfit
from .deployment import deployed
from .overlay import RESERVED, forget_modules, overlay


class _FolderFirst:
    """Puts the app's modules ahead of installed ones, but never of the standard library."""

    folder = ""
    _added: str | None = None  # to the end of sys.path, for imports that come later

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is not None or name in RESERVED or not self.folder:
            return None
        if held := overlay.find_spec(name):
            return held
        spec = PathFinder.find_spec(name, [self.folder])
        return spec if spec and spec.origin else None  # a folder of data is no package

    def enter(self, folder: Path) -> None:
        if self.folder == str(folder):
            return
        if self._added in sys.path:
            sys.path.remove(self._added)
        self.folder = str(folder)
        self._added = None if self.folder in sys.path else self.folder
        sys.path += [self._added] if self._added else []
        # One process may test several apps, each with a module of the same name.
        for top in {path.stem for path in folder.iterdir()} & sys.modules.keys():
            ours, loaded = self.find_spec(top), getattr(sys.modules[top], "__file__", None)
            if ours and loaded and "-packages" not in loaded and not _same(ours.origin, loaded):
                for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                    del sys.modules[name]


_finder = _FolderFirst()


class Catalog:
    def __init__(self, app: App, names: Names | None = None) -> None:
        self.app = app
        self.names = names or Names()
        self.amendments = Amendments()
        if app.file:
            _finder.enter(app.folder)

    def amend(self, amendments: Amendments, afresh: bool = False) -> None:
        """`afresh` has this process import the app's modules again. Use a new catalog for it."""
        if afresh:
            forget_modules(self.app.folder)
        self.amendments = amendments
        overlay.install(self.app.folder, {f: code.text for f, code in amendments.code.items()})

    def find[T](self, reference: str, base: type[T], keys: Keys) -> type[T]:
        """The subclass of `base` that "module:Class" names. `keys` is its place in the config."""
        found = self.names.known(reference)
        if found is None:
            module_name, _, name = reference.rpartition(":")
            if not module_name:
                raise Misfit(keys, f'a class is named as "module:Class", not as {reference!r}')
            module = self._module(module_name, keys)
            if (found := getattr(module, name, None)) is None:
                hint = suggest(name, [cls.__name__ for cls in _defined_in(module, base)])
                raise Misfit(keys, f"{module_name} has no class {name!r}{hint}")
        if not (isinstance(found, type) and issubclass(found, base)):
            raise Misfit(keys, f"{reference} is not a subclass of {base.__name__}")
        return found

    def event(self, reference: str, keys: Keys) -> type[Event]:
        """By "module:Class", or by the wire name of a class that has been imported."""
        if ":" in reference:
            return self.find(reference, Event, keys)
        if (kind := EventTypes().resolve(reference)) is None:
            raise Misfit(keys, f'no event class is named {reference!r}; write "module:Class"')
        return kind

    def monitors(self, context: str) -> list[MonitorSpec]:
        keys = ("contexts", context, "monitors")
        configured = self.specs_of(self.app.contexts[context].monitors, keys)
        added = self.specs_of(self.amendments.added.get(context, ()), keys)
        return self.amendments.applied(context, configured, added)

    def specs_of(self, entries: Sequence[str | MonitorSettings], keys: Keys) -> list[MonitorSpec]:
        specs = []
        for entry in entries:
            entry = MonitorSettings(entry) if isinstance(entry, str) else entry
            if entry.cls.endswith(":*"):
                classes = self._all_monitors(entry.cls[:-2], keys)
            else:
                classes = [self.find(entry.cls, Monitor, keys)]
            classes = [deployed(cls, entry, keys) for cls in classes]
            specs += [MonitorSpec(cls, entry.name or cls.__name__, entry.params) for cls in classes]
        for spec in specs:
            if len(spec.name.encode()) > 200 or "\0" in spec.name:
                raise Misfit(keys, "a monitor's name is text of at most 200 bytes")
        return specs

    def _all_monitors(self, module_name: str, keys: Keys) -> Sequence[type[Monitor]]:
        """Those that the module defines, apart from private ones and bases that cannot run."""
        defined = _defined_in(self._module(module_name, keys), Monitor)
        classes = [
            cls
            for cls in defined
            if not cls.__name__.startswith("_")
            and not getattr(cls, "__abstractmethods__", None)
            and not (
                cls._engine_keyed
                and cls._engine_declarations.correlate_by is None
                and any(child.__name__ != cls.__name__ for child in cls.__subclasses__())
            )
        ]
        if not classes and module_name not in self.amendments.code:  # then more may be to come
            raise ConfigError(f"{module_name} defines no subclass of Monitor or Session")
        return classes

    def _module(self, name: str, keys: Keys) -> ModuleType:
        is_file = name.endswith(".py")
        file = self.app.folder / (name if is_file else f"{name}.py")
        sys.meta_path.insert(0, _finder)
        try:
            if (file.is_file() or file in overlay) and (is_file or name in RESERVED):
                return _import_file(file, self.app.folder)
            return import_module(name)
        except CorrelatorError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
                hint = suggest(name, [path.stem for path in self.app.folder.glob("*.py")])
                raise Misfit(keys, f"no module {name!r} in {self.app.folder}{hint}") from None
            raise DefinitionError(f"cannot import {name}:\n{user_traceback(error)}") from None
        finally:
            sys.meta_path.remove(_finder)


def _import_file(file: Path, folder: Path) -> ModuleType:
    """Under its own name if it can have that, so that its neighbours import the same module."""
    name = ".".join(
        part.replace(".", "_") for part in (*file.parent.parts[len(folder.parts) :], file.stem)
    )
    while name in RESERVED or (
        name in sys.modules and not _same(getattr(sys.modules[name], "__file__", None), file)
    ):
        name += "_"
    if name not in sys.modules:
        spec = overlay.spec(name, file)
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _same(left: str | None, right: str | Path) -> bool:
    return left is not None and Path(left).resolve() == Path(right).resolve()


def _defined_in[T](module: ModuleType, base: type[T]) -> list[type[T]]:
    classes = dict.fromkeys(value for value in vars(module).values() if isinstance(value, type))
    return [cls for cls in classes if issubclass(cls, base) and cls.__module__ == module.__name__]
