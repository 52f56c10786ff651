"""A format that cuts bytes into records, each of which is one row. It knows of no file or URL."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterable
from io import BytesIO
from typing import Any, ClassVar

import msgspec

from ...runtime.errors import ConfigError
from ...runtime.events import Event
from ..files.output import rows_of
from ..settings import FORMAT_ENTRY_POINTS, RECORD_FORMATS, SinkSettings, SourceSettings, format_of

Row = dict[str, Any]


class Format:
    """Subclass it with `decode` to read, `encode` to write, or both."""

    class Options(msgspec.Struct, forbid_unknown_fields=True):
        """What the `format_options` of a source or sink may hold."""

    is_text: ClassVar[bool] = True
    """Whether a source's `encoding` applies, and a byte order mark is dropped."""
    has_types: ClassVar[bool] = False
    """Whether values are taken as they are, like those of JSON, and not read from text."""

    state: Any = None
    """What `decode` keeps from one record for the next, as anything that MessagePack can hold."""

    def __init__(self, settings: Any, options: Any) -> None:
        """May raise ValueError for a setting that cannot be used."""
        self.settings, self.options = settings, options

    def cut(self, data: bytes, ends: bool) -> list[bytes]:
        """The whole records that `data` starts with, leaving out no byte between them.

        By default they are lines. `ends` says that nothing follows.
        """
        return BytesIO(data if ends else data[: data.rfind(b"\n") + 1]).readlines()

    def decode(self, record: bytes) -> Row | list[Row] | None:
        """Its row or rows, or None. An exception sends it to the error table."""
        raise NotImplementedError

    def encode(self, row: Row) -> bytes:
        """One record, with its line end if it has one. The row has a "type" and a "time"."""
        raise NotImplementedError

    # The rest is for formats that go beyond rows with names.

    _lines_stand_alone = False
    """Whether its records are lines, and the last 64 KiB before one give all the state it needs."""

    def _look_ahead(self, records: list[bytes]) -> None:
        """Called with the first records of a file, before any is decoded."""

    def _shaped(self, kind: type[Event], rows: list[Row]) -> list[Row]:
        return rows

    def _record_fields(self, row: Row) -> Row:
        return row

    def _encode_events(self, events: list[Event]) -> Iterable[bytes]:
        return map(self.encode, msgspec.to_builtins(rows_of(events), builtin_types=[bytes]))

    def _with_id(self, record: bytes, identity: int | str) -> bytes:
        return record


def make_format(settings: SourceSettings | SinkSettings) -> Format:
    from pkgutil import resolve_name

    name, method = (
        format_of(settings).name,
        "encode" if type(settings) is SinkSettings else "decode",
    )
    try:
        if name in RECORD_FORMATS or ":" in name:
            cls = resolve_name(RECORD_FORMATS.get(name, name))
        else:
            from importlib.metadata import entry_points

            cls = entry_points(group=FORMAT_ENTRY_POINTS)[name].load()
        if not (isinstance(cls, type) and issubclass(cls, Format)):
            raise ValueError("it is not a subclass of correlator.Format")
        if (
            getattr(cls, method) is getattr(Format, method)
            and cls._encode_events is Format._encode_events
        ):
            raise ValueError(f"it cannot be {'written' if method == 'encode' else 'read'}")
        return cls(settings, msgspec.convert(settings.format_options, cls.Options, strict=False))
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"the format {name}: {error}") from None


# Between a context and a sink each event is one line, whatever its format: here, in Base64.


def make_line_encoder(settings: SinkSettings) -> Callable[[list[Event]], bytes]:
    encode = make_format(settings)._encode_events
    return lambda events: b"".join(map(b2a_base64, encode(events)))


def from_lines(lines: bytes) -> bytes:
    return b"".join(map(a2b_base64, lines.splitlines()))


def add_ids(settings: SinkSettings, lines: list[bytes], ids: Iterable[int | str]) -> list[bytes]:
    return list(map(b2a_base64, map(make_format(settings)._with_id, map(a2b_base64, lines), ids)))
