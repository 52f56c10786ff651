"""Posts events to a URL in batches, or turns each into a call to a service."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from ...persistence.outages import Unavailable
from ...runtime.errors import ConfigError, CorrelatorError
from ..formats.problems import RowError
from ..message_sink import MessageSink
from ..placeholders import Row, decode_row, filler
from ..settings import SinkSettings, format_of
from ..sinks import Delivery, Sink
from .batches import Batches
from .client import Answer, BadEvents, Client, HttpOptions
from .templates import CallTemplate

_BATCH_EVENTS = 1000
_BATCH_BYTES = 512 << 10
_SERVICE_RETRIES = 5
_BAD_EVENTS = (400, 409, 413, 422)
_BAD_LOGIN = (401, 407)
_MEDIA_TYPES = {
    "jsonl": "application/json",
    "csv": "text/csv; charset=utf-8",
    "tsv": "text/tab-separated-values; charset=utf-8",
    "xml": "application/xml",
}


class HttpSink(MessageSink):
    class Options(HttpOptions, Sink.Options, kw_only=True):
        batch: Annotated[int, msgspec.Meta(ge=1)] | None = None
        method: Literal["POST", "PUT", "PATCH", "GET", "DELETE"] = "POST"
        headers: dict[str, str] = {}
        body: str | dict[str, Any] | list[Any] | None = None
        content_type: str | None = None
        response: str | None = None
        response_channel: str = ""
        response_fields: dict[str, Any] = {}

    def __init__(self, settings: SinkSettings) -> None:
        super().__init__(settings)
        options = self.options
        self._template = CallTemplate(settings, options)
        self._is_service = bool(
            self._template.has_places or options.body is not None or options.response
        ) or options.method in ("GET", "DELETE")
        retries = _SERVICE_RETRIES if self._is_service else None
        self._client = Client(settings, options, retries, list(options.headers.values()))
        can_batch = self.is_json and not self._is_service
        if (options.batch or 1) > 1 and not can_batch:
            raise ConfigError("batch is for JSON Lines, with no body, response or {field}")
        if (options.response_channel or options.response_fields) and not options.response:
            raise ConfigError('name the event that a response becomes: response = "module:Class"')
        self._batch = options.batch or (_BATCH_EVENTS if can_batch else 1)
        self.keeps_batches = self._batch > 1
        usual = _MEDIA_TYPES.get(format_of(settings).name, "application/octet-stream")
        self._media_type = "application/x-ndjson" if self.keeps_batches else usual
        self._own_fields = filler(options.response_fields)
        self._delivery: Delivery | None = None

    def connect(self) -> None:
        self._client.open()

    def send(self, delivery: Delivery) -> dict[int, str]:
        if delivery is not self._delivery:  # else it goes on where an outage stopped it
            self._delivery = delivery
            self._messages = self.messages(delivery, has_ids=not self._is_service)
            self._batches = Batches(self._cut(), partial(self._call, delivery))
        self._batches.send()
        return {delivery.first + at: cause for at, cause in self._batches.refused.items()}

    def close(self) -> None:
        self._client.close()

    def _cut(self) -> Iterator[range]:
        start = size = 0
        for at, message in enumerate(self._messages):
            size += len(message) + 1
            if at > start and (size > _BATCH_BYTES or at - start == self._batch):
                yield range(start, at)
                start, size = at, len(message) + 1
        if self._messages:
            yield range(start, len(self._messages))

    def _call(self, delivery: Delivery, batch: range) -> None:
        if self.closing.is_set():
            raise Unavailable("the run has ended")
        row = self.row(delivery, batch.start)
        own_fields = self._own_fields(row)
        key = f"{row['_id']}-{delivery.first + batch[-1]}" if batch[1:] else row["_id"]
        events = b"\n".join(self._messages[batch.start : batch.stop]) + b"\n" * self.keeps_batches
        call = self._template.fill(row, key, events, self._media_type)
        answer = self._client.call(call, delivery.run in self.earlier_runs)
        if not 200 <= answer.status < 300:
            cause = self._client.describe(answer)
            if answer.status in _BAD_LOGIN or not (
                self._is_service or answer.status in _BAD_EVENTS
            ):
                # No event is at fault, so all would end in the error table.
                raise CorrelatorError(f"cannot send to {self.name}: {cause}")
            raise BadEvents(cause)
        if self.options.response:
            self.respond(delivery.first + batch.start, _fields_of(answer) | own_fields)


def _fields_of(answer: Answer) -> Row:
    if not answer.is_whole:
        raise RowError("the call was made, but its response is longer than 1 MiB")
    fields: Row = {}
    with suppress(ValueError, RecursionError):
        fields = decode_row(answer.body)
    return fields | {
        "http_status": answer.status,
        "http_body": answer.body.decode(errors="replace"),
    }
