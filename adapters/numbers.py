"""Numbers as people write them: with a decimal comma, or with marks between the thousands."""

import re
from collections.abc import Sequence
from decimal import Decimal

from .problems import AmbiguousRow, quote


def _style(point: str, thousands: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?=.*\d)([+-]?)(\d*|[1-9]\d{{0,2}}(?:[{thousands} '\xa0\u202f]\d{{3}})+)"
        rf"(?:[{point}](\d*))?((?<=\d)[eE][+-]?\d{{1,3}})?"
    )


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}
_THREE_PLACES = re.compile(r"^ *[+-]?[1-9]\d{0,2}\.\d{3} *$", re.MULTILINE)
_NOT_DIGIT = re.compile(r"\D")
_FIX = 'set the source\'s decimal = "." or decimal = ","'


class Numbers:
    """Respells one file's numbers as JSON has them, and stops at one that could be two."""

    def __init__(self, decimal: str | None = ".", delimiter: str = ",") -> None:
        self._decimal = decimal
        # Where a comma does not divide cells it may be the decimal mark, and 1.234 a thousand.
        self._doubts_points = decimal is None and delimiter != ","
        self._seen_comma = False
        self._seen_three_places: str | None = None

    def need_no_care(self, cells: Sequence[str]) -> bool:
        """Whether each cell that is a number to JSON means the same in this file."""
        if self._doubts_points:
            return not _THREE_PLACES.search("\n".join(cells))
        return self._decimal != ","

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
        if self._decimal is None:
            self._check_is_clear(cell, "".join(readings), whole)
        sign, digits, fraction, exponent = next(iter(readings.values())).groups("")
        number = Decimal(f"{sign}{_NOT_DIGIT.sub('', digits) or 0}.{fraction}{exponent}")
        return str(int(number) if whole and number == int(number) else number)

    def _check_is_clear(self, cell: str, marks: str, whole: bool) -> None:
        doubtful = cell if marks == ".," and "," in cell else None
        if self._doubts_points:
            self._seen_comma |= marks == ","
            if marks == ".," and "." in cell:
                self._seen_three_places = cell
                doubtful = cell if whole else None
            if self._seen_comma and (marks == "," or "." in cell):
                doubtful = doubtful or self._seen_three_places
        if doubtful:
            raise AmbiguousRow(f"{quote(doubtful)} could have decimals or thousands; {_FIX}")
