"""Sends a delivery in batches, and halves one that fails until the event at fault is alone."""

import time
from collections import deque
from collections.abc import Callable, Iterable

from ..formats.problems import RowError
from .client import BadEvents, ServerError

_TRIES_AS_OUTAGE = 8
"""About five seconds of status 500, before any event is suspected of causing it."""
_TRIES_AS_SUSPECT = 3
_LONGEST_SECONDS = 300
"""Of status 500 for one event, if no other shows that the server works."""


class Batches:
    """Each is a range of places in the delivery. After an outage it goes on where it was."""

    def __init__(self, batches: Iterable[range], call: Callable[[range], None]) -> None:
        self.refused: dict[int, str] = {}
        self._left, self._call = deque(batches), call
        self._tries, self._failing_since = 0, 0.0
        self._is_searching = self._server_works = False

    def send(self) -> None:
        while self._left:
            try:
                self._send(0)
            except ServerError as error:
                if not self._narrow_down(error):
                    raise
            self._tries = 0

    def _send(self, index: int) -> None:
        batch = self._left[index]
        try:
            self._call(batch)
        except RowError as error:
            if isinstance(error, BadEvents) and len(batch) > 1:
                self._split(index, len(batch) // 2)
                return
            self.refused |= dict.fromkeys(batch, str(error))
        else:
            self._server_works = self._is_searching
        del self._left[index]

    def _narrow_down(self, error: ServerError) -> bool:
        """False if the first batch is to be tried again later."""
        batch, now = self._left[0], time.monotonic()
        self._tries += 1
        if self._tries == 1:
            self._failing_since = now
        self._is_searching |= self._tries >= _TRIES_AS_OUTAGE
        if self._is_searching and len(batch) > 1:
            self._split(0, len(batch) // 2)
            return True
        if not self._is_searching or self._tries < _TRIES_AS_SUSPECT:
            return False
        if self._server_works or now > self._failing_since + _LONGEST_SECONDS:
            self.refused[self._left.popleft()[0]] = f"{error}; tried {self._tries} times"
            self._server_works = False
            return True
        if len(self._left) > 1:  # a later event shows whether the server is down
            index = 1 + self._tries % (len(self._left) - 1)
            self._split(index, 1)
            self._send(index)
        return False

    def _split(self, index: int, size: int) -> None:
        if rest := (batch := self._left[index])[size:]:
            self._left[index] = rest
            self._left.insert(index, batch[:size])
