"""Text with places, such as "orders/{id}", for the fields of an event."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from ..runtime.dotted import value_at
from ..runtime.errors import suggest
from .formats.problems import RowError

Row = dict[str, Any]

_NAME = r"[^\W\d][\w.:-]*"
_PLACE = re.compile(rf"\{{(\{{{_NAME}\}}|{_NAME})\}}")

decode_row = msgspec.json.Decoder(Row).decode


class Text:
    """ "{a.b}" reaches into a field, and "{{a}}" is the text "{a}". Other braces are only text."""

    def __init__(self, template: str) -> None:
        first, *rest = _PLACE.split(template)
        self._texts, self.names = [first], list[str]()
        for name, text in zip(rest[::2], rest[1::2], strict=True):
            if name.startswith("{"):
                self._texts[-1] += name + text
            else:
                self.names.append(name)
                self._texts.append(text)

    def fill(self, row: Row, escape: Callable[[str], str] = str) -> str:
        """Raises RowError if the event lacks a field."""
        filled = self._texts[0]
        for name, text in zip(self.names, self._texts[1:], strict=True):
            filled += escape(_as_text(_value(name, row))) + text
        return filled

    def value(self, row: Row) -> Any:
        """A place that stands alone keeps the type of its field."""
        return _value(self.names[0], row) if self._texts == ["", ""] else self.fill(row)


def filler(template: Any) -> Callable[[Row], Any]:
    """For tables and lists with such texts in them."""
    if isinstance(template, dict):
        parts = {key: filler(part) for key, part in template.items()}
        return lambda row: {key: fill(row) for key, fill in parts.items()}
    if isinstance(template, list):
        items = list(map(filler, template))
        return lambda row: [fill(row) for fill in items]
    return Text(template).value if isinstance(template, str) else lambda _: template


def _value(name: str, row: Row) -> Any:
    if (found := value_at(row, name, msgspec.UNSET)) is msgspec.UNSET:
        raise RowError(f"the event has no field for {{{name}}}{suggest(name, row)}")
    return found


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
