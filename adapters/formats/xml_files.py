"""The elements of a source's content, for the formats that are XML."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...runtime.events import Failure
from ..files.content import PIECE, Content
from ..schema.rows import Rows
from .problems import Unreadable
from .xml_cutting import Cutter, Elements, Role


def cut_elements(
    content: Content, start: int, end: int, role: Callable[[str], Role], limit: int
) -> Iterator[tuple[list[Elements | Failure], int]]:
    """Those from `start` on, some at a time, with the offset that was reached."""
    cutter = Cutter(content.name, role, limit, encoding_of(content), content.is_live)
    at = content.text_start
    head = content.read(at, min(at + PIECE, end))
    if head.strip() and b"<" not in head:
        raise Unreadable(f"{content.name}:1", "this is not XML; check the source's format")
    # What lies before `start` is passed over, for its encoding and the elements that it opens.
    for stop in (start, end):
        while at < stop:
            step = min(at + max(PIECE, len(cutter.waiting)), stop)
            found = list(cutter.feed(content.read(at, step), step == end, step == start))
            if step > start:
                yield found, step
            at = step


def gathered(found: Iterable[Elements | Failure], reached: int = 0) -> Iterator[Rows | Failure]:
    """Elements that were parsed one by one are joined, as rows are encoded many at a time."""
    raw: list[Any] = []
    lines: list[int] = []
    for each in found:
        if isinstance(each, Failure):
            yield Rows(raw, lines, reached)
            yield each
            raw, lines = [], []
        else:
            raw += each.elements
            lines += [element.sourceline + each.line_shift for element in each.elements]
    yield Rows(raw, lines, reached)


def encoding_of(content: Content) -> str | None:
    """That of its bytes, if the declaration has no say. Live input is not converted first."""
    return "utf-8" if content.encoding else content.settings.encoding
