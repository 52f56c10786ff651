"""Reports a stuck action or a frozen host. The coordinator probes a silent one with a signal."""

import faulthandler
import os
import signal
import time
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

from ...runtime.errors import is_ours
from ...runtime.monitors import Monitor
from .. import logs
from .spawning import PROBE

_ANSWERED = b"\0"
# Seconds. A busy machine may not run a process for a moment, and one that boots takes no probe.
_LEAST = 0.9
_LEAST_AT_START = 5.0


class StuckWatch:
    """In a host: reports an action that is running at two probes in a row.

    Inside C code no Python handler runs. So each probe first has the stack written to the pipe
    `stacks`, and the coordinator reports a stack that is never answered.
    """

    def __init__(self, stacks: Any) -> None:
        self._stacks = stacks
        self._seen: FrameType | None = None
        self._reported: FrameType | None = None
        os.set_inheritable(stacks.fileno(), False)
        os.set_blocking(stacks.fileno(), False)
        signal.signal(PROBE, self._look)
        faulthandler.register(PROBE, stacks.fileno(), all_threads=False, chain=True)

    def _look(self, number: int, frame: FrameType | None) -> None:
        with suppress(OSError):
            os.write(self._stacks.fileno(), _ANSWERED)
        users = [
            (each, line)
            for each, line in reversed(list(traceback.walk_stack(frame)))
            if not is_ours(each)
        ]
        while users and not isinstance(users[0][0].f_locals.get("self"), Monitor):
            del users[0]
        action = users[0][0] if users else None
        if action is not None and action is self._seen and action is not self._reported:
            self._reported, group = action, action.f_locals["self"]._engine_group
            logs.logger(context=group.context.name, monitor=group.name).warning(
                f"the action {action.f_code.co_name} seems stuck",
                exception="".join(traceback.StackSummary.extract(iter(users)).format()).rstrip(),
            )
        self._seen = action


class Prober:
    """In the coordinator: has the other end of a host's `stacks`."""

    def __init__(self, context: str, stacks: Any) -> None:
        self._context, self._stacks = context, stacks
        self._reported = b""
        self._probed_at: float | None = None  # of the first probe that has left no trace
        self._least = _LEAST_AT_START
        self._is_frozen = False
        os.set_blocking(stacks.fileno(), False)

    def probe(self, pid: int) -> None:
        try:
            stack = os.read(self._stacks.fileno(), 1 << 16).rpartition(_ANSWERED)[2]
        except BlockingIOError:
            self._report_if_frozen(pid)
        else:
            self.heard()
            if stack and stack != self._reported:
                self._reported = stack
                logs.logger(context=self._context).warning(
                    "its process seems stuck in a call to C code",
                    exception=stack.decode(errors="replace").rstrip(),
                )
        self._probed_at = self._probed_at or time.monotonic()
        os.kill(pid, PROBE)

    def heard(self) -> None:
        if self._is_frozen:
            logs.logger(context=self._context).info("its process answers again")
        self._probed_at, self._least, self._is_frozen = None, _LEAST, False

    def _report_if_frozen(self, pid: int) -> None:
        since = self._probed_at
        if since and time.monotonic() - since > self._least and not self._is_frozen:
            self._is_frozen = True
            logs.logger(context=self._context, pid=pid).warning(
                "its process does not answer, and the run is waiting for it; it may be stopped,"
                " or waiting for a disk"
            )

    def close(self) -> None:
        self._stacks.close()
