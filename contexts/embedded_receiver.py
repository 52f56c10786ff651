"""Takes emitted events from the correlator's thread to an event loop, with back pressure."""

import asyncio
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from ..runtime.events import Event
from . import logs

MOST_WAITING = 10_000
_PATIENCE_SECONDS = 10


class Mailbox:
    """Made on the loop's thread. `put` is called on one other."""

    def __init__(self) -> None:
        self._loop, self._has_news = asyncio.get_running_loop(), asyncio.Event()
        self._waiting: deque[Event] = deque()
        self._room = threading.Event()
        self._is_asleep = self._is_ended = False
        self._is_bounded = True

    def put(self, event: Event) -> None:
        if len(self._waiting) >= MOST_WAITING:
            self._wait_for_room()
        if not self._loop.is_closed():
            self._waiting.append(event)
            self._wake()

    def stop_holding_up(self) -> None:
        """Take whatever is still to come, since the reader may be waiting for that to end."""
        self._is_bounded = False
        self._room.set()

    def end(self) -> None:
        self._is_ended = True
        self._wake()

    async def take(self) -> Any:
        """Raises StopAsyncIteration after the last."""
        while not self._waiting:
            self._has_news.clear()
            self._is_asleep = True
            is_ended = self._is_ended  # read before `_waiting`, as it is set after
            if not self._waiting:
                if is_ended:
                    raise StopAsyncIteration
                await self._has_news.wait()
        if len(self._waiting) == MOST_WAITING // 2:
            self._room.set()
        return self._waiting.popleft()

    def _wake(self) -> None:
        if self._is_asleep:
            self._is_asleep = False
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._has_news.set)

    def _wait_for_room(self) -> None:
        seconds = 0
        while len(self._waiting) >= MOST_WAITING and not self._loop.is_closed():
            self._room.clear()
            if not self._is_bounded or len(self._waiting) < MOST_WAITING:
                return
            if not self._room.wait(1) and (seconds := seconds + 1) == _PATIENCE_SECONDS:
                logs.warn("the run is held up until events are taken from receive()")


class Receiver:
    """For the program. The correlator holds only the mailbox, so it can tell if this goes."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox

    def __aiter__(self) -> Receiver:
        return self

    async def __anext__(self) -> Any:
        return await self._mailbox.take()
