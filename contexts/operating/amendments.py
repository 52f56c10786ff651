"""The changes that were made to an app as it ran. Snapshots hold them, with their source text."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from importlib.util import decode_source
from pathlib import Path

import msgspec

from ...runtime.groups import MonitorSpec
from ...runtime.storing.names import stored_module
from ...runtime.storing.records import concealed, stable_text
from ...runtime.storing.row_keys import digest
from ..app.config import App, MonitorSettings


class Code(msgspec.Struct):
    """The text that is imported in place of a file of the app's folder, which need not exist."""

    text: str
    on_disk: bytes
    """The digest of what the file then held, by which a later edit of it is known."""
    pinned: bool = False
    """It is no change, but keeps a run on the text that it began with. It is not stored."""

    @classmethod
    def of(cls, text: str, file: Path, pinned: bool = False) -> Code:
        return cls(text, _digest(read_code(file)), pinned)

    def edit_at(self, file: Path) -> str | None:
        """The text of the file, if that has been edited since."""
        text = read_code(file)
        return None if _digest(text) == self.on_disk else text


class Setting(msgspec.Struct):
    value: str
    """As JSON."""
    configured: str
    """What the config then said, by which a later edit of it is known."""

    def __post_init__(self) -> None:
        self.configured = concealed(self.configured)


class Amendments(msgspec.Struct, omit_defaults=True):
    """All but `code` are by context."""

    code: dict[str, Code] = {}
    """By path in the app's folder."""
    added: dict[str, list[str]] = {}
    """As the config would name them."""
    removed: dict[str, list[str]] = {}
    """See `identity`."""
    params: dict[str, dict[str, dict[str, Setting]]] = {}
    """Then by monitor and parameter."""

    def current(self, app: App) -> Amendments:
        """The later edit wins: a file or parameter that was since edited on disk is as it says."""
        new = deepcopy(self)
        for file, code in self.code.items():
            if (text := code.edit_at(app.folder / file)) is not None:
                new.code[file] = Code(text, _digest(text))
        for context, monitor, name, setting in self._settings():
            if setting.configured != configured_text(app, context, monitor, name):
                del new.params[context][monitor][name]
        return new

    def stored(self) -> Amendments:
        code = {file: each for file, each in self.code.items() if not each.pinned}
        return msgspec.structs.replace(self, code=code)

    def applied(
        self, context: str, configured: list[MonitorSpec], added: list[MonitorSpec]
    ) -> list[MonitorSpec]:
        """A monitor that was injected may since have been put in the config."""
        known = set(map(identity, configured))
        new = {identity(spec): spec for spec in added if identity(spec) not in known}
        removed = self.removed.get(context, ())
        specs = [spec for spec in [*configured, *new.values()] if identity(spec) not in removed]
        return [self._with_settings(context, spec) for spec in specs]

    def describe(self) -> list[str]:
        injected = {each.removesuffix(":*") for own in self.added.values() for each in own}
        lines = [
            f"uploaded {file}, which differs from the app's folder"
            for file, code in self.code.items()
            if code.on_disk not in (b"", _digest(code.text)) and file not in injected
        ]
        for context, entries in self.added.items():
            lines += [f"injected {each.removesuffix(':*')} into {context}" for each in entries]
        for context, entries in self.removed.items():
            lines += [f"removed {each.partition(':')[2]} from {context}" for each in entries]
        for context, monitor, name, setting in self._settings():
            lines.append(f"set {monitor}.{name} to {setting.value} in {context}")
        return lines

    def _with_settings(self, context: str, spec: MonitorSpec) -> MonitorSpec:
        settings = self.params.get(context, {}).get(spec.name, {})
        values = {
            name: msgspec.json.decode(setting.value)
            for name, setting in settings.items()
            if name in spec.cls._engine_declarations.parameters  # new code may have dropped it
        }
        return msgspec.structs.replace(spec, params=spec.params | values)

    def _settings(self) -> Iterator[tuple[str, str, str, Setting]]:
        for context, monitors in self.params.items():
            for monitor, settings in monitors.items():
                for name, setting in settings.items():
                    yield context, monitor, name, setting


def starting(app: App, saved: Amendments, is_operated: bool) -> Amendments:
    """Those that a run starts with. If it is operated, its own file may have no monitor yet."""
    amendments, file = saved.current(app), Path(app.file)
    if is_operated and file.suffix == ".py" and (text := read_code(file)) is not None:
        amendments.code.setdefault(file.name, Code.of(text, file, pinned=True))
    return amendments


def identity(spec: MonitorSpec) -> str:
    """Tells a monitor from one of the same name that another file brings."""
    return f"{stored_module(spec.cls.__module__)}:{spec.name}"


def configured_text(app: App, context: str, monitor: str, parameter: str) -> str:
    for entry in app.contexts[context].monitors if context in app.contexts else ():
        if isinstance(entry, MonitorSettings) and parameter in entry.params:
            name = entry.name or entry.cls.rpartition(":")[2]
            if name in (monitor, "*"):
                return concealed(stable_text(entry.params[parameter]))
    return ""


def read_code(file: Path) -> str | None:
    with suppress(OSError, SyntaxError, ValueError):
        return decode_source(file.read_bytes())
    return None


def _digest(text: str | None) -> bytes:
    return b"" if text is None else digest(text.encode())
