"""Subscribes to MQTT topics with QoS 1, and acknowledges a message once it is in the input log."""

import os
import socket
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import msgspec

from ...persistence.outages import Unavailable
from ...runtime.errors import ConfigError
from ..endpoints import Refused, duration_of
from ..live.broker_messages import Bundler
from ..live.transport import Received, Transport
from ..settings import SourceSettings, source_name
from .backlog import Backlog
from .link import Link, MqttOptions
from .topics import Topics

_MOST_MESSAGES = 500


class MqttSource(Transport):
    """Its position is the client id of its session, and the filters that the session may have."""

    class Options(MqttOptions, Transport.Options, kw_only=True):
        topic: str | Annotated[list[str], msgspec.Meta(min_length=1)]
        payload_field: str | None = None
        session_expiry: float | str = "7d"

    def __init__(self, source: SourceSettings, options: Options) -> None:
        super().__init__(source, options)
        self._link = Link(source, options)
        self._topics = Topics([options.topic] if isinstance(options.topic, str) else options.topic)
        self._bundler = Bundler(source, options.payload_field)
        self._expiry = min(round(duration_of("session_expiry", options.session_expiry)), 2**32 - 1)
        self._has_worked = False

    def open(self, positions: Mapping[str, Any]) -> None:
        self._ready: deque[Received] = deque()
        self._messages: list[Any] = []
        self._logged: deque[Callable[[], None]] = deque()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._old_filters: list[str]
        saved_id, self._old_filters = positions.get("", (None, []))
        client_id = self.options.client_id or saved_id or f"correlator{os.urandom(6).hex()}"
        self._position = client_id, sorted({*self._old_filters, *self._topics.filters})
        self._is_subscribed = False
        try:
            self._link.connect(client_id, self._expiry, on_message=self._on_message)
        except Refused as refusal:
            if self._has_worked:
                raise
            raise ConfigError(f"cannot read {source_name(self.source)}: {refusal}") from None
        self._backlog = Backlog(self._link)
        if client_id == saved_id and not self._link.has_session:
            self.log.warning("the broker no longer has the session, and any messages that it held")
        # The session's name is logged before it subscribes, so that no crash can orphan messages.
        self._ready.append(Received(b"", self._position, acknowledge=self._later(self._subscribe)))

    def read(self, timeout: float) -> Received | None:
        link, messages, deadline = self._link, self._messages, time.monotonic() + timeout
        while not (self._ready or self.closing.is_set()):
            self._act_on_logged()
            if has_input := link.wait(0 if messages else timeout, self._woken):
                self._take_input()
            if messages:
                self._bundle()
            elif not (self._is_subscribed and self._backlog.is_empty()):
                timeout = max(timeout, 0.005)
            elif not (timeout := max(0, deadline - time.monotonic())) and not has_input:
                return None
        return self._ready.popleft() if self._ready else None

    def close(self) -> None:
        if is_connected := self._link.client is not None and self._is_subscribed:
            with suppress(Unavailable):
                self._act_on_logged()
        is_forgotten = not (self.is_logged or self.options.client_id)
        self._link.close()
        if is_forgotten and is_connected and self.closing.is_set():
            with suppress(Unavailable):  # a clean start ends the session, which no run can find
                self._link.connect(self._position[0], 0)
            self._link.close()
        self._woken.close()
        self._waker.close()

    def _take_input(self) -> None:
        messages, count, was_asking = self._messages, -1, self._backlog.is_asking
        while count < len(messages) < _MOST_MESSAGES:
            count = len(messages)
            self._link.read()
        if not (messages or was_asking):  # it may be a part of a long message
            self._backlog.doubt()

    def _on_message(self, _client: Any, _data: Any, message: Any) -> None:
        self._messages.append(message)
        if message.qos:
            self._backlog.received()

    def _bundle(self) -> None:
        messages = self._messages
        fields = [self._topics.fields_of(each.topic) for each in messages]
        # Left out: those of a filter since dropped, and retained ones that the session has had.
        payloads = [
            b"" if found is None or (each.retain and self._is_old(each)) else each.payload
            for each, found in zip(messages, fields, strict=True)
        ]
        given = [each or {} for each in fields] if self._topics.has_fields else None
        start = 0
        for received, end in self._bundler.bundle(payloads, given):
            ids = [each.mid for each in messages[start:end] if each.qos]
            start, acknowledge = end, None
            if ids:
                acknowledge = self._later(partial(self._acknowledge, ids))
            self._ready.append(received._replace(position=self._position, acknowledge=acknowledge))
        messages.clear()

    def _is_old(self, message: Any) -> bool:
        return not self._link.is_v5 and self._link.has_session and not message.dup

    def _later(self, action: Callable[[], None]) -> Callable[[], None]:
        """For another thread to have `action` done on this one, if this connection still lasts."""
        logged, waker = self._logged, self._waker

        def call() -> None:
            logged.append(action)
            with suppress(OSError):
                waker.send(b".")

        return call

    def _act_on_logged(self) -> None:
        with suppress(BlockingIOError):
            self._woken.recv(4096, socket.MSG_DONTWAIT)
        while self._logged:
            self._logged.popleft()()

    def _acknowledge(self, ids: list[int]) -> None:
        self._link.acknowledge(ids)
        self._backlog.acknowledged(len(ids))

    def _subscribe(self) -> None:
        from paho.mqtt.subscribeoptions import SubscribeOptions as Wish

        link, filters, answers = self._link, self._topics.filters, list[Any]()
        wish = Wish(qos=1, retainHandling=Wish.RETAIN_SEND_IF_NEW_SUB) if link.is_v5 else 1
        link.client.on_subscribe = lambda _client, _data, _id, codes, _: answers.extend(codes)
        if dropped := sorted({*self._old_filters} - {*filters}):
            link.client.unsubscribe(dropped)
        link.client.subscribe([(each, wish) for each in filters])
        link.until(lambda: answers)
        for topic, answer in zip(filters, answers, strict=True):
            if answer.is_failure:
                problem = f"the broker refused the subscription to {topic}: {answer}"
                if self._has_worked:
                    raise Unavailable(problem)
                raise ConfigError(f"cannot read {source_name(self.source)}: {problem}")
        if not self._has_worked:
            self.log.info(f"subscribed to {', '.join(filters)}")
        self._position = self._position[0], filters
        self._has_worked = self._is_subscribed = True
