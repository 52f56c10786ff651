"""Numbers as people write them: with a decimal comma, or with marks between the thousands."""

import re
from collections.abc import Sequence
from decimal import Decimal

from ..formats.problems import AmbiguousRow, quote


def _style(point: str, thousands: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?=.*\d)([+-]?)(\d*|[1-9]\d{{0,2}}(?:[{thousands} '\xa0\u202f]\d{{3}})+)"
        rf"(?:[{point}](\d*))?((?<=\d)[eE][+-]?\d{{1,3}})?"
    )


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}
_THREE_PLACES = re.compile(r"^ *[+-]?[1-9]\d{0,2}\.\d{3} *$", re.MULTILINE)
_CLEAR_COMMA = re.compile(r"^[+-]?(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d+)$", re.MULTILINE)
_NOT_DIGIT = re.compile(r"\D")


class Numbers:
    """Respells one file's numbers as JSON has them, and stops at one that could be two."""

    def __init__(self, decimal: str | None = ".", delimiter: str = ",") -> None:
        self._decimal = decimal
        # Where a comma does not divide cells it may be the decimal mark, and 1.234 a thousand.
        self.doubts_points = decimal is None and delimiter != ","
        """If so, earlier numbers bear on how one is read."""
        self._seen_comma = False
        self._seen_three_places: str | None = None

    def respell_all(self, cells: Sequence[str]) -> Sequence[str] | None:
        """The cells, safe to read as JSON numbers; None if they need `respell`, one by one."""
        if self._decimal != "," and not self.doubts_points:
            return cells
        text = "\n".join(cells)
        self._seen_comma = self._seen_comma or bool("," in text and _CLEAR_COMMA.search(text))
        if self._decimal != "," and not self._seen_comma:
            return None if "." in text and _THREE_PLACES.search(text) else cells
        if "." in text or self._seen_three_places:
            return None
        return [cell.replace(",", ".") for cell in cells]

    def respell(self, cell: str, whole: bool = False) -> str | None:
        """`cell` as JSON has it, or None if it is no number. `whole` if an integer is expected."""
        cell = cell.strip()
        readings = {
            mark: match
            for mark in self._decimal or ".,"
            if len(cell) < 400 and (match := _STYLES[mark].fullmatch(cell))
        }
        if not readings:
            return None
        mark = self._decimal or self._decimal_mark(cell, "".join(readings), whole)
        sign, digits, fraction, exponent = readings[mark].groups("")
        number = Decimal(f"{sign}{_NOT_DIGIT.sub('', digits) or 0}.{fraction}{exponent}")
        return str(int(number) if whole and number == int(number) else number)

    def _decimal_mark(self, cell: str, possible: str, whole: bool) -> str:
        """Of the marks that `cell` can be read with, the one that this file has shown it uses."""
        if possible == "," and self.doubts_points:
            self._seen_comma = True
        elif possible == ".," and "," in cell:
            if not self._seen_comma:
                raise _unclear(cell)
            possible = ","
        elif possible == ".," and "." in cell and self.doubts_points:
            if whole:
                raise _unclear(cell)
            self._seen_three_places = cell
        if self._seen_comma and self._seen_three_places and not cell.isdigit():
            raise _unclear(self._seen_three_places)
        return possible[0]


def _unclear(cell: str) -> AmbiguousRow:
    return AmbiguousRow(
        f"{quote(cell)} could have decimals or thousands;"
        ' set the source\'s decimal = "." or decimal = ","'
    )
