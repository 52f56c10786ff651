"""Wakes the coordinator from another thread, while it waits for the hosts."""

import os
import select
from contextlib import suppress


class Bell:
    def __init__(self) -> None:
        self._heard, self._rung = os.pipe()
        os.set_blocking(self._heard, False)
        self._is_ringing = False

    def fileno(self) -> int:
        return self._heard

    def ring(self) -> None:
        if not self._is_ringing:
            self._is_ringing = True
            os.write(self._rung, b".")

    def wait(self, seconds: float) -> None:
        """Until it is rung, at most that long. Then silence it."""
        poll = select.poll()
        poll.register(self._heard, select.POLLIN)
        poll.poll(seconds * 1000)
        self.silence()

    def silence(self) -> None:
        """Look for work after this, and not before."""
        with suppress(BlockingIOError):
            os.read(self._heard, 4096)
        self._is_ringing = False

    def close(self) -> None:
        self._is_ringing = True  # a thread that is stuck in a read may yet ring
        os.close(self._heard)
        os.close(self._rung)
