"""Runs one stream over a few readings, for examples whose results can be read off."""

from correlator import Event, Monitor, on
from correlator.testing import Harness


class Reading(Event):
    value: float | None
    key: str = "a"


class Row(Event):
    values: tuple


def readings(*values, key="a"):
    """One a second, from time 0."""
    return [Reading(value, key, time=float(time)) for time, value in enumerate(values)]


def at_times(*times, key="a"):
    """Each has its time as its value."""
    return [Reading(time, key, time=float(time)) for time in times]


def watcher(pattern):
    class Watcher(Monitor):
        @on(pattern)
        def see(self, *row):
            self.emit(Row(row))

    return Watcher


def watching(pattern):
    return Harness(watcher(pattern), format=None)


def seen(harness):
    """The time and values of each row, with a reading shown by its value."""
    return [
        (row.time, *[each.value if isinstance(each, Reading) else each for each in row.values])
        for row in harness.emitted
    ]


def rows_of(pattern, events, then=0):
    """The rows, `then` seconds after the last event. Restarts on the way must change nothing."""
    whole, broken = watching(pattern), watching(pattern)
    whole.send(*events)
    for event in events:
        broken.send(event)
        broken.restart()
    for harness in (whole, broken):
        harness.advance(then)
        assert harness.errors == []
    assert repr(seen(broken)) == repr(seen(whole))
    return seen(whole)
