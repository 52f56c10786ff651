"""Applies what the config says of a monitor, beyond its parameters, to its class."""

from collections.abc import Collection
from typing import Any

from ...runtime.errors import suggest
from ...runtime.events import EventTypes, Record
from ...runtime.monitors import Monitor
from ...runtime.paths import compiled
from .config import MEMORY, MonitorSettings
from .config_file import Keys, Misfit


def deployed(cls: type[Monitor], settings: MonitorSettings, keys: Keys) -> type[Monitor]:
    """A subclass of the same name with those settings; `cls` itself if there are none."""
    key = settings.correlate_by if settings.expression is None else compiled(settings.expression)
    given = {"correlate_by": key, "timeout": settings.timeout, "isolation": settings.isolation}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if changes and not cls._engine_keyed:
        raise Misfit(keys, f"{cls.__name__} is not a Session, so it has no {next(iter(changes))}")
    if changes.get("timeout") is False:
        changes["timeout"] = None
    if settings.storage == MEMORY:
        changes["persistent"] = False
    if settings.triggers is not None:
        _check_triggers(cls, settings.triggers, keys)
        changes["_engine_admitted"] = frozenset(settings.triggers)
    if settings.metrics is not None:
        changes["publish"] = _publishing_only(cls, frozenset(settings.metrics))
    if not changes:
        return cls
    changes |= {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    made: type[Monitor] = type(cls.__name__, (cls,), {"__doc__": cls.__doc__, **changes})
    return made


def _check_triggers(cls: type[Monitor], triggers: list[str], keys: Keys) -> None:
    plans = [declared.plan for declared in cls._engine_declarations.listeners]
    kinds = [step.template.kind for plan in plans for step in plan.templates()]
    if not kinds or any(issubclass(Record, kind) for kind in kinds):
        return
    types = EventTypes(kinds)
    for name in triggers:
        if types.resolve(name) is None:
            raise Misfit(
                keys,
                f"the trigger {name!r} of {cls.__name__} names no event class, and the monitor"
                f" does not listen for Record{suggest(name, types.heard)}",
            )


def _publishing_only(cls: type[Monitor], allowed: Collection[str]) -> Any:
    inherited = cls.publish

    def publish(self: Monitor, name: str, value: float, /, **labels: Any) -> None:
        if name not in allowed:
            raise ValueError(
                f"{name!r} is not among this monitor's published metrics{suggest(name, allowed)}"
            )
        inherited(self, name, value, **labels)

    return publish
