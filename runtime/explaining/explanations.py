"""What became of one try at a pattern, as data and in words."""

import linecache
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from ..events import Event

_LONGEST = 200


class Seen(msgspec.Struct, omit_defaults=True):
    """An event, or a value of a stream's row."""

    event: Any
    place: str = ""
    """Its file and line, if it was input."""

    def __str__(self) -> str:
        event = self.event
        if not isinstance(event, Event):
            return short(event)
        values = msgspec.structs.asdict(event)
        when = moment(values.pop("time"))
        fields = ", ".join(f"{name}={short(value)}" for name, value in values.items())
        return f"{type(event).__name__}({fields}) at {when}" + f" ({self.place})" * bool(self.place)


class Awaited(msgspec.Struct, omit_defaults=True):
    """A template or timer that had yet to be true."""

    what: str
    place: str = ""
    refused: int = 0
    """How many events met its equalities, but not its other conditions."""
    closest: Seen | None = None
    failed: list[str] = []
    """The conditions that the closest one failed."""
    too_late: Seen | None = None
    """The first event to fit after the deadline, within as long again."""

    def lines(self, verb: str) -> Iterator[str]:
        yield f"{verb} {self.what}"
        if self.place:
            file, _, line = self.place.rpartition(":")
            yield f"  {self.place}: {linecache.getline(file, int(line)).strip()}"
        if self.closest is not None:
            among = f"{self.refused:,} events, the closest" if self.refused > 1 else "one event"
            yield f"  refused {among}: {self.closest}"
            yield from (f"    {failure}" for failure in self.failed)
        if self.too_late is not None:
            yield f"  would have taken, but for the deadline: {self.too_late}"


class Explanation(msgspec.Struct, omit_defaults=True):
    """`str()` gives it in words."""

    outcome: Literal["match", "miss", "open"]
    context: str
    monitor: str
    action: str
    place: str
    time: float
    key: Any = None
    arguments: list[str] = []
    """Those that `listen` was given for the action, as text."""
    events: list[Seen] = []
    awaited: list[Awaited] = []
    cause: str = ""
    """What ended a miss."""
    ended_by: list[Seen] = []

    def seen(self) -> Iterator[Seen]:
        yield from (*self.events, *self.ended_by)
        for each in self.awaited:
            yield from filter(None, (each.closest, each.too_late))

    def __str__(self) -> str:
        session = "" if self.key is None else f", key {self.key!r}"
        lines = [f"took {each}" for each in self.events]
        for each in self.awaited:
            lines += each.lines("waits for" if self.outcome == "open" else "waited for")
        lines += [self.cause] * bool(self.cause) + [f"  {each}" for each in self.ended_by]
        arguments = f"({', '.join(self.arguments)})" * bool(self.arguments)
        title = f"{self.outcome}: {self.monitor}.{self.action}{arguments}{session}"
        title += f" ({self.place})" * bool(self.place)
        return "\n  ".join([title, *lines])


def moment(time: float) -> str:
    """Small times count from the start of a test, and large ones are dates."""
    if not 1e8 < time < 1e11:
        return f"{time:.10g} s"
    spec = "milliseconds" if time % 1 else "seconds"
    return datetime.fromtimestamp(time, UTC).isoformat(timespec=spec).replace("+00:00", "Z")


def short(value: Any) -> str:
    text = f"{value:.12g}" if type(value) is float else repr(value)
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "..."
