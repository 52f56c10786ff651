"""What a run has lately given out, kept for whoever looks. Nothing here ever makes the run wait."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import msgspec

from ...runtime.events import UNTIMED, Failure
from ..app.variables import Variables
from ..coordinating.conductor import Finished
from ..coordinating.merging import failures_of, interleaved
from ..messages import Output
from .figures import Emitted, HostFigures, Recent, Series
from .observer import MOST_SERIES, TAIL
from .showing import shown

RECEIVER_BYTES = 8 << 20
DROPPED = "correlator.Dropped"

_ERRORS = 100
_POINTS = 300
_POINTS_PER_LOOK = 5


class Receiver:
    """Emitted events as JSON Lines. What does not fit is dropped, and a line says how many."""

    def __init__(self, channels: list[str] | None, wake: Callable[[], object]) -> None:
        self.channels, self.name = channels, repr(channels)
        self.has_ended = False
        self._wake, self._lock = wake, threading.Lock()
        self._waiting: list[bytes] = []
        self._size = self._dropped = 0

    def put(self, data: bytes, count: int) -> None:
        with self._lock:
            was_empty = not self._waiting
            if self._size < RECEIVER_BYTES:
                self._waiting.append(data)
                self._size += len(data)
            else:
                self._dropped += count
        if was_empty:
            self._wake()

    def take(self) -> bytes:
        with self._lock:
            pieces, dropped = self._waiting, self._dropped
            self._waiting, self._size, self._dropped = [], 0, 0
        if dropped:
            pieces.append(msgspec.json.encode({"type": DROPPED, "count": dropped}) + b"\n")
        return b"".join(pieces)

    def end(self) -> None:
        self.has_ended = True
        self._wake()


class Watch:
    def __init__(self) -> None:
        self.receivers: set[Receiver] = set()
        self.channels: Counter[str] = Counter()
        """Input events."""
        self._errors: deque[Failure] = deque(maxlen=_ERRORS)
        self._tail: list[Emitted] = []
        self._series: dict[str, Series] = {}

    def taps(self) -> dict[str, list[str] | None]:
        return {each.name: each.channels for each in self.receivers.copy()}

    def note(self, finished: Finished, variables: Variables) -> None:
        for block in finished.batch.blocks if finished.batch else ():
            self.channels[block.channel] += block.rows
        failures = list(map(variables.masked_failure, failures_of(finished)[-_ERRORS:]))
        self.note_errors(failures, finished.closing or 0.0)
        tapped: dict[str, list[Output]] = {}
        for output in (output for done in finished.replies for output in done.tapped):
            if output.count:
                tapped.setdefault(output.sink, []).append(output)
        for name, outputs in tapped.items():
            data = outputs[0].data if len(outputs) == 1 else b"".join(interleaved(outputs, _lines))
            for receiver in self.receivers.copy():
                if receiver.name == name:
                    receiver.put(data, sum(output.count for output in outputs))

    def note_errors(self, failures: list[Failure], now: float) -> None:
        for each in failures[-_ERRORS:]:
            timed = msgspec.structs.replace(each, time=now) if each.time == UNTIMED else each
            self._errors.append(timed)

    def note_figures(self, hosts: list[HostFigures]) -> None:
        fresh = sorted((each for host in hosts for each in host.tail), key=_time)
        self._tail = [*self._tail, *fresh][-TAIL:]
        for series in (each for host in hosts for each in host.series):
            key, points = repr((series.name, series.labels)), series.points
            if key in self._series:  # thinned, so that a plot spans more than a moment
                step = -(-len(points) // _POINTS_PER_LOOK)
                points = self._series[key].points + points[::-step][::-1]
            elif len(self._series) == MOST_SERIES:
                del self._series[next(iter(self._series))]
            self._series.pop(key, None)  # the last to be published is the last to go
            points.sort(key=lambda point: point[0])
            self._series[key] = Series(series.name, series.labels, points[-_POINTS:])

    def recent(self) -> Recent:
        series = [each for _, each in sorted(self._series.copy().items())]
        return Recent(self._tail, series, [_entry(each) for each in self._errors.copy()])

    def close(self) -> None:
        for receiver in self.receivers.copy():
            receiver.end()


def _lines(data: bytes) -> list[bytes]:
    return data.splitlines(keepends=True)


def _time(emitted: Emitted) -> float:
    time = emitted.event.get("time")
    return time if isinstance(time, int | float) else 0.0


def _entry(failure: Failure) -> dict[str, Any]:
    return {name: value for name, value in shown(failure).items() if value is not None}
