"""Waiting for a server that is away."""

import time
from collections.abc import Callable, Iterator

from ..runtime.errors import CorrelatorError

_REMINDER_SECONDS = 60


class Unavailable(CorrelatorError):
    """A server cannot be used now, and may be later. The message holds no credentials."""


def pauses(longest: float = 2.0) -> Iterator[float]:
    """The seconds to wait before each new try."""
    pause = 0.05
    while True:
        yield min(pause, longest)
        pause = min(pause * 2, longest)


def patiently[T](
    action: Callable[[], T], warn: Callable[[str], None], give_up: Callable[[], bool]
) -> T:
    """Try until it does not raise Unavailable, or raise that once `give_up` is true."""
    began, warned_at, waits = time.monotonic(), None, pauses()
    while True:
        try:
            result = action()
        except Unavailable as outage:
            if give_up():
                raise
            if warned_at is None or time.monotonic() > warned_at + _REMINDER_SECONDS:
                warned_at = time.monotonic()
                warn(f"{outage}; waiting for it")
            time.sleep(next(waits))
        else:
            if warned_at is not None:
                warn(f"going on after an outage of {time.monotonic() - began:.1f} s")
            return result
