"""The finite files of a live run, which join the live sources in time order."""

import math
from collections.abc import Iterator
from itertools import groupby
from time import monotonic

import msgspec

from ...runtime.events import Failure
from ..files.input import FileInput
from ..files.position import Position
from ..files.spool import SOURCE_SHIFT, Page
from .inlet import Moment, Reach
from .turns import AT_ONCE, Run, Turn


class FileInlet:
    """`channels` is by source. An untimed row has the time zero.

    With a `speed`, the files' time passes that many times as fast as real time.
    """

    on_wall_clock = False

    def __init__(
        self,
        files: FileInput,
        pages: Iterator[tuple[Page, list[Failure]]],
        channels: dict[str, str],
        has_untimed: bool,
        speed: float | None,
    ) -> None:
        self._files, self._pages, self._has_untimed = files, pages, has_untimed
        self._channels = channels
        self._latest = -math.inf
        self._is_done = False
        self._speed = speed
        self._start: tuple[float, float] | None = None  # the files' time, and real time

    def is_done(self) -> bool:
        return self._is_done

    def has_work(self) -> bool:
        return not self._is_done and self._latest <= self._pace()

    def reach(self) -> Reach:
        latest = min(self._latest, self._pace())
        return Reach(math.inf if self._is_done else latest, latest)

    def _pace(self) -> float:
        if self._speed is None or self._start is None:
            return math.inf
        return self._start[0] + (monotonic() - self._start[1]) * self._speed

    def take(self, turn: Turn, moment: Moment) -> None:
        page, failures = next(self._pages, (None, []))
        turn.files, self._is_done = self._files.position(), page is None
        turn.failures += failures
        if not page:
            return
        keys = [time or AT_ONCE for time in page.times] if self._has_untimed else page.times
        if moment.clock is not None:
            turn.late += sum(AT_ONCE < key < moment.clock for key in keys)
        if self._start is None and (times := [key for key in keys if key > AT_ONCE]):
            self._start = times[0] if moment.clock is None else moment.clock, monotonic()
        self._latest, start = max(self._latest, keys[-1]), 0
        names = msgspec.msgpack.decode(turn.files, type=Position).unread
        channels = [self._channels[name] for name in names]
        for channel, rows in groupby([channels[each >> SOURCE_SHIFT] for each in page.origins]):
            stop = start + len(list(rows))
            turn.runs.append(Run(channel, keys[start:stop], page.records[start:stop]))
            start = stop
