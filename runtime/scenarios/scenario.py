"""A state machine as a monitor: the instance made at load takes commands, and spawns the others.

The names of the private attributes, and of the methods that listeners call, are in snapshots.
"""

import json
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import wraps
from typing import Any, ClassVar, NoReturn
from weakref import WeakKeyDictionary

from ..errors import DefinitionError, Fatal, suggest
from ..expressions import param
from ..groups import MonitorSpec
from ..monitors import Monitor
from ..patterns import every, match
from ..sequencer import Listener
from ..storing.records import stable_text
from ..storing.row_keys import digest
from .events import (
    COMMANDS,
    Change,
    CreateScenario,
    DeleteScenario,
    EditScenario,
    ScenarioStatus,
)
from .machine import Arrow, Machine, own_outputs

CHANNEL = "scenarios"
MAX_HOPS = 100
"""The most transitions at one instant with no event. More are taken to be a loop."""

# The running instances of each monitor. As state, the names would be copied with every spawn.
_running: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()


class _Instances(dict[str, dict[str, Any]]):
    """Never changed, so that recovery need not copy the whole list for each instance."""

    def __deepcopy__(self, memo: object) -> _Instances:
        return self


class Scenario(Monitor):
    """Declares parameters, outputs, states and transitions. Each named instance has its own."""

    instances: dict[str, dict[str, Any]] = param(_Instances())
    """The instances that the config asks for, with their parameters."""
    instance: str = ""
    """The name of this instance."""
    state: str = ""
    """The name of the state that it is in."""

    _engine_machine: ClassVar[Machine]
    __configured: str = "{}"  # as text, which a spawn need not copy
    __values: dict[str, Any] = {}
    __waiting: dict[str, tuple[bytes, Listener]] = {}
    __shown: bytes = b""
    __hops: tuple[float, int] = (0.0, 0)

    def __init_subclass__(cls, **options: Any) -> None:
        bases = [base for base in cls.__mro__[1:] if "_engine_machine" in vars(base)]
        outputs = [name for base in cls.__mro__ for name in own_outputs(base)]
        outputs += [name for base in bases for name in vars(base)["_engine_machine"].outputs]
        if isinstance(listed := vars(cls).get("instances"), dict):
            cls.instances = _Instances(listed)
        super().__init_subclass__(**options)
        cls._engine_machine = Machine(cls._engine_declarations, outputs, dir(Scenario))
        for name, (managing, first) in Scenario.__HOOKS.items():
            hook = getattr(cls, name)
            if not hasattr(hook, "_engine_split"):
                setattr(cls, name, _split(hook, managing, first))

    def __setattr__(self, name: str, value: Any) -> None:
        # Recovery gives a monitor's parameters the config's new values; an instance keeps its own.
        if name in self.__values:
            self.__values[name] = value
        super().__setattr__(name, value)

    @property
    def scenario(self) -> str:
        """The name that commands address: the class's, or the one that the config gives."""
        return self._engine_group.name

    def on_edit(self, previous: dict[str, Any]) -> None:
        """Called with the former values of the edited parameters. Raise to refuse the edit."""

    def die(self) -> None:
        """Delete this instance."""
        self.__end("deleted")

    def spawn(self, action: Callable[..., object], *args: Any, to: str | None = None) -> NoReturn:
        raise TypeError("a scenario cannot spawn; route a CreateScenario for a new instance")

    def _engine_explained(self, listener: Listener) -> tuple[str, Any, Any, tuple[Any, ...]]:
        if listener.function is Scenario.__fire:
            name = listener.args[0]
            arrows = (stage.arrows.get(name) for stage in self._engine_machine.stages.values())
            return name, next(filter(None, arrows)).action, self.instance, ()
        if listener.function in (Scenario.__take, Scenario.__obey):
            return "", None, None, ()
        return super()._engine_explained(listener)

    # The instance made at load.

    def __load(self) -> None:
        if not self._engine_machine.stages:
            raise DefinitionError(
                f"scenario {self.scenario} has no state; declare one with name = State()"
            )
        for kind in COMMANDS:
            self.listen(every(match(kind)), self.__take)
        self.__announce()
        self.__follow_config()

    def __announce(self) -> None:
        """Input is read by the types and timers that are known before any instance waits."""
        for stage in self._engine_machine.stages.values():
            for arrow in stage.arrows.values():
                if arrow.trigger is not None:
                    self._engine_group.plan(arrow.trigger.form)

    def __follow_config(self) -> None:
        """Give the commands that lead from the config that was last followed to this one."""
        scenario, running = self.scenario, self.__running()
        wanted, before = self._engine_group.parameters["instances"], json.loads(self.__configured)
        texts, rules = {}, self._engine_context.partition_rules
        for name, params in wanted.items():
            try:
                self.__checked(name, params)
            except ValueError as error:
                raise DefinitionError(f"the instance {name!r} in the config: {error}") from None
            texts[name] = {key: stable_text(value) for key, value in params.items()}
        self.instances, self.__configured = {}, json.dumps(texts)
        for name in before:
            if name not in wanted and name in running:
                self.route(DeleteScenario(scenario, name))
        defaults = self._engine_group.parameters
        for name, params in wanted.items():
            if name not in before:
                if rules is None or rules.owns_key(name):
                    self.route(CreateScenario(scenario, name, params))
            elif name in running and (
                edits := {
                    key: params.get(key, defaults[key])
                    for key in self._engine_machine.parameters
                    if texts[name].get(key) != before[name].get(key)
                }
            ):
                self.route(EditScenario(scenario, name, edits))

    def __follow_edited_config(self) -> None:
        try:
            self.__follow_config()
        except DefinitionError as error:
            raise Fatal(str(error)) from None

    def __checked(self, name: object, params: object) -> dict[str, Any]:
        if not (name and isinstance(name, str) and isinstance(params, dict)):
            raise ValueError(
                "an instance has a name, as text that is not empty, and a table of parameters;"
                f" not {name!r} and {params!r}"
            )
        return self._engine_machine.values(self.scenario, params)

    def __take(self, command: CreateScenario | EditScenario | DeleteScenario) -> None:
        if command.scenario != self.scenario:
            self.__check_known(command.scenario)
        elif isinstance(command, CreateScenario):
            self.__create(command)
        else:
            self.__check_running(command)

    def __check_known(self, scenario: str) -> None:
        """The context's first scenario does it for all."""
        context = self._engine_context
        names = _scenario_names(group.spec for group in context.groups.values())
        if names[0] == self.scenario and scenario not in names:
            names += _scenario_names(context.surroundings.neighbours())
            if scenario not in names:
                raise ValueError(f"there is no scenario {scenario!r}{suggest(scenario, names)}")

    def __create(self, command: CreateScenario) -> None:
        values = self.__checked(command.instance, command.params)
        if command.instance in self.__running():
            raise ValueError(f"{self.scenario} already has an instance {command.instance!r}")
        self.__running().add(command.instance)
        Monitor.spawn(self, self.__begin, command.instance, values)

    def __check_running(self, command: EditScenario | DeleteScenario) -> None:
        running = self.__running()
        if command.instance not in running:
            hint = suggest(command.instance, running) if len(running) <= 10 else ""
            raise ValueError(f"{self.scenario} has no instance {command.instance!r}{hint}")

    def __running(self) -> set[str]:
        return _running.setdefault(self._engine_group, set())

    # The named instances.

    def __begin(self, name: str, values: dict[str, Any]) -> None:
        machine = self._engine_machine
        self.instance, self.state, self.__configured = name, machine.initial, "{}"
        self.__values = {key: getattr(self, key) for key in machine.parameters + machine.outputs}
        self.__set(values)
        try:
            self.on_load()
        except Exception:
            self.__running().discard(name)
            Monitor.die(self)
            raise
        for kind in (EditScenario, DeleteScenario):
            self.listen(every(match(kind, instance=name)), self.__obey)
        self.__enter(self.state, "created")
        self.__go(None)

    def __obey(self, command: EditScenario | DeleteScenario) -> None:
        if command.scenario != self.scenario:  # not in the template, as the class may be renamed
            return
        if isinstance(command, EditScenario):
            self.__edit(command)
        else:
            self.die()

    def __edit(self, command: EditScenario) -> None:
        values = self.__checked(command.instance, command.params)
        previous = {name: getattr(self, name) for name in values}
        self.__set(deepcopy(values))
        try:
            self.on_edit(dict(previous))
        except Exception:
            self.__set(previous)
            raise
        self.__hops = (self.now, 0)
        self.__show("edited")
        self.__go(None)

    def __set(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def __fire(self, name: str, *events: Any) -> None:
        arrow = self._engine_machine.stages[self.state].arrows[name]
        if arrow.when is None or arrow.when(self, *events):
            if any(event is not None for event in events):
                self.__hops = (self.now, 0)
            self.__go(arrow, *events)

    def __go(self, arrow: Arrow | None, *events: Any) -> None:
        """Take `arrow`, then those that wait only for their `when`, for as long as one is true."""
        try:
            while self._engine_alive and (arrow := arrow or self.__ready()):
                self.__count_hop(arrow)
                if arrow.action is not None:
                    arrow.action(self, *events)
                if arrow.target is not None:
                    self.__enter(arrow.target, "changed")
                arrow, events = None, ()
        finally:
            self.__show("changed")

    def __ready(self) -> Arrow | None:
        arrows = self._engine_machine.stages[self.state].arrows.values()
        return next((a for a in arrows if a.trigger is None and a.when and a.when(self)), None)

    def __count_hop(self, arrow: Arrow) -> None:
        time, count = self.__hops
        self.__hops = (self.now, count + 1 if time == self.now else 1)
        if self.__hops[1] > MAX_HOPS:
            raise RuntimeError(
                f"the instance {self.instance!r} took {MAX_HOPS} transitions at one instant with no"
                f" event, so {arrow.name} was not taken; let the loop wait for an event or a time"
            )

    def __enter(self, state: str, change: Change) -> None:
        if not self._engine_alive:
            return
        for _, listener in self.__waiting.values():
            listener.quit()
        self.state, self.__waiting = state, {}
        stage = self._engine_machine.stages[state]
        try:
            if stage.action is not None:
                stage.action(self)
        finally:
            self.__wait()
            if change == "created" or not stage.final:
                self.__show(change)
            if stage.final:
                self.__end("finished")

    def __wait(self) -> None:
        for name, arrow in self._engine_machine.stages[self.state].arrows.items():
            if arrow.trigger is not None and name not in self.__waiting:
                listener = self.listen(arrow.trigger.pattern, self.__fire, name)
                self.__waiting[name] = arrow.trigger.fingerprint, listener

    def __end(self, change: Change) -> None:
        if self._engine_alive:
            self.__show(change)
            self.__running().discard(self.instance)
            Monitor.die(self)

    def __show(self, change: Change) -> None:
        if not self._engine_alive:
            return
        params, outputs = (
            {name: getattr(self, name) for name in names}
            for names in (self._engine_machine.parameters, self._engine_machine.outputs)
        )
        shown = digest(stable_text((self.state, params, outputs)).encode(errors="replace"))
        if change != "changed" or shown != self.__shown:
            self.__shown = shown
            status = ScenarioStatus(
                self.scenario, self.instance, change, self.state, params, outputs
            )
            self.emit(status, CHANNEL)
            self.route(status)

    def __recover(self) -> None:
        """Fit the instance to code that may have been edited."""
        machine = self._engine_machine
        if self.state not in machine.stages:
            self.__refuse(f"it is in the state {self.state}, which no longer exists")
        self.__running().add(self.instance)
        self.instances = {}
        self.__values = {
            name: self.__values.get(name, getattr(self, name))
            for name in machine.parameters + machine.outputs
        }
        self.__set(self.__values)
        stage = machine.stages[self.state]
        marks = {name: a.trigger.fingerprint for name, a in stage.arrows.items() if a.trigger}
        for name, (mark, listener) in list(self.__waiting.items()):
            if marks.get(name) != mark:
                if listener.root and any(node.has_matched() for node in listener.root.walk()):
                    self.__refuse(f"its transition {name} has partial matches, but was changed")
                listener.quit()
                del self.__waiting[name]
        self.__wait()
        if stage.final:
            self.__end("finished")

    def __refuse(self, cause: str) -> NoReturn:
        raise Fatal(
            f"the saved instance {self.instance!r} of scenario {self.scenario} does not fit the"
            f" app: {cause}. Undo the edit, or start afresh with another state directory"
        )

    # For each hook, what the instance made at load does instead, and what a named one does first.
    __HOOKS: ClassVar[dict[str, tuple[Any, Any]]] = {
        "on_load": (__load, None),
        "on_begin_recovery": (__announce, __recover),
        "on_conclude_recovery": (__follow_edited_config, None),
        "on_end": (None, None),
        "on_error": (None, None),
    }


def _scenario_names(monitors: Iterable[MonitorSpec]) -> list[str]:
    return [each.name for each in monitors if issubclass(each.cls, Scenario)]


def _split(hook: Callable[..., Any], managing: Any, first: Any) -> Callable[..., Any]:
    """The user's hooks are for named instances, and need not call those of the base class."""

    @wraps(hook)
    def split(self: Scenario, *args: Any) -> Any:
        if not self.instance:
            return managing and managing(self)
        if first is not None:
            first(self)
        return hook(self, *args)

    vars(split)["_engine_split"] = True
    return split
