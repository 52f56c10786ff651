"""Finds where a context's time goes: a signal comes every so often, and sees which action runs."""

import atexit
import signal
import time
from types import FrameType

from ...runtime.counts import ActionMeter, Counts

_EVERY = 0.02
_START_OF_A_CALL = 2


class Sampler:
    """The timer runs only while the process uses the CPU."""

    def __init__(self, counts: Counts) -> None:
        self._counts, self._at = counts, time.thread_time()
        signal.signal(signal.SIGPROF, self._sample)
        signal.siginterrupt(signal.SIGPROF, False)
        signal.setitimer(signal.ITIMER_PROF, _EVERY, _EVERY)
        atexit.register(signal.setitimer, signal.ITIMER_PROF, 0)

    def _sample(self, number: int, frame: FrameType | None) -> None:
        before, self._at = self._at, time.thread_time()
        # A handler waits for the next call to start, which has used none of the time.
        if frame is not None and frame.f_lasti <= _START_OF_A_CALL:
            frame = frame.f_back
        while frame is not None:
            if meter := self._meter(frame):
                meter.seconds += self._at - before
                return
            frame = frame.f_back

    def _meter(self, frame: FrameType) -> ActionMeter | None:
        code = frame.f_code
        found = {
            g: own.actions[code] for g, own in self._counts.groups.items() if code in own.actions
        }
        if len(found) > 1 and code.co_argcount:  # monitors of one class, or with one base class
            owner = frame.f_locals.get(code.co_varnames[0])
            return found.get(getattr(owner, "_engine_group", None))  # type: ignore[arg-type]
        return next(iter(found.values()), None)
