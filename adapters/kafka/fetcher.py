"""Takes the messages of the partitions that it is given."""

from collections.abc import Collection
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from ...runtime.errors import ConfigError
from ..live.broker_messages import Bundler
from ..live.transport import Received
from ..settings import SourceSettings
from .clients import Clients, Key, Offsets, is_about_group, places
from .registry import Registry, RegistryOptions

MOST_MESSAGES = 4000

Range = tuple[str, int, int, int]
"""A topic, a partition, the first offset and the one after the last."""


class FieldOptions(RegistryOptions, kw_only=True):
    key_field: str | None = None
    timestamp_field: str | None = None
    header_fields: dict[str, str] = {}
    payload_field: str | None = None


class Fetched(NamedTuple):
    received: Received | None
    """None says that the one range holds no message: only aborted ones, or markers."""
    ranges: list[Range]


class Unpacker:
    """Makes deliveries of a partition's messages."""

    def __init__(self, source: SourceSettings, options: FieldOptions) -> None:
        self._options, self._bundler = options, Bundler(source, options.payload_field)
        self._has_fields = options.key_field or options.timestamp_field or options.header_fields
        self.registry = None if options.registry is None else Registry(source, options)
        if self.registry and options.payload_field:
            raise ConfigError("with a registry a message is a record, and has no payload_field")

    def unpack(self, messages: list[Any]) -> list[tuple[Received, int]]:
        """Each delivery, with the offset that follows it."""
        payloads = list(map(type(messages[0]).value, messages))
        if not all(payloads):  # a tombstone has no value, and is no event
            payloads = [each or b"" for each in payloads]
        if self.registry:
            payloads = list(map(self.registry.as_json, payloads))
        fields = list(map(self._fields_of, messages)) if self._has_fields else None
        bundles = self._bundler.bundle(payloads, fields)
        return [(received, messages[count - 1].offset() + 1) for received, count in bundles]

    def _fields_of(self, message: Any) -> dict[str, Any]:
        options, given = self._options, {}
        if options.header_fields:
            headers = dict(message.headers() or ())
            given = {field: headers.get(name) for name, field in options.header_fields.items()}
        if options.key_field:
            given[options.key_field] = message.key()
        fields = {
            name: value.decode(errors="backslashreplace")
            for name, value in given.items()
            if value is not None
        }
        if options.timestamp_field and (milliseconds := message.timestamp()[1]) >= 0:
            fields[options.timestamp_field] = milliseconds / 1000
        return fields


class Fetching(Protocol):
    """A Fetcher, or what has others do its work."""

    def assign(self, starts: Offsets) -> None: ...
    def unassign(self, keys: Collection[Key]) -> None: ...
    def fetch(self, timeout: float) -> list[Fetched]: ...


class Fetcher:
    def __init__(self, clients: Clients, consumer: Any, unpacker: Unpacker) -> None:
        self._clients, self._consumer, self._unpacker = clients, consumer, unpacker
        self._next: Offsets = {}
        self._fetched: Offsets = {}
        self._found: list[Fetched] = []

    def assign(self, starts: Offsets) -> None:
        self._consumer.incremental_assign(places(starts))
        self._next |= starts

    def unassign(self, keys: Collection[Key]) -> None:
        """The client drops what it has fetched of them."""
        self._consumer.incremental_unassign(places({key: self._next.pop(key) for key in keys}))
        self._fetched = {}

    def fetch(self, timeout: float) -> list[Fetched]:
        messages = self._consumer.consume(MOST_MESSAGES, 0)
        if self._fetched and not messages:
            # The client passes the marker of a transaction silently, and tells of the end later.
            for place in self._consumer.position(places(self._fetched)):
                self._skip_to((place.topic, place.partition), place.offset)
            self._fetched = {}
        self._take(messages or self._await(0 if self._found else timeout))
        self._clients.check()
        found, self._found = self._found, []
        return found

    def _await(self, timeout: float) -> list[Any]:
        """`consume` would wait to have all that it was asked for."""
        first = self._consumer.poll(timeout) if timeout > 0 else None
        return [] if first is None else [first, *self._consumer.consume(MOST_MESSAGES, 0)]

    def _take(self, messages: list[Any]) -> None:
        if not messages:
            return
        start, errors = 0, list(map(type(messages[0]).error, messages))
        for at in [at for at, error in enumerate(errors) if error] if any(errors) else ():
            self._take_records(messages[start:at])
            self._take_notice(messages[at])
            start = at + 1
        self._take_records(messages[start:])

    def _take_records(self, messages: list[Any]) -> None:
        if not messages:
            return
        kind, has_several = type(messages[0]), len(self._clients.topics) > 1
        for _, by_topic in groupby(messages, kind.topic) if has_several else [("", iter(messages))]:
            for _, same in groupby(by_topic, kind.partition):
                self._take_run(list(same))

    def _take_run(self, messages: list[Any]) -> None:
        """Of one partition."""
        key = messages[0].topic(), messages[0].partition()
        for received, end in self._unpacker.unpack(messages):
            self._found.append(Fetched(received, [(*key, self._next[key], end)]))
            self._next[key] = self._fetched[key] = end

    def _take_notice(self, notice: Any) -> None:
        error = notice.error()
        if error.name() == "_PARTITION_EOF":
            self._skip_to((notice.topic(), notice.partition()), notice.offset())
        elif not is_about_group(error):
            # On opening again, an offset that is out of range is told from other faults.
            raise self._clients.outage_of(error)

    def _skip_to(self, key: Key, offset: int) -> None:
        if offset > self._next.get(key, offset):
            self._found.append(Fetched(None, [(*key, self._next[key], offset)]))
            self._next[key] = offset
