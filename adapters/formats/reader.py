"""What every format's reader does: cut bytes into records, and parse those into rows.

A reader is given the bytes as they come, and knows nothing of files, pipes or messages.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec

from ...runtime.events import Event, Failure
from ..settings import SourceSettings, format_of, is_table
from .problems import Unreadable, row_failure
from .rows import Parsed, Row, Rows

LINE_LIMIT = 16 << 20
TOO_LONG = f"the line is longer than the limit of {LINE_LIMIT >> 20} MiB"
PIECE = 1 << 16
"""Bytes to work on at a time: few enough for the rows made from them to stay in the cache."""
HEAD_BYTES = 4 * PIECE
"""So much of a source shows its layout."""


class Progress(msgspec.Struct, array_like=True):
    """All that decoding needs to go on after a restart."""

    head: bytes = b""
    """What the first rows showed. Empty until they have been seen."""
    rest: bytes = b""
    """What has come of the next row."""
    line: int = 1
    is_skipping: bool = False
    has_times: bool = True
    opening: bytes = b""
    """Of XML: the declaration, and the start tags of the elements that are open around `rest`."""
    state: bytes = msgspec.msgpack.encode(None)
    """That of a `Format`, or how many arrays of JSON are open."""


class Source(NamedTuple):
    settings: SourceSettings
    name: str
    is_live: bool = False
    """Whether rows are given out before the later ones have been seen."""
    types: Collection[str] = ()
    """This and the next two are the names that the app uses, by which a layout is known."""
    times: Sequence[str] = ()
    fields: Sequence[str] = ()
    has_records: bool = False
    """Whether a row with no class becomes a `Record`."""


class Wanted(NamedTuple):
    """What the schema will read of the rows. A format may spare itself the rest."""

    names: frozenset[str] | None = None
    digits: bool = False
    """Whether fractions must keep all theirs."""


class Reader:
    has_types = False
    """Whether values are taken as they are, and not read from text."""
    has_cells = False
    """Whether all values are text, which holds JSON for a field that is nested."""
    is_text = True
    has_lines = True
    """If so, NULs before a line are a hole in the file."""
    has_heading = False
    """Whether its layout stays open until a row has come."""
    starts_at_any_line = False
    """Whether a line reads the same whether or not those before it were read."""
    looks_back = 0
    """Or at least, once so many bytes before it were."""
    counts_on = False
    """Whether the lines of its messages are counted as one stream."""
    is_stuck = False
    """Whether whole lines wait for the end of a row that may never come."""
    is_converted = False
    """Whether the text was in another encoding, so that what it says of its own is void."""
    limit, too_long = LINE_LIMIT, TOO_LONG
    decimal: str | None = "."
    """None if the numbers must show it."""
    delimiter = ","
    header_line = 0
    own_times: Sequence[str] = ()
    """Usual names for the time: these are tried first, and `last_times` after all others."""
    last_times: Sequence[str] = ()
    usual_types: Sequence[str] = ("type",)

    layout: Any = None
    """What `find_layout` found, as anything that MessagePack can hold."""

    def __init__(self, source: Source, progress: Progress) -> None:
        self.source, self.progress = source, progress

    def find_layout(self, head: bytes, ends: bool) -> bool:
        """For a new stream or message. False if more must come first. May raise Unreadable."""
        return True

    def use_layout(self, layout: Any) -> None:
        self.layout = layout

    def cut(self, data: bytes, ends: bool, pauses: bool) -> list[Rows | Failure]:
        """The whole records, after which `progress` has the rest and its line.

        `ends` says that nothing follows, and `pauses` that nothing is to be waited for.
        """
        raise NotImplementedError

    def parse(self, raw: Any, wanted: Wanted) -> Parsed:
        """Raises if any of the records is bad."""
        raise NotImplementedError

    def text(self, record: Any) -> str | bytes:
        """As the error table shows it."""
        raise NotImplementedError

    def named(self, kind: type[Event], rows: Parsed) -> Parsed:
        """For a format whose values go by position: the rows with the names of that class."""
        return rows

    def record_fields(self, rows: list[Row]) -> list[Row]:
        """The rows as a `Record` holds them."""
        return rows

    def refusal(self, line: int, cause: str, text: bytes) -> Failure:
        """For a fault that stops a file. Live input goes on."""
        if not self.source.is_live:
            raise Unreadable(f"{self.source.name}:{line}", cause)
        return row_failure(self.source.name, line, cause, text.decode(errors="replace"))


def line_ends(data: bytes) -> int:
    """Three times as quick as `count`, which looks at each byte."""
    return len(data) - len(data.replace(b"\n", b""))


def reader_class(settings: SourceSettings) -> type[Reader]:
    from importlib import import_module

    form = format_of(settings)
    name = "table" if is_table(settings) else "records" if form.has_records else form.name
    module, cls = _READERS[name].split(":")
    found: type[Reader] = getattr(import_module(module, __package__), cls)
    return found


_READERS = {
    "jsonl": ".json_reader:JsonReader",
    "table": ".json_reader:TableReader",
    "csv": ".csv_reader:CsvReader",
    "tsv": ".csv_reader:CsvReader",
    "xml": ".xml_reader:XmlReader",
    "xes": ".xes_reader:XesReader",
    "records": ".format_reader:FormatReader",
}
