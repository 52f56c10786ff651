"""The sink through which a program gets events from the correlator inside it.

A record is the class's name, a mark and the event in Base64. It has the form that state is saved
in, which keeps the class of every value, unless the annotations are enough to bring it back.
"""

from binascii import a2b_base64, b2a_base64
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from ..runtime.events import Event, descendants
from ..runtime.storing.codec import Codec, Reader, Writer
from ..runtime.storing.names import Names, stored_name
from .schema.blocks import is_flat
from .sinks import Delivery, Sink

_TYPED, _EXACT = b" ", b" ="
_pack = msgspec.msgpack.Encoder().encode


class _EventNames(Names):
    def __init__(self) -> None:
        super().__init__()
        self.allow_local = True

    def find(self, name: str) -> Any:
        """A local class of another process or an earlier run is taken to be its newest namesake."""
        with suppress(LookupError):
            return super().find(name)
        alike = [each for each in descendants(Event) if stored_name(each) == name.rstrip("'")]
        return alike[-1] if alike else super().find(name)


class Outlet:
    """The program's end."""

    def __init__(self, deliver: Callable[[list[bytes]], None]) -> None:
        self.deliver, self.names = deliver, _EventNames()
        self._unpacker = cache(self._unpacker_of)

    def event(self, record: bytes) -> Any:
        name, _, packed = record.rpartition(b" ")
        if packed.startswith(b"="):
            return self._exact(name, a2b_base64(packed[1:]))
        return self._unpacker(name)(a2b_base64(packed))

    def _exact(self, name: bytes, packed: bytes) -> Any:
        try:
            return Reader(self.names).value(Codec.unpack(packed))
        except LookupError:  # a value whose class only another process has comes as a dict
            self.names.find(name.decode())
            return Reader(self.names, lenient=True).value(Codec.unpack(packed))

    def _unpacker_of(self, name: bytes) -> Callable[[bytes], Any]:
        kind = self.names.find(name.decode())
        decode = msgspec.msgpack.Decoder(kind).decode
        fields = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))

        def unpack(packed: bytes) -> Any:
            try:
                return decode(packed)
            except msgspec.ValidationError:  # a monitor may give a field a value of another type
                row = msgspec.msgpack.decode(packed)
                return kind(**{fields[key]: row[key] for key in row.keys() & fields.keys()})

        return unpack


outlets: dict[str, Outlet] = {}
"""By URL. It is filled only in the process of the program."""


class EmbeddedSink(Sink):
    def encoder(self) -> Callable[[list[Event]], bytes]:
        outlet, codec = outlets.get(self.settings.url or ""), Codec()
        names = outlet.names if outlet else _EventNames()

        def record(event: Event) -> bytes:
            name = names.name(type(event)).encode()
            if not is_flat(type(event)):
                with suppress(TypeError):
                    return name + _EXACT + b2a_base64(codec.pack(Writer(names).tree(event)))
            return name + _TYPED + b2a_base64(_pack(event))

        return lambda events: b"".join(map(record, events))

    def connect(self) -> None:
        self._outlet = outlets[self.settings.url or ""]

    def send(self, delivery: Delivery) -> dict[int, str]:
        self._outlet.deliver(delivery.records)
        return {}

    def close(self) -> None:
        pass
