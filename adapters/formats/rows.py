"""Rows as a format gives them: many at a time, as dicts or as columns."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, Self

from ...runtime.source import define
from .names import find_column
from .values import unguard

TICK = "\0tick"
"""The type of a row that only moves the clock."""

type Row = dict[str, Any]
type Parsed = list[Row] | Table


class XmlRow(dict[str, Any]):
    """The fields of an element, which stays at hand for the paths that need it."""

    __slots__ = ("element", "name")
    element: Any
    name: str

    def copy(self) -> Self:
        other = type(self)(self)
        other.element, other.name = self.element, self.name
        return other


class Table:
    """Cells of text, a column at a time. `widths` is given if some rows ended early."""

    def __init__(
        self, names: tuple[str, ...], columns: list[Sequence[str]], widths: Sequence[int] = ()
    ) -> None:
        self.names, self.columns, self.widths = names, columns, widths

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return zip(*self.columns, strict=True)

    def __getitem__(self, rows: slice) -> Table:
        return self.pick(itemgetter(rows))

    def pick(self, get: Callable[[Any], Any]) -> Table:
        return Table(self.names, list(map(get, self.columns)), self.widths and get(self.widths))

    def cells(self, at: int) -> Sequence[str]:
        column = self.columns[at]
        return list(map(unguard, column)) if "'" in "".join(column) else column

    def dicts(self) -> list[Row]:
        names = tuple(name.strip() for name in self.names)
        if twice := [name for name, count in Counter(names).items() if name and count > 1]:
            find_column(twice[0], names)  # which refuses it
        return dicts_maker(names)(*map(self.cells, range(len(names))))


class Rows(NamedTuple):
    """Records as they were cut, with their lines; and their rows, if the cutting gave those."""

    raw: Any
    lines: Sequence[int]
    parsed: list[Row] | None = None
    are_inner: bool = False
    """Whether they came out of the list in another row."""

    def part(self, start: int, stop: int) -> Rows:
        parsed = self.parsed and self.parsed[start:stop]
        return Rows(self.raw[start:stop], self.lines[start:stop], parsed, self.are_inner)


def as_dicts(rows: Parsed) -> list[Row]:
    return rows.dicts() if isinstance(rows, Table) else rows


@lru_cache(maxsize=64)
def dicts_maker(keys: tuple[str, ...]) -> Callable[..., list[Row]]:
    """Takes a column for each key. Those are its globals, so no input is written into source."""
    items = ", ".join(f"key{at}: row[{at}]" for at in range(len(keys)))
    body = [f"return [{{{items}}} for row in zip(*columns)]"]
    return define("*columns", body, {f"key{at}": key for at, key in enumerate(keys)})
