"""Finding a name in rows: as a key, a dotted path, an XPath, or a key spelled much like it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import repeat
from operator import contains
from typing import Any

from ...runtime.dotted import value_at
from ...runtime.paths import XPath, is_path
from ...runtime.source import define
from ..formats.names import find_column
from ..formats.problems import AmbiguousRow, RowError
from ..formats.rows import Parsed, Row, Table, XmlRow


class Column:
    """One name of one source. Another spelling serves only as long as no row has had this one.

    `namespaces` is given for XML, where `prefix:name` is a path too and a malformed path raises
    ValueError. With `is_final`, to find this spelling after another stops the run.
    """

    def __init__(
        self,
        name: str,
        folds: bool = False,
        namespaces: dict[str, str] | None = None,
        is_final: bool = False,
    ) -> None:
        self.name, self.is_exact = name, False
        self.xpath = _xpath(name, namespaces)
        self.is_dotted = "." in name and (self.xpath is None or "/" not in name)
        self._folds, self._is_final = folds, is_final
        self._has_fit = False
        self._taken: str | None = None
        self._steps = name.split(".") if self.is_dotted and not self.xpath else []
        if self.xpath and not name.startswith("/") and not any(d for d, _ in self.xpath.steps):
            self._steps = [step for _, step in self.xpath.steps]

    @property
    def is_path(self) -> bool:
        return self.is_dotted or (self.xpath is not None and self._steps != [self.name])

    def values(self, rows: Parsed, absent: Any = None) -> Sequence[Any]:
        """A list is the value of a row in which an XPath matches several nodes."""
        name = self.name
        if isinstance(rows, Table):
            at = place_of(name, rows.names)
            return [absent] * len(rows) if at is None else rows.cells(at)
        with suppress(KeyError):
            found = [row[name] for row in rows]
            self._note_exact()
            return found
        if not self.is_path:
            return list(map(dict.get, rows, self.keys(rows), repeat(absent)))
        with suppress(KeyError, TypeError):
            if self._steps and len(found := self._walk(rows)) == len(rows):
                return found
        if not (self._folds or self.xpath):
            return list(map(value_at, rows, repeat(name), repeat(absent)))
        return list(map(self._value, rows, self.keys(rows), repeat(absent)))

    def fits(self, rows: list[Row]) -> bool:
        """Whether any of these rows has it, or any that this was asked of before."""
        self._has_fit = self._has_fit or any(self.values([row], ...)[0] is not ... for row in rows)
        return self._has_fit

    def keys(self, rows: list[Row]) -> Iterable[str]:
        """How each row spells the name; as it is given, if the row lacks it."""
        name = self.name
        if not self._folds:
            return repeat(name, len(rows))
        if having := sum(map(contains, rows, repeat(name))):
            self._note_exact()
        if having == len(rows):
            return repeat(name, len(rows))
        return [name if name in row else self._near(tuple(row)) for row in rows]

    def _note_exact(self) -> None:
        if self._taken and self._is_final:
            raise AmbiguousRow(
                f"some rows have {self._taken!r} and others {self.name!r}; if they mean the same,"
                f" set the source's rename = {{ {self._taken!r} = {self.name!r} }}"
            )
        self.is_exact = True

    def _near(self, keys: tuple[str, ...]) -> str:
        key = near_key(self.name, keys)
        if key is None or key == "@" + self.name:
            return key or self.name
        if self.is_exact:
            return self.name
        self._taken = key
        return key

    @cached_property
    def _walk(self) -> Callable[[list[Row]], list[Any]]:
        """Goes down the path in each row that has no key of its name."""
        names = {f"step{at}": step for at, step in enumerate(self._steps)}
        body = f"return [row[{']['.join(names)}] for row in rows if name not in row]"
        return define("rows", [body], {**names, "name": self.name})

    def _value(self, row: Row, key: str, absent: Any) -> Any:
        if self.name in row or self.is_dotted:
            found = value_at(row, self.name, _NOTHING)
            if found is not _NOTHING:
                return found
        if (path := self.xpath) is None:
            return row.get(key, absent)
        with suppress(KeyError, TypeError):
            if self._steps:
                return self._walk([row])[0]
        try:
            if type(row) is not XmlRow:
                nodes = path.find(row)
            else:
                nodes = path.find(row, row.name) if path.steps else path.evaluate(row.element)
        except ValueError as error:
            raise RowError(str(error)) from None
        return nodes[0] if len(nodes) == 1 else nodes or row.get(key, absent)


_NOTHING = object()


@lru_cache(maxsize=4096)
def near_key(name: str, keys: tuple[str, ...]) -> str | None:
    return find_column(name, keys) or find_column("@" + name, keys)


@lru_cache(maxsize=4096)
def place_of(name: str, columns: tuple[str, ...]) -> int | None:
    column = near_key(name, columns)
    return None if column is None else columns.index(column)


def _xpath(name: str, namespaces: dict[str, str] | None) -> XPath | None:
    if namespaces is None:
        with suppress(ValueError):
            return XPath(name) if is_path(name) else None
        return None
    is_prefixed = ":" in name and name.partition(":")[0] in namespaces
    return XPath(name, namespaces) if is_prefixed or is_path(name) else None
