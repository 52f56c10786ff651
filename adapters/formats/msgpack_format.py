"""MessagePack: one map for each event, with nothing between them."""

from collections.abc import Iterable
from contextlib import suppress

import msgpack
import msgspec

from ...runtime.events import Event
from ..files.output import rows_of
from .format import Format, Row

_decode = msgspec.msgpack.Decoder(Row).decode
_encode = msgspec.msgpack.Encoder().encode


class MessagePack(Format):
    is_text = False
    has_types = True
    decode = staticmethod(_decode)  # type: ignore[assignment]

    def cut(self, data: bytes, ends: bool) -> list[bytes]:
        unpacker, records, start = msgpack.Unpacker(max_buffer_size=len(data) or 1), [], 0
        unpacker.feed(data)
        with suppress(msgpack.OutOfData):
            try:
                while True:
                    unpacker.skip()
                    records.append(data[start : (start := unpacker.tell())])
            except ValueError:  # no later record can be found, so all the rest is one bad one
                return [*records, data[start:]]
        return records + [data[start:]] * (ends and start < len(data))

    def _encode_events(self, events: list[Event]) -> Iterable[bytes]:
        return map(_encode, rows_of(events))

    def _with_id(self, record: bytes, identity: int | str) -> bytes:
        return _encode({**_decode(record), "_id": identity})
