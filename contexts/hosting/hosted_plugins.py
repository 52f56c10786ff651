"""The plug-ins of one host: their start and stop, and their part of its snapshots."""

from contextlib import suppress
from types import MethodType
from typing import Any

from ...runtime.errors import ConfigError, StateError, user_traceback
from ...runtime.storing.codec import Reader, Writer
from ..app.catalog import Catalog
from ..app.plugins import configured_plugins
from .services import Services
from .slow_work import Answer

States = dict[str, bytes]
Answers = list[tuple[int | None, bytes]]
"""Each is an event or None; or, for work that has yet to end, (plug-in, method, arguments)."""


class HostedPlugins:
    def __init__(self, services: Services) -> None:
        self._services, self._plugins = services, services.plugins

    def start(self, catalog: Catalog, handles: dict[str, Any], saved: list[States]) -> None:
        """`saved` is by former partition."""
        services = self._services
        if len(saved) != services.settings.partitions:
            for name in (name for states in saved for name in states):
                raise StateError(
                    f"plug-in {name} has state in each of the {len(saved)} partition(s) that"
                    f" context {services.name} had; keep that number"
                )
        own = saved[services.partition] if services.partition < len(saved) else {}
        for name, (cls, settings) in configured_plugins(catalog).items():
            try:
                plugin = cls(settings, services, handles.get(name))
                plugin.name = name
                if name in own:
                    plugin.restore(self._unpacked(own[name]))
                plugin.start()
            except Exception as error:
                problem = f"plug-in {name} failed to start:\n{user_traceback(error)}"
                raise ConfigError(problem) from None
            self._plugins[name] = plugin

    def resume_work(self, answers: Answers) -> None:
        slow_work = self._services.slow_work
        for due, packed in answers:
            try:
                saved = self._unpacked(packed)
                work = getattr(self._plugins[saved[0]], saved[1]) if type(saved) is tuple else None
            except (LookupError, AttributeError, TypeError, ValueError) as error:
                raise StateError(
                    f"the saved state of context {self._services.name} has a plug-in's slow work,"
                    f" which no longer fits: {error}"
                ) from None
            if work is None:
                slow_work.answers.append(Answer(due, saved))
            else:
                slow_work.submit(due, work, *saved[2])

    def save(self) -> tuple[States, Answers]:
        states = {name: plugin.save() for name, plugin in self._plugins.items()}
        return (
            {n: self._packed(s, f"plug-in {n}") for n, s in states.items() if s is not None},
            [(each.due, self._saved(each)) for each in self._services.slow_work.answers],
        )

    def stop(self) -> None:
        self._services.slow_work.stop(self._services.context.durable)
        for plugin in reversed(self._plugins.values()):
            plugin.stop()

    def _saved(self, answer: Answer) -> bytes:
        """A snapshot waits only for work that a later run could not begin again."""
        if not answer.is_ready and answer.call and type(work := answer.call[0]) is MethodType:
            for name, plugin in self._plugins.items():
                if work.__self__ is plugin:
                    with suppress(StateError, TypeError, AttributeError):
                        method = self._services.codec.names.action(work.__func__, type(plugin))
                        packed = self._packed((name, method, answer.call[1]), "slow work")
                        self._unpacked(packed)  # a Handle, for one, needs a monitor to come back
                        return packed
        return self._packed(self._services.slow_work.wait_for(answer), "an answer")

    def _packed(self, value: Any, what: str) -> bytes:
        codec = self._services.codec
        try:
            return codec.pack(Writer(codec.names).tree(value))
        except TypeError as error:
            raise StateError(
                f"cannot save {what} in context {self._services.name}: {error}"
            ) from None

    def _unpacked(self, packed: bytes) -> Any:
        codec = self._services.codec
        return Reader(codec.names).value(codec.unpack(packed))
