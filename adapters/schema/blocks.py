"""Runs of input events as bytes, and the decoder that a context turns them into events with."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import compress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Union

import msgspec

from ...runtime.events import Event, EventTypes, Failure, Record, wire_name
from ...runtime.fields import field_classes
from ...runtime.paths import is_path
from ...runtime.storing.codec import SCALARS
from ..formats.problems import cause_of
from ..formats.rows import Rows
from .dated import dated_times, decode_dated
from .pages import FAILED, Page, read_failure

if TYPE_CHECKING:
    from ..decoder import Decoder

_LEARNED_NAMES_LIMIT = 256
_TIME: Any = [("time", float, 0.0)]


class Block(msgspec.Struct, array_like=True):
    """Rows of one channel, in the order in which they are processed."""

    channel: str
    data: bytes
    rows: int
    first_position: int
    positions: list[int] | None = None
    """Each row's position, if rows of other channels lie between them."""
    file: str = ""
    first_line: int | None = None
    """Set if `data` is JSON Lines, a row to a line. Otherwise it is a MessagePack array."""
    clocks: list[float] | float | None = None
    """Unless it is their own time, the clock reading at which each row is delivered, or all are."""
    times: list[float] | None = None
    """Those of JSON Lines that has them as text, if they were read before it was sent."""
    is_stamped: bool = False
    """Whether its rows are on the wall clock, where none is late."""


class Decoded(NamedTuple):
    events: list[Event]
    positions: Sequence[int]
    failures: list[Failure]
    ignored: Mapping[str, int]
    clocks: list[float] | float | None = None


class Heading(msgspec.Struct, gc=False):
    """What each line of a file that is sent as it stands must have."""

    type: Annotated[str, msgspec.Meta(min_length=1)]
    time: float


class _Envelope(msgspec.Struct, tag="\0"):
    """A row that is not a plain tagged event. With no content, it is only counted."""

    name: str
    packed: bytes = b""
    json: bytes = b""


_pack = msgspec.msgpack.Encoder().encode


@cache
def is_plain(kind: type[Event]) -> bool:
    """Whether `kind` is written with the keys "type" and "time", and can join a tagged union."""
    try:
        msgspec.json.Decoder(kind | _Envelope)
    except TypeError, NameError:
        return False
    return kind.__struct_encode_fields__[kind.__struct_fields__.index("time")] == "time"


@cache
def is_flat(kind: type[Event]) -> bool:
    """Whether its annotations are enough to bring it back as it was."""
    return (
        all(SCALARS.issuperset(classes) for classes in field_classes(kind).values())
        and is_plain(kind)
        and not hasattr(kind, "__post_init__")
    )


@cache
def has_moments(kind: type[Event]) -> bool:
    """Whether it may hold a datetime, whose offset MessagePack's own type would lose."""
    with suppress(TypeError, NameError):
        return "DateTimeType" in repr(msgspec.inspect.type_info(kind))
    return False


@cache
def _is_verbatim(kind: type[Event]) -> bool:
    """Whether msgspec alone reads it from JSON as the schema would, as it has no paths."""
    names = kind.__struct_encode_fields__ if issubclass(kind, Event) else ()
    return is_plain(kind) and not any("." in name or is_path(name) for name in names)


def all_plain(kinds: list[type[Event]]) -> bool:
    """Whether a context can decode them from JSON Lines as they stand."""
    return all(map(_is_verbatim, kinds)) and Record not in kinds


def pack_events(kind: type[Event], events: list[Any]) -> list[bytes]:
    """One item of a MessagePack block for each event."""
    name = wire_name(kind)
    if has_moments(kind):
        events = msgspec.to_builtins(events, builtin_types=(bytes, bytearray))
    try:
        records = list(map(_pack, events))
    except OverflowError:  # MessagePack has no integers beyond 64 bits.
        if len(events) > 1:
            return [pack_events(kind, [event])[0] for event in events]
        return [_pack(_Envelope(name, json=msgspec.json.encode(events[0])))]
    return records if is_plain(kind) else [_pack(_Envelope(name, record)) for record in records]


def pack_ignored(name: str) -> bytes:
    """The item of a MessagePack block for a row that is counted and dropped."""
    return _pack(_Envelope(name))


def join_records(records: Sequence[bytes]) -> bytes:
    return b"".join([b"\xdd", len(records).to_bytes(4), *records])  # 0xdd opens an array.


class BlockDecoder:
    """Decodes a block in one call. Lines of JSON that this fails on are left to the schema."""

    def __init__(self, types: EventTypes) -> None:
        self._types = types
        self._start_afresh()

    def decode(self, block: Block) -> Decoded:
        if self._listened != len(self._types.listened):
            self._start_afresh()
        first = block.first_position
        positions = block.positions or range(first, first + block.rows)
        is_json = block.first_line is not None
        try:
            rows = self._decode_lines(block) if is_json else self._unpack(block.data)
        except Exception:  # An event's __post_init__ may raise anything.
            rows = []
        if len(rows) != block.rows:
            singly = self._lines_singly if is_json else self._records_singly
            decoded = self._sift(*singly(block), positions)
        elif is_json and not self._learned:
            decoded = Decoded(rows, positions, [], {})
        else:
            decoded = self._sift(rows, [], positions)
        if not isinstance(block.clocks, list) or len(decoded.events) == block.rows:
            return decoded._replace(clocks=block.clocks)
        clocks = dict(zip(positions, block.clocks, strict=True))
        return decoded._replace(clocks=[clocks[position] for position in decoded.positions])

    def time_of(self, line: bytes) -> float | None:
        """The time of a line of JSON, or None if it is blank or goes to the error table."""
        with suppress(Exception):
            msgspec.json.decode(line, type=Heading)
            return self._json.decode(line).time  # type: ignore[no-any-return]
        times = self._read_lines([line], [1], "").times if line.strip() else [FAILED]
        return None if times == [FAILED] else times[0]

    def _decode_lines(self, block: Block) -> list[Any]:
        if self._may_set_time and (times := block.times or dated_times(block.data, block.rows)):
            return decode_dated(self._json.decode_lines, block.data, times)
        return self._json.decode_lines(block.data)

    def _start_afresh(self) -> None:
        self._listened = len(self._types.listened)
        self._learned: dict[str, type] = {}
        vars(self).pop("_decoder", None)
        self._build_decoders()

    def _build_decoders(self) -> None:
        kinds: Any = [*filter(is_plain, self._types.listened.values()), *self._learned.values()]
        verbatim = tuple(filter(_is_verbatim, kinds)) or (_Envelope,)
        self._may_set_time = not any(hasattr(kind, "__post_init__") for kind in verbatim)
        self._json: msgspec.json.Decoder[Any] = msgspec.json.Decoder(Union[verbatim])  # noqa: UP007
        item: Any = Union[(*kinds, _Envelope)]
        self._unpack: Callable[[bytes], list[Any]] = msgspec.msgpack.Decoder(list[item]).decode
        self._unpack_one: Callable[[bytes], Any] = msgspec.msgpack.Decoder(item).decode

    @cached_property
    def _decoder(self) -> Decoder:
        from ..decoder import plain_decoder

        return plain_decoder(self._types)

    def _learn(self, name: str) -> type[Event] | None:
        """Find the class named `name`, and let the next rows with that name decode at once."""
        kind = self._types.find(name)
        if kind is not self._types.resolve(name):
            return None  # a stand-in for it would take the engine's own notices too
        is_new = name not in self._learned and name not in self._types.listened and name != "\0"
        if is_new and len(self._learned) < _LEARNED_NAMES_LIMIT and (not kind or is_plain(kind)):
            self._learned[name] = kind or msgspec.defstruct("Unknown", _TIME, tag=name, gc=False)
            self._build_decoders()
        return kind

    def _lines_singly(self, block: Block) -> tuple[list[Any], list[Failure]]:
        lines, first = block.data.split(b"\n")[: block.rows], block.first_line or 0
        rows = _each(self._json.decode, lines)
        odd = [at for at, row in enumerate(rows) if row is None and lines[at].strip()]
        page = self._read_lines([lines[at] for at in odd], [first + at for at in odd], block.file)
        failures = []
        for time, line, record in zip(page.times, page.origins, page.records, strict=True):
            if time == FAILED:
                failures.append(read_failure(record))
            else:
                rows[line - first] = row = self._read_record(record)
                if type(row) is _Envelope:
                    self._learn(row.name)
        return rows, failures

    def _read_lines(self, lines: list[bytes], numbers: list[int], file: str) -> Page:
        if not lines:
            return Page()
        reader = self._decoder.reader
        reader.source = reader.source._replace(name=file)
        return self._decoder.schema.encode(Rows(lines, numbers))

    def _records_singly(self, block: Block) -> tuple[list[Any], list[Failure]]:
        records = list(map(bytes, msgspec.msgpack.decode(block.data, type=list[msgspec.Raw])))
        rows, failures = _each(self._unpack_one, records), []
        for at in [at for at, row in enumerate(rows) if row is None]:
            try:
                rows[at] = self._read_record(records[at])
            except Exception as error:
                failures.append(Failure(cause_of(error), file=block.file or None))
        return rows, failures

    def _read_record(self, record: bytes) -> Any:
        with suppress(Exception):
            return self._unpack_one(record)
        name = msgspec.msgpack.decode(record, type=Heading).type
        if (notice := self._types.resolve(name)) is not self._types.find(name):
            return msgspec.msgpack.decode(record, type=notice)  # no row is packed as one
        if kind := self._learn(name):
            try:
                return msgspec.msgpack.decode(record, type=kind)
            except Exception:
                if self._types.is_heard(kind):
                    raise
        return _Envelope(name)

    def _sift(self, rows: list[Any], failures: list[Failure], positions: Sequence[int]) -> Decoded:
        """Count the rows that nothing listens for, and drop those that are not events."""
        ignored: Counter[str] = Counter()
        kinds = set(map(type, rows))
        if _Envelope in kinds:
            rows = [self._open(row, ignored) if type(row) is _Envelope else row for row in rows]
            kinds = set(map(type, rows))
        unheard = {kind for kind in kinds - {type(None)} if not self._types.is_heard(kind)}
        if unheard:
            for kind, count in Counter(map(type, rows)).items():
                if kind in unheard:
                    ignored[wire_name(kind)] += count
        delivered = {kind for kind in kinds if issubclass(kind, Event)}
        if delivered != kinds:
            kept = list(map(delivered.__contains__, map(type, rows)))
            rows, positions = list(compress(rows, kept)), list(compress(positions, kept))
        return Decoded(rows, positions, failures, dict(ignored))

    def _open(self, envelope: _Envelope, ignored: Counter[str]) -> Event | None:
        if (envelope.packed or envelope.json) and (kind := self._types.find(envelope.name)):
            if envelope.json:
                return msgspec.json.decode(envelope.json, type=kind)
            return msgspec.msgpack.decode(envelope.packed, type=kind)
        ignored[envelope.name] += 1
        return None


def _each(decode: Callable[[bytes], Any], items: list[bytes]) -> list[Any]:
    """None for an item that cannot be decoded."""
    rows, remaining = list[Any](), iter(items)
    while len(rows) < len(items):
        with suppress(Exception):  # What was decoded before the bad one stays in the list.
            rows.extend(map(decode, remaining))
            break
        rows.append(None)
    return rows
