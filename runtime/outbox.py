"""What a context gives out, until its host collects it."""

from collections.abc import Callable
from copy import deepcopy
from sys import modules

from msgspec.structs import replace

from .events import UNTIMED, Event, Failure, Metric
from .fields import is_immutable
from .scalars import all_native
from .storing.codec import SCALARS

Stamp = tuple[float, int]
"""The sender's clock, and the position of the input that caused the event."""
Sent = tuple[float, int, int, Event]
"""A stamp, the order of sending, and the event."""


class Outbox:
    """`check_address` raises for a destination that the context may not send to."""

    __slots__ = (
        "_check_address",
        "_order",
        "channels",
        "emitted",
        "failures",
        "immutable",
        "sent",
        "stamped",
        "stamps",
    )

    def __init__(self, check_address: Callable[[str], None]) -> None:
        self._check_address = check_address
        self.immutable: set[type] = set()
        """Event classes that need no copy to be given out."""
        self.stamped = False
        """Whether emitted events need stamps, as they do if several processes feed a sink."""
        self.clear()

    def clear(self) -> None:
        self.emitted: list[Event] = []
        self.channels: dict[int, str] = {}  # by index in `emitted`, where it is not the default
        self.stamps: list[Stamp] = []
        self.sent: dict[str, list[Sent]] = {}
        self.failures: list[Failure] = []
        self._order = 0

    def seal(self, event: Event, now: float) -> Event:
        """The event with a time, safe from what the monitor later does to a list or dict in it."""
        if "numpy" in modules:
            [event] = all_native([event])
        kind = type(event)
        if kind not in self.immutable:
            if type(event) is Metric and _is_flat(event):  # many times faster than deepcopy
                time = now if event.time == UNTIMED else event.time
                return Metric(event.name, event.value, event.labels.copy(), time=time)
            if not isinstance(event, Event):
                raise TypeError(f"only an instance of an Event class can be given out: {event!r}")
            if is_immutable(kind):
                self.immutable.add(kind)
            else:
                event = deepcopy(event)
        return replace(event, time=now) if event.time == UNTIMED else event

    def emit(self, event: Event, channel: str, now: float, position: int) -> None:
        if not isinstance(channel, str):
            raise TypeError(f"a channel is named by text, not by {channel!r}")
        event = self.seal(event, now)
        if channel:
            self.channels[len(self.emitted)] = channel
        self.emitted.append(event)
        if self.stamped:
            self.stamps.append((now, position))

    def send(self, event: Event, to: str, now: float, position: int) -> None:
        event = self.seal(event, now)
        if to not in self.sent:
            self._check_address(to)
            self.sent[to] = []
        self._order += 1
        self.sent[to].append((now, position, self._order, event))


def _is_flat(metric: Metric) -> bool:
    labels = metric.labels
    return (
        type(labels) is dict
        and type(metric.value) in SCALARS
        and SCALARS.issuperset(map(type, labels.values()))
    )
