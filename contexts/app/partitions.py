"""The key that a context is partitioned by, and the refusal of what would span partitions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...adapters.files.splitting import Split
from ...runtime.attributes import name_of
from ...runtime.errors import DefinitionError, caller
from ...runtime.events import Event, wire_name
from ...runtime.expressions import is_reference
from ...runtime.groups import Group, MonitorSpec
from ...runtime.hashing import stable_hash
from ...runtime.keys import key_fields
from ...runtime.plans import Plan, Step
from ...runtime.scenarios.events import COMMANDS, ScenarioStatus
from ...runtime.scenarios.scenario import Scenario
from ...runtime.storing.records import stable_text
from ...runtime.streams.keying import is_keyed, leading_stream, row_fields
from ..hosting.redelivery import Resubmitted
from ..hosting.sieve import Fields, Sieve
from .catalog import Catalog

_NEED_A_KEY = ("wait", "at", "within", "now", "window", "pane")


class Partitioning:
    def __init__(
        self, catalog: Catalog, name: str, partition: int, monitors: Sequence[MonitorSpec]
    ) -> None:
        settings = catalog.app.contexts[name]
        find_event = partial(catalog.event, keys=("contexts", name))
        self._name, self._count, self._partition = name, settings.partitions, partition
        self._sessions = [m.cls._engine_declarations for m in monitors if m.cls._engine_keyed]
        self._broadcast: tuple[type[Event], ...] = (
            Resubmitted,
            *map(find_event, settings.broadcast),
            *(kind for each in self._sessions for kind in each.broadcast),
        )
        self._by: Any = settings.partition_by
        if isinstance(self._by, dict):
            self._by = {find_event(kind): key for kind, key in self._by.items()}
        elif self._by is None:
            if not self._sessions:
                raise self._refusal("it has no key", 'set partition_by = "field"')
            self._by = self._sessions[0].correlate_by
            if all(isinstance(each.correlate_by, dict) for each in self._sessions):
                self._by = {k: v for each in self._sessions for k, v in each.correlate_by.items()}
        self._places: dict[Group, list[int]] = {}  # of the partition key in a session's key
        self._anywhere: dict[Plan, bool] = {}
        self._anchored: dict[Plan, list[Step]] = {}
        self._in_step: set[Group] = set()  # those with actions that every partition runs
        self._keyed: dict[type[Event], bool] = {}
        self.loading = True
        self.sieve = Sieve(self.fields, self._count, partition)

    def fields(self, kind: type[Event]) -> Fields:
        """Nothing for a class that is broadcast. Raises ValueError if it has no key."""
        if issubclass(kind, (*COMMANDS, ScenarioStatus)):
            return ("instance",)
        return (
            () if issubclass(kind, self._broadcast) else key_fields(self._by, kind, "partition_by")
        )

    def owns_session(self, group: Group, key: Any) -> bool:
        places = self._places[group]
        if places:
            key = key[places[0]] if len(places) == 1 else tuple(key[place] for place in places)
        return self.owns_key(key)

    def describe(self) -> str:
        """Changes whenever a key may come to belong to another partition."""
        return stable_text((self._count, self._by))

    def owns_key(self, key: Any) -> bool:
        return stable_hash(key) % self._count == self._partition

    def check_declared(self, group: Group) -> None:
        for declared in group.declarations.listeners:
            self._check(group, declared.plan, f"the listener {declared.name} at {declared.place}")

    def keys_of(
        self, group: Group, plan: Plan, constants: Sequence[Any], owner: Any
    ) -> list[Any] | None:
        """The keys that a listener is tied to by plain values; None if it suits every partition."""
        if not self._anywhere.get(plan):
            self._check(group, plan, f"the listener at {caller()}")
        return None if self._anywhere[plan] else self._named_keys(plan, constants, owner)

    def _named_keys(self, plan: Plan, constants: Sequence[Any], owner: Any) -> list[Any]:
        return [
            step.template.values_of(self.fields(step.template.kind))(constants, owner)
            for step in self._anchors(plan)
        ]

    def _anchors(self, plan: Plan) -> list[Step]:
        """The templates that have a key, and do not take it from an earlier match."""
        if plan not in self._anchored:
            self._anchored[plan] = [
                step
                for step in plan.templates()
                if (fields := self.fields(step.template.kind))
                and not any(map(is_reference, map(step.template.equal_to.get, fields)))
            ]
        return self._anchored[plan]

    def _acts_alone(self, group: Group) -> bool:
        """Whether the action that is running is sure to run in this partition and no other."""
        if self.loading or group.keyed or group in self._in_step:
            return False
        if (
            issubclass(group.cls, Scenario)
            or any(map(group.overrides, ("on_begin_recovery", "on_conclude_recovery")))
            or any(issubclass(kind, self._broadcast) for kind in group.kinds())
        ):
            self._in_step.add(group)
        return group not in self._in_step

    def check_listener(
        self, group: Group, plan: Plan, constants: Sequence[Any], owner: Any
    ) -> None:
        """After load, a listener may be tied to one key by plain values, if that key is ours."""
        keys = self.keys_of(group, plan, constants, owner)
        if keys is None and self._acts_alone(group):
            if not all(map(self._is_fixed, self._anchors(plan))):
                raise self._refusal(
                    f"the listener at {caller()} is made in one of them, and would miss the"
                    " events of the others",
                    "give its first template this partition's key, or broadcast the class of"
                    " the event that it is made for",
                )
            keys = self._named_keys(plan, constants, owner)
        for key in keys or ():
            if not self.owns_key(key):
                raise self._refusal(
                    f"the listener at {caller()} waits for the key {key!r}, which another"
                    " partition has",
                    "send an event with that key, and listen when it arrives",
                )

    def check_routed(self, event: Event, is_heard: Callable[[type[Event]], bool]) -> None:
        kind = type(event)
        if kind not in self._keyed:
            self._keyed[kind] = not issubclass(kind, self._broadcast)
        if not (self._keyed[kind] and self.sieve.owns(event)) and is_heard(kind):
            raise self._refusal(
                f"this {wire_name(kind)} belongs to another partition, so it cannot be routed",
                f"write self.send(event, {self._name!r})",
            )

    def _check(self, group: Group, plan: Plan, what: str) -> None:
        what = f"{what} in {group.name}"
        try:
            if group.cls._engine_keyed:
                self._check_session(group, plan)
                self._anywhere[plan] = True
                return
            keyed = [step for step in plan.templates() if self.fields(step.template.kind)]
        except ValueError as error:
            raise self._refusal(f"for {what}, {error}", "") from None
        timed = any(step.operator in _NEED_A_KEY for step in plan.steps)
        remedy = (
            "start it with every(template), give each later template the first one's key,"
            " and put timers after the first template"
        )
        if (stream := leading_stream(plan.root)) is not None:
            later = [step for step in keyed if step not in stream.children]
            anchor = {stream.label: row_fields(stream, self.fields)}
            tied = all(source in keyed for source in stream.children)
            tied = tied and is_keyed(stream, self.fields) and not self._untied(later, anchor)
            remedy = (
                "before each window, join and once_per() put a by() that names the key's fields,"
                " and give each later template the stream's key"
            )
        else:
            tied = bool(keyed) and keyed[0] is _first(plan.root)
            if tied and (loose := self._untied(keyed[1:], self._keys(keyed[:1]))):
                kind, tied = loose.template.kind, False
                first = keyed[0].template.kind
                own = [name.replace(".", "__") for name in _names(kind, self.fields(kind))]
                pairs = map("{}=first.{}".format, own, _names(first, self.fields(first)))
                remedy = (
                    f"give its {kind.__name__} the first template's key, as in"
                    f" match({kind.__name__}, {', '.join(pairs)})"
                )
        is_scenario = issubclass(group.cls, Scenario)
        if is_scenario and any(s.template.kind not in COMMANDS or self._is_fixed(s) for s in keyed):
            tied = False  # an instance is in one partition, so it cannot wait for every key
            remedy = "give each template the instance's name as its key, or broadcast its class"
        self._anywhere[plan] = tied or not (keyed or timed)
        if not self._anywhere[plan]:
            fixed = [step for step in keyed if self._is_fixed(step)]
            rest = [step for step in keyed if step not in fixed]
            if (self.loading and not is_scenario) or self._untied(rest, self._keys(fixed)):
                raise self._refusal(
                    f"{what} is not tied to the partition key",
                    f"{remedy}; or move it to another context",
                )

    def _keys(self, steps: list[Step]) -> dict[int, Fields]:
        return {step.template.number: self.fields(step.template.kind) for step in steps}

    def _untied(self, steps: list[Step], keys: dict[int, Fields]) -> Step | None:
        """The first step whose key equals neither one of `keys` nor that of a step before it."""
        for step in steps:
            fields = self.fields(step.template.kind)
            forms = list(map(step.template.equal_to.get, fields))
            if not all(map(is_reference, forms)) or not all(
                keys.get(form[1], ())[place : place + 1] == form[2:]
                for place, form in enumerate(forms)
                if form
            ):
                return step
            keys[step.template.number] = fields
        return None

    def _is_fixed(self, step: Step) -> bool:
        forms = list(map(step.template.equal_to.get, self.fields(step.template.kind)))
        return all(isinstance(form, type) or (form and form[0] == "param") for form in forms)

    def _check_session(self, group: Group, plan: Plan) -> None:
        """The partition key must be the session's key, or the same part of it in each class."""
        for step in plan.templates():
            kind = step.template.kind
            own, shared = group.declarations.key_fields(kind), self.fields(kind)
            if bool(own) != bool(shared) or not set(shared) <= set(own):
                raise ValueError(
                    f"{wire_name(kind)} has the session key {_words(kind, own)} but the partition"
                    f" key {_words(kind, shared)}; make them agree, or move the session to another"
                    " context"
                )
            places = [] if own == shared else list(map(own.index, shared))
            if own and self._places.setdefault(group, places) != places:
                raise ValueError(f"the key of {wire_name(kind)} has its fields in another order")

    def _refusal(self, problem: str, remedy: str) -> DefinitionError:
        return DefinitionError(
            f"context {self._name} has {self._count} partitions, but {problem}"
            + (f"; {remedy}" if remedy else "")
        )


def split_of(catalog: Catalog, channel: str) -> Split | None:
    """For the first partitioned context that reads `channel`, by the types that it declares."""
    for name, settings in catalog.app.contexts.items():
        if settings.partitions > 1 and channel in settings.channels:
            monitors = catalog.monitors(name)
            kinds = [
                step.template.kind
                for spec in monitors
                for declared in spec.cls._engine_declarations.listeners
                for step in declared.plan.templates()
            ]
            if keys := Partitioning(catalog, name, 0, monitors).sieve.wire_keys(kinds):
                return Split(name, settings.partitions, keys)
    return None


def _first(root: Step) -> Step | None:
    """The template that each match starts from, if the pattern waits for every such event."""
    while root.operator == "then":
        root = root.children[0]
    return root if root.repeats else None


def _names(kind: type[Event], fields: Fields) -> list[str]:
    return [name_of(kind, field) for field in fields]


def _words(kind: type[Event], fields: Fields) -> str:
    return ", ".join(_names(kind, fields)) or "none (broadcast)"
