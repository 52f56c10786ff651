"""What each of the operator's changes makes of a run's amendments."""

import re
from collections.abc import Container
from copy import deepcopy
from pathlib import PurePosixPath
from typing import Any

import msgspec

from ...runtime.errors import suggest
from ...runtime.groups import MonitorSpec
from ...runtime.scenarios.scenario import Scenario
from ..app.catalog import Catalog
from ..app.overlay import imported_files
from .amendments import Amendments, Code, Setting, configured_text, identity
from .desk import NotFound, Refused

_FILE = re.compile(r"([\w-]+/)*[\w-][\w.-]*\.py")


class Draft:
    """A change in the making. `monitors` says which it concerns.

    The run is not touched, but `load` has this process import the new code.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._app = catalog, catalog.app
        self.amendments: Amendments = deepcopy(catalog.amendments)
        self.running = {name: catalog.monitors(name) for name in self._app.contexts}
        self.monitors: list[str] = []
        self.summary = ""
        self.new_code: set[str] = set()
        self.removed: MonitorSpec | None = None
        self._loaded = self.new_code.copy()

    def load(self) -> dict[str, list[MonitorSpec]]:
        unread, self._loaded = self.new_code - self._loaded, self.new_code.copy()
        is_stale = not unread.isdisjoint(imported_files(self._app.folder).values())
        self.catalog = Catalog(self._app)
        self.catalog.amend(self.amendments, afresh=is_stale)
        return {name: self.catalog.monitors(name) for name in self._app.contexts}

    def inject(self, file: str, text: str, context: str | None, params: dict[str, Any]) -> None:
        file, context = self._path(file), self._context(context)
        if self._write(file, text) and (users := self._monitors_of({file})):
            raise Refused(f"{file} is running already, as {', '.join(users)}; use replace")
        self.load()
        specs = self.catalog.specs_of([f"{file}:*"], ())
        present = {spec.name: identity(spec) for spec in self.running[context]}
        new = [spec for spec in specs if spec.name not in present]
        for spec in specs:
            if spec.name in present and (present[spec.name] != identity(spec) or not new):
                raise Refused(f"context {context} has a monitor named {spec.name} already")
        added = self.amendments.added.setdefault(context, [])
        added += [f"{file}:*"] * (f"{file}:*" not in added)
        removed = self.amendments.removed.get(context, [])
        removed[:] = [each for each in removed if each not in map(identity, new)]
        self.monitors, self.summary = [s.name for s in new], f"injected {file} into {context}"
        for name, value in params.items():
            takers = [spec for spec in new if name in spec.cls._engine_declarations.parameters]
            if not takers:
                known = {n for spec in new for n in spec.cls._engine_declarations.parameters}
                raise Refused(
                    f"no monitor of {file} has a parameter {name!r}{suggest(name, known)}"
                )
            for spec in takers:
                self._set(context, spec, name, value)

    def replace(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            if (file := self._path(name)) not in self.amendments.code:
                hint = suggest(file, self.amendments.code)
                raise NotFound(f"the run has no file {file}, so inject it{hint}")
            self._write(file, text)
        self.monitors = self._monitors_of(self.new_code, self.load())
        self.summary = f"replaced {', '.join(files)}"

    def remove(self, monitor: str, context: str | None) -> None:
        context, spec = self.find(monitor, context)
        self.amendments.removed.setdefault(context, []).append(identity(spec))
        self.amendments.params.get(context, {}).pop(spec.name, None)
        self.monitors, self.removed = [spec.name], spec
        self.summary = f"removed a monitor from {context}"
        added = self.amendments.added.get(context, [])
        for entry in list(added):  # a file that has nothing left here is no longer imported
            own = set(map(identity, self.catalog.specs_of([entry], ())))
            if identity(spec) in own and own <= set(self.amendments.removed[context]):
                added.remove(entry)
                configured = self.catalog.specs_of(self._app.contexts[context].monitors, ())
                gone = own - set(map(identity, configured))
                removed = self.amendments.removed[context]
                removed[:] = [each for each in removed if each not in gone]

    def set_parameters(self, monitor: str, context: str | None, params: dict[str, Any]) -> None:
        context, spec = self.find(monitor, context)
        if issubclass(spec.cls, Scenario):
            raise Refused(f"each instance of the scenario {monitor} has its own; edit the instance")
        known = spec.cls._engine_declarations.parameters
        for name, value in params.items():
            if name not in known:
                raise Refused(f"monitor {monitor} has no parameter {name!r}{suggest(name, known)}")
            self._set(context, spec, name, value)
        self.monitors, self.summary = [spec.name], f"set {', '.join(params)} in {context}"

    def find(self, monitor: str, context: str | None) -> tuple[str, MonitorSpec]:
        contexts = list(self.running) if context is None else [self._context(context)]
        specs = [(name, spec) for name in contexts for spec in self.running[name]]
        found = [(name, spec) for name, spec in specs if spec.name == monitor]
        if not found:
            hint = suggest(monitor, {spec.name for _, spec in specs})
            raise NotFound(f"no monitor named {monitor!r} is running{hint}")
        if len(found) > 1:
            places = ", ".join(name for name, _ in found)
            raise Refused(f"{monitor} is in the contexts {places}; name one as the context")
        return found[0]

    def _set(self, context: str, spec: MonitorSpec, name: str, value: Any) -> None:
        settings = self.amendments.params.setdefault(context, {}).setdefault(spec.name, {})
        was = configured_text(self._app, context, spec.name, name)
        settings[name] = Setting(msgspec.json.encode(value).decode(), was)

    def _write(self, file: str, text: str) -> bool:
        """Whether that is new text."""
        before = self.amendments.code.get(file)
        self.amendments.code[file] = Code.of(text, self._app.folder / file)
        if before is None or before.text != text:
            self.new_code.add(file)
        return file in self.new_code

    def _path(self, name: str) -> str:
        """A bare name stands for the one file that has it."""
        if not _FILE.fullmatch(name) or len(name) > 200:
            raise Refused(f"{name!r} is not a module's path in the app's folder, such as rules.py")
        alike = [file for file in self.amendments.code if PurePosixPath(file).name == name]
        if len(alike) > 1 and name not in alike:
            raise Refused(f"the app has {' and '.join(alike)}; give the path of one")
        return alike[0] if len(alike) == 1 else name

    def _context(self, name: str | None) -> str:
        contexts = self._app.contexts
        if name is None and len(contexts) > 1:
            raise Refused(f"name the context, which is one of {', '.join(contexts)}")
        if name is not None and name not in contexts:
            raise NotFound(f"the app has no context {name!r}{suggest(name, contexts)}")
        return name or next(iter(contexts))

    def _monitors_of(
        self, files: Container[object], specs: dict[str, list[MonitorSpec]] | None = None
    ) -> list[str]:
        paths = imported_files(self._app.folder)
        every = [spec for own in (specs or self.running).values() for spec in own]
        return list(dict.fromkeys(s.name for s in every if paths.get(s.cls.__module__) in files))
