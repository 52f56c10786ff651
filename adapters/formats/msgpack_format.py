"""MessagePack: one map for each event, with nothing between them."""

from contextlib import suppress

import msgpack
import msgspec

from ...runtime.events import Event, as_written
from .format import Format, Row

_decode = msgspec.msgpack.Decoder(Row).decode
_encode = msgspec.msgpack.Encoder().encode


class MessagePack(Format):
    is_text = False
    has_types = True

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

    def decode(self, record: bytes) -> Row:
        return _decode(record)

    def _encode_event(self, event: Event) -> bytes:
        return _encode(as_written(event))

    def _with_id(self, record: bytes, identity: int | str) -> bytes:
        return _encode({**_decode(record), "_id": identity})
