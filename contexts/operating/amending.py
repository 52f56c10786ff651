"""A host's side of a change to a running app. It is rehearsed, then committed or undone."""

from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

from ...adapters.schema.blocks import BlockDecoder
from ...runtime.durations import seconds
from ...runtime.errors import DefinitionError
from ...runtime.groups import Group, MonitorSpec
from ...runtime.parameters import configured
from ...runtime.removing import remove_group
from ..app.overlay import forget_modules, imported_files
from .amendments import Amendments

if TYPE_CHECKING:
    from ..hosting.host import Host

_TIMED = ("wait", "within", "window")


class _Before(NamedTuple):
    amendments: Amendments
    modules: set[str]
    groups: set[str]
    subscribed: set[str]
    known: list[str]


class Amending:
    """Monitors come and go, and parameters change, with no other monitor being touched.

    What a rehearsal routes or gives out waits for the epoch that follows `commit`.
    """

    def __init__(self, host: Host) -> None:
        self._host, self._context, self._catalog = host, host.context, host.catalog
        self._before: _Before | None = None

    def rehearse(self, amendments: Amendments) -> None:
        host, context, services = self._host, self._context, self._host.services
        self._before = _Before(
            self._catalog.amendments,
            set(imported_files(self._catalog.app.folder)),
            set(context.groups),
            set(services.subscribed),
            list(services.known),
        )
        self._catalog.amend(amendments)
        added = []
        for name, spec in self._wanted().items():
            if name in context.groups:
                _new_values(context.groups[name], spec)
            elif name not in services.guests:
                added.append(context.add(spec))
                self._catalog.names.homes.append(spec.cls.__module__)
        with host.loading(added):
            for group in added:
                if context.counts is not None:
                    context.counts.of_group(group)
                if host.partitioning is not None:
                    host.partitioning.check_declared(group)
                group.load()
        self._check_saveable(added)
        context.dispatchers.clear()

    def rehearse_recovery(self) -> None:
        """For a new process, which is thrown away if the change is not made."""
        if not self._context.durable:
            self._host.saver.forget_rows()
        self._host.run_hook("on_begin_recovery")
        self._host.run_hook("load")
        self._host.run_hook("on_conclude_recovery")
        self._check_saveable(list(self._context.groups.values()))

    def commit(self) -> None:
        context, wanted, self._before = self._context, self._wanted(), None
        context.settle()
        for group in list(context.groups.values()):
            if group.name not in wanted:
                group.unload()
                self._remove(group, settle=True)
            elif values := _new_values(group, wanted[group.name]):
                group.parameters |= values
                for instance in group:
                    context.touch(instance)
                    for name, value in values.items():
                        group.set_parameter(instance, name, deepcopy(value))
                context.dispatchers.clear()
            if group.name in wanted and group.spec.params != wanted[group.name].params:
                group.spec = MonitorSpec(group.cls, group.name, wanted[group.name].params)
                group.code = None

    def undo(self) -> None:
        context, services, before = self._context, self._host.services, self._before
        if before is None:
            return
        self._before = None
        for group in [g for g in context.groups.values() if g.name not in before.groups]:
            self._remove(group, settle=False)
        context.routed.clear()
        context.outbox.clear()
        services.subscribed, services.known, services.created = before.subscribed, before.known, {}
        self._catalog.amend(before.amendments)
        self._catalog.names.forget(forget_modules(self._catalog.app.folder, but=before.modules))

    def _wanted(self) -> dict[str, MonitorSpec]:
        """By name, guests included."""
        catalog, name = self._catalog, self._context.name
        specs = catalog.monitors(name) if name in catalog.app.contexts else []
        wanted = {spec.name: spec for spec in specs}
        for guest, (origin, monitor) in self._host.services.guests.items():
            for spec in catalog.monitors(origin):
                if spec.name == monitor:
                    wanted[guest] = spec
        return wanted

    def _remove(self, group: Group, settle: bool) -> None:
        host = self._host
        remove_group(group, host.saver, settle)
        host.services.guests.pop(group.name, None)
        host.intake.decode = BlockDecoder(self._context.types).decode
        if host.shelf is not None:
            host.shelf.forget(group)

    def _check_saveable(self, groups: list[Group]) -> None:
        """The snapshot that follows a change would otherwise end the run."""
        for group in groups if self._context.durable else ():
            if group.original is not None and group.cls.persistent:
                self._host.saver.check(group.original)


def _new_values(group: Group, spec: MonitorSpec) -> dict[str, Any]:
    """The parameters that `spec` changes. Raises DefinitionError for a value that cannot be."""
    defaults, was = group.declarations.parameters, group.spec.params
    values = configured(group.name, defaults, spec.params)
    changed = {n: values[n] for n, given in spec.params.items() if n not in was or was[n] != given}
    for name, value in changed.items():
        if _is_duration(defaults[name]) and not _is_duration(value) and _times(group, name):
            raise DefinitionError(
                f"the parameter {name!r} of monitor {group.name} is a duration, such as"
                f' 30 or "5m", so it cannot be {value!r}'
            )
    return changed


def _times(group: Group, parameter: str) -> bool:
    """Whether it may be the length of a timer. A number may as well be a price, so is not."""
    plans = [each.plan for each in group.declarations.listeners]
    return isinstance(group.declarations.parameters[parameter], str) and any(
        parameter in plan.parameters and any(step.operator in _TIMED for step in plan.steps)
        for plan in plans
    )


def _is_duration(value: Any) -> bool:
    with suppress(ValueError):
        return seconds(value) >= 0
    return False
