"""Real time, as live input sees it. A step of the machine's clock is not time that has passed."""

import math
import time

_LASTING = 60.0
"""A step that has stood for this long is a correction, and is followed."""
_SLIGHT = 0.05
# Linux's monotonic clock stands still while the machine sleeps.
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_ORIGIN = time.time() - time.clock_gettime(_ELAPSED)


def steady() -> float:
    """The wall clock as it read when the process began, plus the time since."""
    return _ORIGIN + time.clock_gettime(_ELAPSED)


class WallClock:
    """The machine's clock, without the steps that have not lasted."""

    def __init__(self) -> None:
        self.offset = 0.0
        """What to add to a steady time."""
        self._stepped_at = math.inf

    def now(self) -> float:
        now = steady()
        step = time.time() - now
        if abs(step - self.offset) < _SLIGHT:
            self._stepped_at = math.inf
        elif now - self._stepped_at >= _LASTING:
            self.offset = step
        else:
            self._stepped_at = min(self._stepped_at, now)
        return now + self.offset


wall_clock = WallClock()
