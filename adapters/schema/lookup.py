"""Finding a value in a row that is a dict: by key, by a key spelled much like it, or by XPath."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

from ...runtime.paths import ROOT, XPath, is_path
from ..formats.problems import RowError
from .kinds import find_column

Row = dict[str, Any]


class XmlRow(dict[str, Any]):
    """The fields of an element, which stays at hand for the paths that need it."""

    __slots__ = ("element", "name")
    element: Any
    name: str


class Lookup:
    def __init__(self, namespaces: dict[str, str] | None = None) -> None:
        """`namespaces` is given for XML, where `prefix:name` is a path too."""
        self._namespaces = namespaces
        self.path = cache(self._path)

    def column(self, name: str, rows: list[Row]) -> list[Any]:
        """None for a row that has nothing there, and a list for one that has several values."""
        with suppress(KeyError):
            return [row[name] for row in rows]
        if (path := self.path(name)) and path.steps and not name.startswith("/"):
            with suppress(KeyError, TypeError):  # It holds if each step finds one node.
                values: list[Any] = rows
                for deep, step in path.steps:
                    values = [] if deep else list(map(itemgetter(step), values))
                if values:
                    return values
        return [self.value(name, row) for row in rows]

    def value(self, name: str, row: Row) -> Any:
        if name in row:
            return row[name]
        if (path := self.path(name)) is None:
            return row.get(_near_key(name, tuple(row)))
        try:
            if type(row) is not XmlRow:
                nodes = path.find(row) or [row.get(_near_key(name, tuple(row)))]
            else:
                nodes = path.find(row, row.name) if path.steps else path.evaluate(row.element)
        except ValueError as error:
            raise RowError(str(error)) from None
        return nodes[0] if len(nodes) == 1 else nodes or None

    def keyed(self, name: str, rows: list[Row]) -> Iterator[tuple[Row, str]]:
        """Each row, and how it spells `name`; as that is given, if the row lacks it."""
        keys = [name if name in row else _near_key(name, tuple(row)) for row in rows]
        return zip(rows, keys, strict=True)

    def remove(self, name: str, row: Row) -> None:
        """Takes out a key, or all that a plain path matches."""
        key = name if name in row else _near_key(name, tuple(row))
        if key in row or (path := self.path(name)) is None:
            row.pop(key, None)
            return
        deep, last = path.steps[-1]
        above = path.expression.removesuffix("/text()").removesuffix(last).rstrip("/")
        parents = [row]
        if len(path.steps) > 1:
            parents = XPath(above).find(row, getattr(row, "name", ROOT))
        while parents:
            parent = parents.pop()
            if isinstance(parent, dict):
                parent.pop(last, None)
                parents += parent.values() if deep else ()
            elif isinstance(parent, list):
                parents += parent

    def _path(self, name: str) -> XPath | None:
        """Raises ValueError for a malformed one, unless the format allows such a name."""
        if self._namespaces is None:
            try:
                return XPath(name) if is_path(name) else None
            except ValueError:
                return None
        is_prefixed = ":" in name and name.partition(":")[0] in self._namespaces
        return XPath(name, self._namespaces) if is_prefixed or is_path(name) else None


@lru_cache(maxsize=4096)
def _near_key(name: str, keys: tuple[str, ...]) -> str:
    return find_column(name, keys) or find_column("@" + name, keys) or name
