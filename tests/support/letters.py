"""One-letter events, and streams of them in short: "A1 B2@5" is A(1), then B(2) at 5."""

from typing import Any

from correlator import Event, Monitor, on
from correlator.testing import Harness


class Letter(Event):
    n: int = 0


LETTERS = {name: type(Letter)(name, (Letter,), {"__module__": __name__}) for name in "ABCDEFG"}
A, B, C, D, E, F, G = LETTERS.values()


class Note(Event):
    """What a test's monitor emits to show what it did."""

    what: Any


def stream(text):
    """An event with no time of its own has that of the one before it, or 0."""
    events, time = [], 0.0
    for word in text.split():
        name, _, stamp = word.partition("@")
        time = float(stamp or time)
        events.append(LETTERS[name[0]](int(name[1:] or 0), time=time))
    return events


def label(argument):
    if isinstance(argument, list):
        return f"[{' '.join(map(label, argument))}]"
    return "-" if argument is None else f"{type(argument).__name__}{argument.n}"


def notes(harness):
    assert harness.errors == []
    return [note.what for note in harness.emitted]


def timed_notes(harness):
    return list(zip(notes(harness), (note.time for note in harness.emitted), strict=True))


def watcher(pattern):
    """A monitor that notes its action's arguments each time that `pattern` is true."""

    class Watcher(Monitor):
        @on(pattern)
        def fire(self, *events):
            self.emit(Note(" ".join(map(label, events))))

    return Watcher


def run(monitor, text, then=0):
    """Send the stream, then let `then` seconds pass."""
    harness = Harness(monitor)
    harness.send(*stream(text))
    if then:
        harness.advance(then)
    return harness
