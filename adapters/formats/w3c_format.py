"""Logs whose columns a `#fields` line names: W3C's extended format, and Zeek's."""

import csv
import re
from typing import Any

from ..settings import SourceSettings
from .format import Row
from .log_format import Log

_DIRECTIVE = re.compile(r"#(fields|types|separator|set_separator|empty_field|unset_field)\b", re.I)
_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})|\\(\\)")


class W3c(Log):
    """Its state is the directives so far, which a server writes again each time that it starts."""

    def __init__(self, settings: SourceSettings, options: Any) -> None:
        super().__init__(settings, options)
        self._lines_stand_alone = False

    def _fields(self, line: str) -> Row | None:
        header = self.state = self.state or {}
        if line.lstrip("\ufeff").startswith("#"):
            if found := _DIRECTIVE.match(line):
                _note(header, found[1].lower(), line[found.end() :])
            return None
        if not (names := header.get("fields")):
            raise ValueError("no #fields line has named the columns")
        separator = header.get("separator") or ("\t" if "\t" in line else " ")
        line = line.rstrip(" ") if separator == " " else line
        cells = line.split(separator)
        if separator in " ," and '"' in line and "types" not in header:
            cells = next(csv.reader([line], delimiter=separator, strict=True))
        if len(cells) != len(names):
            raise ValueError(f"the line has {len(cells)} values and #fields has {len(names)} names")
        unset = header.get("unset_field", "-")
        row: Row = {
            n: None if cell == unset else cell for n, cell in zip(names, cells, strict=True)
        }
        for name, kind in zip(names, header.get("types", ()), strict=False):
            if row[name] is not None:
                row[name] = _zeek_value(header, kind, row[name])
        return self._with_date(row)


def _note(header: dict[str, Any], directive: str, text: str) -> None:
    if directive == "separator":
        header[directive] = _unescaped(text.strip())
    elif directive not in ("fields", "types"):
        header[directive] = text[1:]
    elif text.startswith(":") and "," in text:  # as Exchange writes it
        header |= {directive: text[1:].strip().split(","), "separator": ","}
    else:
        header[directive] = text[1:].strip().split(header.get("separator"))


def _zeek_value(header: dict[str, Any], kind: str, text: str) -> Any:
    is_empty = text == header.get("empty_field", "(empty)")
    if kind.endswith("]"):
        items = [] if is_empty else text.split(header.get("set_separator") or ",")
        return list(map(_unescaped, items))
    if kind == "bool":
        return {"T": "true", "F": "false"}.get(text, text)
    return "" if is_empty else _unescaped(text)


def _unescaped(text: str) -> str:
    if "\\" not in text:
        return text
    data = _ESCAPE.sub(lambda found: found[2] or bytes([int(found[1], 16)]), text.encode())
    return data.decode(errors="backslashreplace")
