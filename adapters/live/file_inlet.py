"""The finite files of a live run, which join the live sources in time order."""

import math
from bisect import bisect_right
from collections.abc import Callable
from itertools import groupby
from time import monotonic

import msgspec

from ..files.input import FileInput, Types
from ..files.position import Position
from ..ordering.spool import SOURCE_SHIFT
from ..settings import SourceSettings
from .inlet import Moment
from .source_clock import Reach
from .turns import AT_ONCE, Run, Turn


class FileInlet:
    """`channels` is by source. An untimed row has the time zero.

    With a `speed`, the files' time passes that many times as fast as real time. With `others`,
    which says how far the other sources have come, a row stays in the file until its turn.
    """

    on_wall_clock = False

    def __init__(
        self,
        files: FileInput,
        types: Types,
        sources: dict[str, SourceSettings],
        speed: float | None,
        others: Callable[[], float] | None,
    ) -> None:
        self._files, self._pages = files, files.pages(*types, self._how_many)
        self._has_untimed = bool(files.untimed) or any(s.time is False for s in sources.values())
        self._channels = {name: source.channel for name, source in sources.items()}
        self._latest = -math.inf
        self._is_done = False
        self._speed, self._others = speed, others
        self._start: tuple[float, float] | None = None  # the files' time, and real time
        self._clock: float | None = None

    def retyping(self, types: Types) -> Callable[[], None]:
        """Decodes the rest as these classes, and gives the call that puts it to use."""
        if (files := self._files.retyped(types[1])) is None:
            return lambda: None
        pages = files.pages(*types, self._how_many)

        def adopt() -> None:
            self._files.close_spools()
            self._files, self._pages = files, pages

        return adopt

    def is_done(self) -> bool:
        return self._is_done

    def has_work(self) -> bool:
        return not self._is_done and self._latest <= self._limit()

    def reach(self, ceiling: float = math.inf) -> Reach:
        latest = min(self._latest, self._pace())
        return Reach(math.inf if self._is_done else latest, latest)

    def _pace(self) -> float:
        if self._speed is None or self._start is None:
            return math.inf
        return self._start[0] + (monotonic() - self._start[1]) * self._speed

    def _limit(self) -> float:
        limit = min(self._pace(), self._others() if self._others else math.inf)
        return max(limit, 0.0) if self._has_untimed else limit

    def _how_many(self, times: list[float]) -> int:
        if self._start is None:
            timed = (t for t in times if t > AT_ONCE and (t or not self._has_untimed))
            if (first := next(timed, None)) is not None:
                self._start = first if self._clock is None else self._clock, monotonic()
        count = bisect_right(times, self._limit()) if self._others else len(times)
        if count < len(times):
            self._latest = max(self._latest, times[count])
        return count

    def take(self, turn: Turn, moment: Moment) -> None:
        self._clock = moment.clock
        page, failures = next(self._pages, (None, []))
        turn.files, self._is_done = self._files.position(), page is None
        turn.failures += failures
        if not page:
            return
        keys = [time or AT_ONCE for time in page.times] if self._has_untimed else page.times
        if moment.clock is not None:
            turn.late += sum(AT_ONCE < key < moment.clock for key in keys)
        self._latest, start = max(self._latest, keys[-1]), 0
        names = msgspec.msgpack.decode(turn.files, type=Position).unread
        channels = [self._channels[name] for name in names]
        for channel, rows in groupby([channels[each >> SOURCE_SHIFT] for each in page.origins]):
            stop = start + len(list(rows))
            turn.runs.append(Run(channel, keys[start:stop], page.records[start:stop]))
            start = stop
