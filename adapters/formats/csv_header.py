"""Finding the header of a CSV file, and the delimiter that goes with it."""

import csv
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from ..settings import format_of
from .names import fold
from .problems import Unreadable
from .reader import HEAD_BYTES, Source

if TYPE_CHECKING:
    from _csv import Reader

_LINES_SEARCHED = 50
_BLANK_LINES_LIMIT = 100_000
_DELIMITERS = ",;\t|"
_LOG_HEADINGS = ("#fields", "#separator", "#version:", "#software:")
_VALUE = re.compile(r"\s*[-+]?\d[-+\d.,:/ TZ]*").fullmatch


class Header(NamedTuple):
    columns: tuple[str, ...]
    line: int
    delimiter: str
    is_spaced: bool
    """Whether a space follows each delimiter."""
    body_line: int

    def rows(self, lines: Iterable[str]) -> Reader:
        return csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=self.is_spaced, strict=True
        )


def find_header(source: Source, head: bytes, ends: bool) -> Header | None:
    """The first of the rows at the top that has the most names that the app uses.

    None if all is blank, or if a file has more to show.
    """
    raw = head.splitlines(keepends=True)[: None if ends or head.endswith(b"\n") else -1]
    top = next((at for at, line in enumerate(raw) if line.strip(b" \r\n,;\t")), None)
    if top is None and len(raw) > _BLANK_LINES_LIMIT:
        raise Unreadable(source.name, f"no header in the first {len(raw):,} lines")
    is_short = top is not None and len(raw) <= top + _LINES_SEARCHED and len(head) < 64 * HEAD_BYTES
    if top is None or (is_short and not (ends or source.is_live)):
        return None
    lines = [line.decode(errors="replace") for line in raw[top : top + 2 * _LINES_SEARCHED]]
    delimiters, first = format_of(source.settings).delimiter + _DELIMITERS, 0
    if stated := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', lines[0], re.IGNORECASE):
        delimiters, first = stated[1], 1
    wanted = set(map(fold, (*source.times, *source.fields)))
    best, best_rank = None, (0, 0, 0)
    for at in range(first, min(first + _LINES_SEARCHED, len(lines))):
        for delimiter in dict.fromkeys(source.settings.delimiter or delimiters):
            is_spaced = lines[at].count(delimiter) == lines[at].count(delimiter + " ") > 0
            header = Header((), top + at + 1, delimiter, is_spaced, 0)
            reader = header.rows(lines[at : at + _LINES_SEARCHED])
            try:
                columns = tuple(next(reader))
            except csv.Error:
                continue
            if not columns:
                break
            rank = len(wanted.intersection(map(fold, columns))), -at, len(columns)
            if best is None or rank > best_rank:
                best = header._replace(columns=columns, body_line=header.line + reader.line_num)
                best_rank = rank
    if best is None and any(map(str.strip, lines[first:])):
        raise Unreadable(f"{source.name}:{top + first + 1}", "the header has a quote out of place")
    if best and best.columns[0].lower().startswith(_LOG_HEADINGS):
        raise Unreadable(source.name, 'its header is a #fields line; set format = "w3c"')
    if best and not best_rank[0] and any(map(_VALUE, best.columns)):
        raise Unreadable(
            f"{source.name}:{best.line}",
            "the file seems to have no header: this row holds numbers or dates, and no name that"
            " the app uses; add a row that names the columns. If this is one, name a column of it"
            " in the source's time or rename",
        )
    return best
