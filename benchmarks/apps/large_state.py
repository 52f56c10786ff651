"""Very many sessions, and a stopwatch that sees how long processing stands still."""

import time

from correlator import Event, Monitor, Session, on


class Opened(Event):
    id: str


class Touched(Event):
    id: str


class Closed(Event):
    id: str


class Beat(Event):
    """Does nothing but show that events are being processed."""


class Snapshot(Event):
    """Asks for one, and starts the stopwatch afresh."""


class Read(Event):
    what: str


class Figure(Event):
    what: str
    value: float


class Case(Session):
    correlate_by = "id"
    touches: int = 0

    @on(Opened)
    def open(self, event: Opened) -> None:
        self.began = event.time

    @on(Touched)
    def touch(self, event: Touched) -> None:
        self.touches += 1

    @on(Closed)
    def close(self, event: Closed) -> None:
        if event.id.endswith("000"):
            self.emit(Figure("closed", event.time - self.began + self.touches))
        self.invalidate()


class EndingCase(Case):
    """Has a deadline for --drain to reach, or else answers to on_end."""

    timeout = "10000d"

    def on_timeout(self) -> None:
        self.close(Closed(self.key, time=self.began + 1))

    on_end = on_timeout


class Stopwatch(Monitor):
    persistent = False
    last: float = 0.0
    longest: float = 0.0

    @on(Snapshot)
    def start(self, event: Snapshot) -> None:
        self.request_snapshot()
        self.last, self.longest = time.perf_counter(), 0.0

    @on(Beat)
    def beat(self, event: Beat) -> None:
        before, self.last = self.last, time.perf_counter()
        self.longest = max(self.longest, self.last - before)

    @on(Read)
    def read(self, event: Read) -> None:
        readings = {"pause": self.longest, "wall clock": time.time()}
        self.emit(Figure(event.what, readings[event.what]))
