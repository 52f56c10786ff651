"""Compares what has been read with what the surveys found."""

import math
from collections.abc import Set

from .clients import Key, Offsets
from .surveyor import Survey


class Backlog:
    """`reached` is the next offset of each partition, which the caller keeps up to date."""

    def __init__(self, reached: Offsets) -> None:
        self._reached = reached
        self.paused: Set[Key] = set()
        self.read_until = -math.inf
        """All that was written before this time has been read, in all but paused partitions."""
        self._goal: Survey | None = None

    def lagging(self, survey: Survey) -> Key | None:
        """A partition that has more to read. An open transaction only holds `read_until`."""
        for goal in self._goal or survey, survey:
            self._goal = goal if self._first_before(goal.ends) else None
            if self._goal:
                break
            self.read_until = goal.at
        return self._first_before(survey.readable)

    def _first_before(self, ends: Offsets) -> Key | None:
        reached, paused = self._reached, self.paused
        return next((k for k, end in ends.items() if reached[k] < end and k not in paused), None)
