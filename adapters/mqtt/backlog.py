"""Tells a broker that has no more messages from one that waits for acknowledgements."""

import os
import time

from .link import Link

_SESSION_SECONDS = 0.1
"""For a broker that starts on a kept session's queue in the background."""


class Backlog:
    """A broker need not say how many messages it allows in flight, but that is at least as many as
    it has had. While it has fewer, all that it holds comes before its answer to a request.
    """

    def __init__(self, link: Link) -> None:
        self._link, self._unused_filter = link, f"correlator/{os.urandom(6).hex()}"
        link.client.on_unsubscribe = self._on_answer
        self._received = self._acknowledged = 0
        self._least_window = 1
        self._not_before = time.monotonic() + _SESSION_SECONDS * link.has_session
        self._is_in_doubt = True
        self._request: int | None = None

    @property
    def is_asking(self) -> bool:
        return self._request is not None

    def received(self) -> None:
        """A message that is to be acknowledged."""
        self._received += 1
        if (in_flight := self._received - self._acknowledged) >= self._least_window:
            self._least_window, self._is_in_doubt = in_flight, True

    def acknowledged(self, count: int) -> None:
        self._acknowledged += count

    def doubt(self) -> None:
        self._is_in_doubt = True

    def is_empty(self) -> bool:
        """For when there is nothing to read. It may ask the broker, so read on and call again."""
        may_ask = not self.is_asking and time.monotonic() >= self._not_before
        if may_ask and self._is_in_doubt and self._has_room(self._acknowledged):
            # It has no effect, and unlike a ping it is in paho's public interface.
            self._request = self._link.client.unsubscribe(self._unused_filter)[1]
            self._acknowledged_before = self._acknowledged
        return not self._is_in_doubt

    def _has_room(self, acknowledged: int) -> bool:
        return self._received - acknowledged < self._least_window

    def _on_answer(self, _client: object, _data: object, request: int, *_: object) -> None:
        if request == self._request:
            self._request, self._is_in_doubt = None, not self._has_room(self._acknowledged_before)
