"""Gives a context the answers of its plug-ins' slow work.

Event time does not pass while a machine works, so there an answer comes before any timer. It gets
the time and position that the context is at, so while it is awaited nothing that depends on
snapshots may move those: the fetch of a session, a sweep of memory, or a step of `--drain`.
"""

import math
from collections.abc import Callable, Iterable

import msgspec

from ...runtime.events import Event, Failure
from ...runtime.storing.shelf import WakeUp
from ...runtime.streams.alarms import Alarm
from ...runtime.timers import Timer
from ..messages import Epoch
from .services import Services

_MOST_ROUNDS = 1000
"""Of answers that lead to more work, ahead of one timer: a deadline must end a loop of asking."""


class _NextInstant(msgspec.Struct, eq=False):
    """Stands for what may come at any time: another context's timer, or the end of a drain's step.

    It never runs.
    """

    due: float
    serial: int = 0
    position: int = 0
    done: bool = False
    one_shot: bool = False

    def __lt__(self, other: object) -> bool:
        return False

    def begin_at(self, start: float) -> None:
        self.due = math.nextafter(start, math.inf)

    def expire(self) -> None:
        pass


class Answering:
    def __init__(self, services: Services, owns: Callable[[Event], bool]) -> None:
        self._services, self._context, self._owns = services, services.context, owns
        self._work = services.slow_work
        self._work.on_submit = self._watch
        self._is_on_event_time = False
        self._next: _NextInstant | None = None
        self._sweeps: list[Alarm] = []  # put off until the epoch ends

    def begin(self, epoch: Epoch) -> None:
        """What is asked as a run starts or ends is settled then and there, as feedback."""
        is_aside = epoch.number is None or epoch.hook == "on_end"
        self._is_on_event_time = not (epoch.on_wall_clock or is_aside)
        self._watch()

    def end(self, epoch: Epoch) -> None:
        context = self._context
        while context.draining and self._next is not None:  # a step holds all of its last instant
            self._give_all()
            context.advance(context.now)
        self._give(self._work.collect(epoch.number))
        while self._sweeps:
            if not (sweep := self._sweeps.pop()).done:
                sweep.expire()

    def _watch(self) -> None:
        context, services = self._context, self._services
        is_waiting = self._is_on_event_time and self._work.answers
        context.before_timer = self._before_timer if is_waiting or self._next else None
        is_read = any(services.is_read(channel) for channel in services.settings.outputs)
        if is_waiting and (is_read or context.draining) and self._next is None:
            self._next = _NextInstant(math.nextafter(context.now, math.inf))
            context.timers.add(self._next)

    def _before_timer(self, timer: Timer) -> bool:
        if type(timer) is WakeUp:
            timer.expire()  # with the clock where it is: a session may be fetched early
        elif type(timer) is Alarm and timer.pane is None:
            self._sweeps.append(timer)  # it would take from a window what the answer should find
        else:
            if timer is self._next:
                self._next = None
            else:
                self._context.timers.add(timer)  # an answer may cancel it
            self._give_all()
        return True

    def _give_all(self) -> None:
        context = self._context
        for _ in range(_MOST_ROUNDS if self._is_on_event_time else 0):
            self._give(self._work.collect_all())
            if not self._work.answers:
                break
        if self._next is not None:
            self._next.done, self._next = True, None
            context.timers.cancelled()
        context.before_timer = None

    def _give(self, events: Iterable[Event]) -> None:
        context, services = self._context, self._services
        for event in list(events):
            if type(event) is Failure:
                context.outbox.failures.append(msgspec.structs.replace(event, time=context.now))
            elif self._is_on_event_time and self._is_ours(event):
                context.routed.append(context.outbox.seal(event, context.now))
                context.settle()
            else:
                services.announce(event, services.name)

    def _is_ours(self, event: Event) -> bool:
        rules = self._context.partition_rules
        try:
            return rules is None or (bool(rules.fields(type(event))) and self._owns(event))
        except ValueError:  # it has no key, which is reported as it arrives
            return False
