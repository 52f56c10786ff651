"""Reports an action that does not return. The coordinator probes a silent host with a signal."""

import faulthandler
import os
import signal
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

from ...runtime.errors import is_ours
from ...runtime.monitors import Monitor
from .. import logs
from .spawning import PROBE

_ANSWERED = b"\0"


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
        os.set_blocking(stacks.fileno(), False)

    def probe(self, pid: int) -> None:
        with suppress(BlockingIOError):
            stack = os.read(self._stacks.fileno(), 1 << 16).rpartition(_ANSWERED)[2]
            if stack and stack != self._reported:
                self._reported = stack
                logs.logger(context=self._context).warning(
                    "its process seems stuck in a call to C code",
                    exception=stack.decode(errors="replace").rstrip(),
                )
        os.kill(pid, PROBE)

    def close(self) -> None:
        self._stacks.close()
