"""Rows from XML: one event to a document, many under a root, or one after another."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from lxml import etree

from ...runtime.documents import fields_of, local_name
from ...runtime.events import Failure
from .names import fold
from .problems import RowError, Unreadable
from .reader import HEAD_BYTES, Progress, Reader, Source, Wanted
from .rows import Row, Rows, XmlRow
from .xml_cutting import Cutter, Elements, Role
from .xml_layout import Clues, Layout, find_layout
from .xml_shapes import alike_fields

_ROOT = re.compile(rb"<[^!?\s/>][^\s/>]*")
_MOST_ROOTS = 256


class ElementReader(Reader):
    """For the formats that are XML."""

    has_lines, has_heading = False, True
    _cutter: Cutter | None = None

    def role(self, name: str) -> Role:
        raise NotImplementedError

    def find_layout(self, head: bytes, ends: bool) -> bool:
        self._cutter, self.progress.opening, self.layout = None, b"", Layout()
        if (ends or not self.source.is_live) and head.strip() and b"<" not in head:
            raise Unreadable(f"{self.source.name}:1", "this is not XML; check the source's format")
        return True

    def cut(self, data: bytes, ends: bool, pauses: bool) -> list[Rows | Failure]:
        progress, source = self.progress, self.source
        if (cutter := self._cutter) is None:
            cutter = Cutter(source.name, self.role, self.limit, self.encoding, source.is_live)
            deque(cutter.feed(progress.opening), maxlen=0)
            self._cutter, cutter.line = cutter, progress.line
        cutter.waiting = b""
        found = list(_gathered(cutter.feed(data, ends, pauses)))
        progress.rest, progress.line, progress.opening = cutter.waiting, cutter.line, cutter.opening
        return found

    def text(self, record: Any) -> str:
        return str(etree.tostring(record, encoding="unicode", with_tail=False))

    @property
    def encoding(self) -> str | None:
        """That of its bytes, if the declaration has no say."""
        return "utf-8" if self.is_converted else None


class XmlReader(ElementReader):
    decimal = None
    last_times = ("time-created", "//time", "//timestamp", "//time-created")
    usual_types = ("type", "event-ID")

    def __init__(self, source: Source, progress: Progress) -> None:
        super().__init__(source, progress)
        named = source.settings.element or []
        self._named = [n.rpartition(":")[2] for n in ([named] if isinstance(named, str) else named)]
        self._layouts: dict[bytes, Layout] = {}  # of messages, by their root
        self._is_unmatched = bool(self._named) and not source.is_live

    def role(self, name: str) -> Role:
        if self._named:
            return "event" if name in self._named else "container"
        if name in self.layout.containers:
            return "container"
        return "skipped" if name in self.layout.skipped else "event"

    def find_layout(self, head: bytes, ends: bool) -> bool:
        super().find_layout(head, ends)
        root = found[0] if (found := _ROOT.search(head)) else b""
        self.layout = self._layouts.get(root)
        if self._named:
            self.layout = Layout(is_empty=len(_ROOT.findall(head, 0, HEAD_BYTES)) < 2)
        if self.layout is None:
            is_all = ends or len(head) >= HEAD_BYTES
            try:
                self.layout = find_layout(head[:HEAD_BYTES], self.encoding, self._clues(), is_all)
            except RowError as error:
                raise Unreadable(self.source.name, str(error)) from None
            if self.layout and not self.layout.is_empty and len(self._layouts) < _MOST_ROOTS:
                self._layouts[root] = self.layout
        return self.layout is not None

    def use_layout(self, layout: Any) -> None:
        self.layout = msgspec.convert(layout, Layout)

    def cut(self, data: bytes, ends: bool, pauses: bool) -> list[Rows | Failure]:
        found = super().cut(data, ends, pauses)
        if self._is_unmatched and not self.layout.is_empty:
            self._is_unmatched = not any(isinstance(each, Failure) or each.raw for each in found)
            if ends and self._is_unmatched:
                names = " or ".join(f"<{name}>" for name in self._named)
                raise Unreadable(self.source.name, f"it has no {names}; check the source's element")
        return found

    def parse(self, raw: list[Any], wanted: Wanted) -> list[Row]:
        rows: list[Any]
        if alike := alike_fields(raw):
            rows, names = list(map(XmlRow, alike)), [local_name(raw[0].tag)] * len(raw)
        else:
            rows = [fields_of(element, XmlRow()) for element in raw]
            names = [local_name(element.tag) for element in raw]
        for row, element, name in zip(rows, raw, names, strict=True):
            row.element, row.name = element, name
        return rows

    def _clues(self) -> Clues:
        source = self.source
        paths = (*source.times, *source.fields)
        starts = [re.match(r"(/|\./)?(?:[\w.-]+:)?([\w.-]+)[/.]", path) for path in paths]
        roots = {start[2] for start in starts if start and start[1] == "/"}
        parts = {start[2] for start in starts if start and start[1] != "/"}
        return Clues({*source.types, *roots}, parts, _last(source.times), _last(source.fields))


def _last(paths: Iterable[str]) -> set[str]:
    """The last step of each, with a dot taken both as a part of its name and as a step."""
    steps = [re.split("[/@:]", path.removesuffix("/text()"))[-1] for path in paths]
    return {fold(name) for step in steps for name in (step, step.rpartition(".")[2])}


def _gathered(found: Iterable[Elements | Failure]) -> Iterator[Rows | Failure]:
    """Elements that were parsed one by one are joined, as rows are read many at a time."""
    raw: list[Any] = []
    lines: list[int] = []
    for each in found:
        if isinstance(each, Failure):
            yield Rows(raw, lines)
            yield each
            raw, lines = [], []
        else:
            raw += each.elements
            lines += [element.sourceline + each.line_shift for element in each.elements]
    yield Rows(raw, lines)
