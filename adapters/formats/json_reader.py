"""Rows from JSON Lines, or from JSON that is one array or is indented."""

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from itertools import compress
from typing import Any, TypedDict

import msgspec

from ...runtime.dotted import splits
from ...runtime.events import Failure
from .problems import cause_of
from .reader import HEAD_BYTES, LINE_LIMIT, PIECE, Reader, Wanted, line_ends
from .rows import Row, Rows

_DOCUMENT = re.compile(
    rb"""\s* (?: \[ \s* (?: \{ | \]\s*\Z )    # an array of objects
               | \{ [ \t\r]* \n \s* "         # an indented object
               | \{ [^\r\n]* \} \r \{ )       # lines that end in CR alone""",
    re.VERBOSE,
)
_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")
_NEXT_OBJECT = re.compile(r"(?=\n\{)|\Z")
_MALFORMED = (
    "the JSON value that starts here is malformed ({}); only in JSON Lines, with one object to a"
    " line, can the rows after a bad one be found"
)
_scan = json.JSONDecoder(parse_int=str).raw_decode


class JsonReader(Reader):
    has_types = counts_on = True
    takes_lines: Callable[[bytes, int, int], bool] | None = None
    """Is offered whole lines, with the number of the first and their count, before they are cut."""

    def find_layout(self, head: bytes, ends: bool) -> bool:
        self.use_layout("document" if is_document(head) else "lines")
        is_clear = len(head) > PIECE or (b"\n" in head and head.strip() not in (b"{", b"["))
        return ends or self.has_heading or is_clear

    def use_layout(self, layout: Any) -> None:
        self.layout, self.has_heading = layout, layout == "document"
        self.starts_at_any_line = not self.has_heading

    def cut(self, data: bytes, ends: bool, pauses: bool) -> list[Rows | Failure]:
        if self.has_heading:
            return self._cut_document(data, ends)
        progress, stop = self.progress, len(data) if ends else data.rfind(b"\n") + 1
        whole, progress.rest, first = data[:stop], data[stop:], progress.line
        if not whole:
            return []
        if self.takes_lines:
            count = line_ends(whole) + (not whole.endswith(b"\n"))
            if self.takes_lines(whole, first, count):
                progress.line += count
                return []
        raw = whole.removesuffix(b"\n").split(b"\n")
        lines = range(first, first + len(raw))
        progress.line, filled = lines.stop, list(map(bytes.strip, raw))
        if all(filled):
            return [Rows(raw, lines)]
        return [Rows(list(compress(raw, filled)), list(compress(lines, filled)))]

    def parse(self, raw: list[bytes], wanted: Wanted) -> list[Row]:
        try:
            return list(map(_decoder(wanted), raw))
        except msgspec.DecodeError:
            return [_parse_object(each, wanted) for each in raw]

    def text(self, record: bytes) -> bytes:
        return record

    def _cut_document(self, data: bytes, ends: bool) -> list[Rows | Failure]:
        progress, found = self.progress, list[Rows | Failure]()
        is_little_more = len(data) // HEAD_BYTES == len(progress.rest) // HEAD_BYTES > 0
        if is_little_more and not (ends or data.rstrip().endswith((b"}", b"]", b","))):
            progress.rest = data  # or a long value would be scanned again for each piece
            return found
        text, at, line = data.decode(errors="surrogateescape"), 0, progress.line
        open_arrays = msgspec.msgpack.decode(progress.state) or 0
        raw, lines = [], []
        while gap := _BETWEEN_VALUES.match(text, at):
            open_arrays += gap[0].count("[") - gap[0].count("]")
            line += gap[0].count("\n")
            if (at := gap.end()) == len(text):
                break
            try:
                value = text[at : _scan(text, at)[1]]
                raw.append(value.encode(errors="surrogateescape"))
                lines.append(line)
            except (json.JSONDecodeError, RecursionError) as error:
                stop = getattr(error, "pos", at)
                if not ends and text.find("\n", stop) < 0:
                    break  # The rest of the value may be yet to come.
                value = _NEXT_OBJECT.split(text[at:], maxsplit=1)[0]
                cause = _MALFORMED.format(getattr(error, "msg", cause_of(error)))
                found.append(self.refusal(line, cause, value.encode(errors="replace")))
            line += value.count("\n")
            at += len(value)
        progress.rest, progress.line = text[at:].encode(errors="surrogateescape"), line
        progress.state = msgspec.msgpack.encode(0 if ends else open_arrays)
        if ends and open_arrays > 0 and not found:
            cause = "the file ends before its array is closed"
            found.append(Failure(cause, file=self.source.name, line=line))
        if len(progress.rest) > LINE_LIMIT:
            self.too_long = f"the JSON value is longer than the limit of {LINE_LIMIT >> 20} MiB"
        return [Rows(raw, lines), *found]


class TableReader(JsonReader):
    """The rows of a SQL table, whose values are converted as text is.

    SQLite has 1 for true, and a key that is a number in one system is text in another.
    """

    has_types = False


def is_document(head: bytes) -> bool:
    """Whether it starts as JSON that is not laid out with one value to a line."""
    return _DOCUMENT.match(head, 0, PIECE) is not None


def is_object(line: bytes) -> bool:
    try:
        _parse_object(line, Wanted(frozenset()))
    except ValueError, RecursionError:
        return False
    return True


def _parse_object(text: bytes, wanted: Wanted) -> Row:
    """Takes NaN and Infinity too, which JSON lacks but Python and others write."""
    try:
        return _decoder(wanted)(text)
    except msgspec.DecodeError:
        if not (b"NaN" in text or b"Infinity" in text):
            raise
    row = json.loads(text.decode(), parse_float=Decimal if wanted.digits else None)
    return msgspec.convert(row, dict[str, Any])


@lru_cache(maxsize=64)
def _decoder(wanted: Wanted) -> Callable[[bytes], Row]:
    shape = dict[str, Any] if wanted.names is None else _shape(wanted.names)
    return msgspec.json.Decoder(shape, float_hook=Decimal if wanted.digits else None).decode


def _shape(names: Iterable[str]) -> Any:
    """The type of an object of which only those keys and dotted paths are decoded."""
    inner: dict[str, set[str]] = {}
    for name in names:
        for first, rest in splits(name):
            inner.setdefault(first, set()).add(rest)
    others = list[Any] | str | int | float | bool | None
    keys = {name: _shape(rests) | others for name, rests in inner.items()}
    return TypedDict("Row", keys | dict.fromkeys(names, Any), total=False)  # type: ignore[operator]
