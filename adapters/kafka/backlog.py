"""Compares what has been read with what the surveys found."""

import math
import time
from collections.abc import Set

from .clients import ANSWER_SECONDS, Key, Offsets
from .surveyor import Survey

STALL_SECONDS = 3 * ANSWER_SECONDS


class Backlog:
    """`reached` is the next offset of each partition, which the caller keeps up to date."""

    def __init__(self, reached: Offsets) -> None:
        self._reached = reached
        self.paused: Set[Key] = set()
        self.read_until = -math.inf
        """All that was written before this time has been read, in all but paused partitions."""
        self._goal: Survey | None = None
        self._stuck: tuple[Key, int, float] | None = None

    def lagging(self, survey: Survey) -> Key | None:
        """A partition that has more to read. An open transaction only holds `read_until`."""
        for goal in self._goal or survey, survey:
            self._goal = goal if self._first_before(goal.ends) else None
            if self._goal:
                break
            self.read_until = goal.at
        return self._first_before(survey.readable)

    def is_stalled(self, key: Key | None) -> bool:
        """Whether `lagging` has given this one, at one offset, for a long time."""
        now = time.monotonic()
        if key is None or self._stuck is None or self._stuck[:2] != (key, self._reached[key]):
            self._stuck = key and (key, self._reached[key], now)
            return False
        return now > self._stuck[2] + STALL_SECONDS

    def _first_before(self, ends: Offsets) -> Key | None:
        reached, paused = self._reached, self.paused
        return next((k for k, end in ends.items() if reached[k] < end and k not in paused), None)
