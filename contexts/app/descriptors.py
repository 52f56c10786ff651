"""Deployment descriptors: reads the XML form, and gives the app the storage that they name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ...persistence.urls import resolved, scheme_of
from ...runtime.durations import seconds
from ...runtime.errors import ConfigError, suggest
from ...runtime.paths import compiled
from .config import MEMORY, App, MonitorSettings, PersistenceSettings
from .config_file import Keys, Misfit, expanded
from .jdbc import database_url
from .variables import Variables

_ISOLATIONS = ("serialized", "read uncommitted")
_SIZE_LIMIT = 1 << 20
_CHILDREN = {
    "ETLet": (
        "name",
        "description",
        "impl-class",
        "ETLet-triggers",
        "published-metrics",
        "parameters",
        "correlation-session-config",
    ),
    "ETLet-triggers": ("event-trigger",),
    "published-metrics": ("metric-name",),
    "parameters": ("parameter",),
    "correlation-session-config": (
        "correlation-expression",
        "isolation-level",
        "session-timeout",
        "persistent-store",
    ),
    "persistent-store": tuple(
        f"persistent-store-{mode}" for mode in ("memory", "file", "database", "replication")
    ),
    "persistent-store-file": ("path",),
    "persistent-store-database": ("jdbc-connection-string", "database-driver", "user", "password"),
    "persistent-store-replication": ("url",),
}
_REPEATED = ("event-trigger", "metric-name", "parameter")


def apply_descriptors(app: App) -> None:
    """Afterwards each monitor's settings are whole, and no process reads a descriptor again."""
    folder = Path(app.file).parent
    for name, context in app.contexts.items():
        for number, entry in enumerate(context.monitors):
            if isinstance(entry, MonitorSettings):
                keys = ("contexts", name, "monitors")
                entry.storage = entry.storage and _place(entry.storage, folder, keys)
                if entry.descriptor is not None:
                    entry = _merged(entry, folder / entry.descriptor, app.variables)
                    context.monitors[number] = entry
                _check(entry, keys)
                if entry.storage not in (None, MEMORY):
                    _use_storage(app, str(entry.storage), keys)
                    entry.storage = None  # It may hold a password, and the app has it now.


def _merged(entry: MonitorSettings, file: Path, variables: Variables) -> MonitorSettings:
    """What the TOML says wins."""
    read = _Descriptor(file, entry, variables).settings()
    stated = {key: value for key, value in msgspec.structs.asdict(entry).items() if value != ""}
    for key, value in stated.items():
        if value is not None:
            setattr(read, key, read.params | value if key == "params" else value)
    if entry.correlate_by is not None:
        read.expression = entry.expression
    return read


def _check(entry: MonitorSettings, keys: Keys) -> None:
    if not entry.cls:
        raise Misfit(keys, 'a monitor needs class = "module:Class", or a descriptor that names it')
    if entry.correlate_by is not None and entry.expression is not None:
        raise Misfit((*keys, "expression"), "give either correlate_by or expression, not both")
    for key, check in _CHECKS.items():
        try:
            if (value := getattr(entry, key)) is not None:
                setattr(entry, key, check(value))
        except ValueError as error:
            raise Misfit((*keys, key), str(error)) from None


def _isolation(text: str) -> str:
    level = " ".join(re.split(r"[\s_-]+", text.lower()))
    if level not in _ISOLATIONS:
        raise ValueError(f"unknown isolation level {text!r}{suggest(level, _ISOLATIONS)}")
    return level


def _timeout(value: Any) -> float | bool:
    if value is not False and not seconds(value):
        raise ValueError("it must be longer than zero; false means no timeout")
    return value is not False and seconds(value)


def _minutes(text: str) -> float | bool:
    if not re.fullmatch(r"-1|\d+(\.\d+)?", text):
        raise ValueError(f"it is a number of minutes, not {text!r}")
    return float(text) > 0 and float(text) * 60


def _expression(text: str) -> str:
    return compiled(text).expression


_CHECKS: dict[str, Any] = {"isolation": _isolation, "timeout": _timeout, "expression": _expression}


def _place(storage: str, folder: Path, keys: Keys) -> str:
    """As `[persistence]` would hold it."""
    if storage.lower().startswith("jdbc:"):
        try:
            storage = database_url(storage)
        except ValueError as error:
            raise Misfit((*keys, "storage"), str(error)) from None
    if scheme_of(storage):
        return resolved(storage, folder)
    return storage if storage == MEMORY else str((folder / os.path.expanduser(storage)).absolute())


def _use_storage(app: App, place: str, keys: Keys) -> None:
    store = app.persistence = app.persistence or PersistenceSettings()
    present = store.url or (store.path and str(Path(store.path).absolute()))
    if present and present != place:
        raise Misfit(
            keys,
            "this monitor's storage differs from that of [persistence] or of another monitor;"
            " an app has one durable store",
        )
    if scheme_of(place):
        store.url = place
    else:
        store.path = store.path or place


class _Descriptor:
    def __init__(self, file: Path, entry: MonitorSettings, variables: Variables) -> None:
        self._file, self._variables = file, variables
        found = list(self._parse().iter("{*}ETLet"))
        if len(found) > 1:
            names = {self._text(each.find("{*}name")) or "": each for each in found}
            if entry.name not in names:
                raise ConfigError(
                    f'{file} describes several monitors, so set name = "..." beside the descriptor'
                    + suggest(entry.name or "", names)
                )
            found = [names[entry.name or ""]]
        if not found:
            raise ConfigError(f"{file}: a descriptor has an <ETLet> element")
        self._elements: dict[str, list[Any]] = {}
        self._collect(found[0])

    def settings(self) -> MonitorSettings:
        cls = self._value("impl-class") or ""
        return MonitorSettings(
            cls if ":" in cls else ":".join(cls.rsplit(".", 1)),
            self._value("name"),
            {self._attribute(p, "name"): self._parameter(p) for p in self._all("parameter")},
            triggers=self._listed("ETLet-triggers", "event-trigger", "event-id"),
            metrics=self._listed("published-metrics", "metric-name", "name"),
            expression=self._value("correlation-expression", _expression),
            isolation=self._value("isolation-level", _isolation),
            timeout=self._value("session-timeout", _minutes),
            storage=self._storage(),
        )

    def _parse(self) -> Any:
        from lxml import etree

        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        try:
            with self._file.open("rb") as file:
                data = file.read(_SIZE_LIMIT + 1)
            if len(data) > _SIZE_LIMIT:
                raise ConfigError(f"{self._file} is over the limit of 1 MiB for a descriptor")
            root = etree.fromstring(data, parser)
        except OSError as error:
            raise ConfigError(f"cannot read {self._file}: {error.strerror}") from None
        except etree.XMLSyntaxError as error:
            raise ConfigError(f"{self._file}:{error.lineno}: {error.msg}") from None
        for entity in root.iter(etree.Entity):
            raise self._error(entity, "entities are not expanded; write the value out")
        return root

    def _collect(self, parent: Any) -> None:
        allowed = _CHILDREN.get(_name(parent), ())
        for child in parent:
            name = _name(child)
            if name not in allowed:
                hint = suggest(name, allowed)
                raise self._error(child, f"<{_name(parent)}> cannot hold <{name}>{hint}")
            if name in self._elements and name not in _REPEATED:
                raise self._error(child, f"there is a second <{name}>")
            self._elements.setdefault(name, []).append(child)
            self._collect(child)

    def _all(self, name: str) -> Iterator[Any]:
        return iter(self._elements.get(name, ()))

    def _text(self, element: Any, attribute: str | None = None) -> str | None:
        if element is None:
            return None
        text = (element.get(attribute, element.text) if attribute else element.text) or ""
        try:
            return str(expanded(text.strip(), (), self._variables)) or None
        except Misfit as error:
            raise self._error(element, str(error)) from None

    def _value(self, name: str, read: Any = str) -> Any:
        element = next(self._all(name), None)
        text = self._text(element)
        try:
            return text and read(text)
        except ValueError as error:
            raise self._error(element, f"<{name}>: {error}") from None

    def _attribute(self, element: Any, name: str) -> str:
        if not (text := self._text(element, name)):
            raise self._error(element, f'<{_name(element)}> needs {name}="..."')
        return text

    def _parameter(self, element: Any) -> Any:
        """Text, which takes the type of the parameter's default; or JSON for a list or a table."""
        if "name" not in element.attrib:
            raise self._error(element, '<parameter> needs name="..."')
        text = self._text(element, "value") or ""
        try:
            return msgspec.json.decode(text) if text.startswith(("[", "{")) else text
        except msgspec.DecodeError:
            return text

    def _listed(self, parent: str, name: str, attribute: str) -> list[str] | None:
        if parent not in self._elements:
            return None
        return [self._attribute(element, attribute) for element in self._all(name)]

    def _storage(self) -> str | None:
        for store in self._all("persistent-store"):
            if len(store) != 1:
                modes = ", ".join(f"<{mode}>" for mode in _CHILDREN["persistent-store"])
                raise self._error(store, f"<persistent-store> holds one of {modes}")
            mode = _name(store[0])
            if mode == "persistent-store-memory":
                return MEMORY
            needed = _CHILDREN[mode][0]
            if not (place := self._value(needed)):
                raise self._error(store[0], f"<{mode}> needs a <{needed}>")
            if mode == "persistent-store-database":
                login = self._value("user"), self._value("password")
                place = self._value(needed, lambda text: database_url(text, *login))  # noqa: B023
            elif mode == "persistent-store-file":
                place = f"./{place}" if place == MEMORY else place
            elif not scheme_of(place):
                raise self._error(store[0], "<url> is a URL such as redis://host:6379")
            return _place(place, self._file.parent, ())
        return None

    def _error(self, element: Any, problem: str) -> ConfigError:
        return ConfigError(f"{self._file}:{element.sourceline}: {problem}")


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]
