"""Events on their way between contexts."""

from collections.abc import Callable
from typing import Any, Union

import msgspec

from ...adapters.schema.blocks import is_flat, join_records
from ...runtime.events import Event, EventTypes, wire_name
from ...runtime.outbox import Sent
from ...runtime.storing.codec import Codec, Reader, Writer
from ..messages import Parcel

Marks = tuple[list[float], list[int], list[int]]

_pack = msgspec.msgpack.Encoder().encode
_unpack_marks = msgspec.msgpack.Decoder(Marks).decode


class _Exact(msgspec.Struct, tag="\0"):
    """An event in the form that state is saved in, which keeps the class of every value."""

    packed: bytes


class Packer:
    def __init__(self, codec: Codec, types: EventTypes) -> None:
        self._codec, self._types = codec, types
        self._decoders: dict[tuple[str, ...], Callable[[bytes], list[Any]]] = {}
        self._checked: set[type[Event]] = set()

    def pack(
        self, sent: list[Sent], refuse: Callable[[Event, Exception], None]
    ) -> tuple[list[str], bytes, bytes, int]:
        """The `kinds`, `events`, `marks` and `count` of a parcel."""
        *marks, events = zip(*sent, strict=True)
        kinds = dict.fromkeys(map(type, events))
        try:
            if all(map(is_flat, kinds)):
                return (
                    list(map(self._codec.names.name, kinds)),
                    _pack(events),
                    _pack(marks),
                    len(sent),
                )
        except TypeError, ValueError, OverflowError, RecursionError:
            pass
        records, kept = [], []
        names: dict[str, Any] = {}
        for each in sent:
            try:
                name = self._codec.names.name(type(each[3]))
                records.append(self._record(each[3]))
            except (TypeError, RecursionError) as error:
                refuse(each[3], TypeError(f"it cannot be sent to another process: {error}"))
            else:
                names[name] = None
                kept.append(each[:3])
        marks = list(zip(*kept, strict=True)) or [(), (), ()]
        return list(names), join_records(records), _pack(marks), len(kept)

    def unpack(self, parcel: Parcel) -> tuple[Marks, list[Event]]:
        kinds: list[type[Event]] = list(map(self._codec.names.find, parcel.kinds))
        for kind in set(kinds) - self._checked:
            if wire_name(kind) in self._types.heard:
                self._types.add(kind)  # refuses a second class of that name
            self._checked.add(kind)
        flat = list(filter(is_flat, kinds))
        item: Any = Union[(*flat, _Exact)]
        if (key := tuple(parcel.kinds)) not in self._decoders:
            EventTypes(flat)
            self._decoders[key] = msgspec.msgpack.Decoder(list[item]).decode
        try:
            events = self._decoders[key](parcel.events)
        except msgspec.ValidationError:
            events = [_unchecked(row, item, flat) for row in msgspec.msgpack.decode(parcel.events)]
        if _Exact in map(type, events):
            events = [self._exact(each) if type(each) is _Exact else each for each in events]
        return _unpack_marks(parcel.marks), events

    def _record(self, event: Event) -> bytes:
        if is_flat(type(event)):
            try:
                return _pack(event)
            except TypeError, ValueError, OverflowError:  # such as an int beyond 64 bits
                pass
        return _pack(_Exact(self._codec.pack(Writer(self._codec.names).tree(event))))

    def _exact(self, wrapped: _Exact) -> Any:
        return Reader(self._codec.names).value(self._codec.unpack(wrapped.packed))


def _unchecked(row: dict[str, Any], item: Any, kinds: list[type[Event]]) -> Any:
    """A monitor may give a field a value of another type, and it arrives as it would by route()."""
    try:
        return msgspec.convert(row, item, builtin_types=(bytes,))
    except msgspec.ValidationError:
        kind = next(kind for kind in kinds if wire_name(kind) == row["type"])
        fields = zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True)
        return kind(**{name: row[key] for name, key in fields if key in row})
