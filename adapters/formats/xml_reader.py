"""Rows from XML: one event to a document, many under a root, or one after another."""

import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from ...runtime.documents import fields_of, local_name
from ...runtime.errors import ConfigError
from ...runtime.events import Failure
from ..files.content import LINE_LIMIT, Content
from ..schema.kinds import Chooser, Columns, Label, data_fields, fold
from ..schema.lookup import Lookup, Row, XmlRow
from ..schema.named_rows import NamedRowReader
from ..schema.numbers import Numbers
from ..schema.rows import Rows
from ..schema.times import USUAL_NAMES
from .xml_files import cut_elements, encoding_of, gathered
from .xml_layout import SAMPLE_BYTES, Clues, Layout, find_layout
from .xml_shapes import alike_fields

_TIMES = (*USUAL_NAMES, "time-created")
_TYPES = ("type", "event-ID")


class XmlReader(NamedRowReader):
    usual_times = (*_TIMES, "//time", "//timestamp", "//time-created")
    usual_types = _TYPES

    def __init__(self, content: Content, end: int, chooser: Chooser) -> None:
        settings = content.settings
        self.layout = layout_of(content, end, chooser) or Layout()
        lookup = Lookup(settings.namespaces)
        super().__init__(content, end, chooser, lookup, Numbers(settings.decimal))
        if self.layout.named and not content.is_live:
            self._check_element()

    def cut(self, start: int) -> Iterator[Rows | Failure]:
        role = self.layout.role
        for found, reached in cut_elements(self.content, start, self.end, role, LINE_LIMIT):
            yield from gathered(found, reached)

    def decode(self, raw: list[Any]) -> list[Row]:
        rows: list[Any]
        if alike := alike_fields(raw):
            rows, names = list(map(XmlRow, alike)), [local_name(raw[0].tag)] * len(raw)
        else:
            rows = [fields_of(element, XmlRow()) for element in raw]
            names = [local_name(element.tag) for element in raw]
        for row, element, name in zip(rows, raw, names, strict=True):
            row.element, row.name = element, name
        return rows

    def type_names(self, rows: list[Any]) -> list[str | None]:
        """With no setting, an element that is named as a class is of that class."""
        if self.content.settings.type_field:
            return super().type_names(rows)
        classes = {name for name in {row.name for row in rows} if self.chooser.has_class(name)}
        others = [row for row in rows if row.name not in classes] if classes else rows
        names = super().type_names(others) if others else []
        if not classes:
            return names
        stated = iter(names)
        return [row.name if row.name in classes else next(stated) for row in rows]

    def labels(self, rows: list[Any]) -> list[Label]:
        labels = super().labels(rows)
        if "" not in labels:
            return labels
        return [label or row.name for label, row in zip(labels, rows, strict=True)]

    def columns(self, row: Row) -> Columns:
        columns = super().columns(row)
        return (*columns, *(key[1:] for key in row if key[0] == "@" and key[1:] not in row))

    def text(self, raw: Any) -> str:
        return str(etree.tostring(raw, encoding="unicode", with_tail=False))

    def _check_element(self) -> None:
        found = self.cut(self.content.text_start)
        if not any(isinstance(rows, Failure) or rows.raw for rows in found):
            head = self.content.read(0, min(SAMPLE_BYTES, self.end))
            if len(re.findall(rb"<[^/!?]", head)) > 1:
                names = " or ".join(f"<{name}>" for name in self.layout.named)
                raise ConfigError(f"{self.content.name} has no {names}; check the source's element")


def layout_of(content: Content, end: int, chooser: Chooser, is_all: bool = True) -> Layout | None:
    """None if more input must come to tell, which `is_all` rules out."""
    settings, start = content.settings, content.text_start
    if named := settings.element:
        names = [named] if isinstance(named, str) else named
        return Layout([name.rpartition(":")[2] for name in names])
    time = settings.time
    times = [time] if isinstance(time, str) else time if isinstance(time, list) else list(_TIMES)
    bound = [field.encode_name for kind in chooser.candidates for field in data_fields(kind)]
    times += [old for old, new in settings.rename.items() if new in times]
    fields = [*bound, *settings.rename, *_TYPES, settings.type_field or ""]
    starts = [re.match(r"(/|\./)?(?:[\w.-]+:)?([\w.-]+)/", path) for path in (*times, *fields)]
    roots = {start[2] for start in starts if start and start[1] == "/"}
    parts = {start[2] for start in starts if start and start[1] != "/"}
    clues = Clues({*chooser.types.listened, *roots}, parts, _last_steps(times), _last_steps(fields))
    head = content.read(start, min(start + SAMPLE_BYTES, end))
    return find_layout(head, encoding_of(content), clues, is_all)


def _last_steps(paths: list[str]) -> set[str]:
    return {fold(re.split("[/@:]", path.removesuffix("/text()"))[-1]) for path in paths}
