"""Finding the header of a CSV file, and the delimiter that goes with it."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from ..files.content import Content
from ..schema.kinds import fold
from .problems import NOT_UTF8, Unreadable

if TYPE_CHECKING:
    from _csv import Reader

_LINES_SEARCHED = 50
_BLANK_LINES_LIMIT = 100_000
_DELIMITERS = ",;\t|"


class Header(NamedTuple):
    columns: tuple[str, ...]
    line: int
    delimiter: str
    is_spaced: bool
    """Whether a space follows each delimiter."""
    body_start: int
    body_line: int

    def rows(self, lines: Iterable[str]) -> Reader:
        return csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=self.is_spaced, strict=True
        )


def text_lines(content: Content, data: bytes, end: int) -> list[str]:
    """The lines, with their ends, of the chunk that reaches to `end`."""
    try:
        return list(map(bytes.decode, data.splitlines(keepends=True)))
    except UnicodeDecodeError as error:
        line = content.line_number(end - len(data) + data.index(error.object))
        raise Unreadable(f"{content.name}:{line}", NOT_UTF8) from None


def chunks_and_ends(content: Content, start: int, end: int) -> Iterator[tuple[bytes, int]]:
    for data in content.chunks(start, end):
        start += len(data)
        yield data, start


def find_header(content: Content, end: int, expected: Iterable[str]) -> Header | None:
    """The first of the rows at the top that has the most `expected` names; None if all is blank."""
    lines: list[str] = []
    top = None
    for chunk in chunks_and_ends(content, content.text_start, end):
        lines += text_lines(content, *chunk)
        top = next((at for at, line in enumerate(lines) if line.strip(" \r\n,;\t")), None)
        if top is None and len(lines) > _BLANK_LINES_LIMIT:
            raise Unreadable(content.name, f"no header in the first {len(lines):,} lines")
        if top is not None and len(lines) > top + _LINES_SEARCHED:
            break
    if top is None:
        return None
    delimiters = content.format.delimiter + _DELIMITERS
    if stated := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', lines[top], re.IGNORECASE):
        delimiters, top = stated[1], top + 1
    wanted = set(map(fold, expected))
    best, best_rank = None, (0, 0, 0)
    for at in range(top, min(top + _LINES_SEARCHED, len(lines))):
        for delimiter in dict.fromkeys(content.settings.delimiter or delimiters):
            is_spaced = lines[at].count(delimiter) == lines[at].count(delimiter + " ") > 0
            header = Header((), at + 1, delimiter, is_spaced, 0, 0)
            reader = header.rows(lines[at : at + _LINES_SEARCHED])
            try:
                columns = tuple(next(reader))
            except csv.Error:
                continue
            if not columns:
                break
            rank = len(wanted.intersection(map(fold, columns))), -at, len(columns)
            if best is None or rank > best_rank:
                best = header._replace(columns=columns, body_line=at + reader.line_num + 1)
                best_rank = rank
    if best is None:
        if any(map(str.strip, lines[top:])):
            raise Unreadable(f"{content.name}:{top + 1}", "the header has a quote out of place")
        return None
    if best.columns[0].lower().startswith(("#fields", "#separator", "#version:", "#software:")):
        raise Unreadable(content.name, 'its header is a #fields line; set format = "w3c"')
    above = "".join(lines[: best.body_line - 1]).encode()
    return best._replace(body_start=content.text_start + len(above))
