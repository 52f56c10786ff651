"""Rows that are held a column at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, overload

from ...runtime.source import define


class Table(Sequence[tuple[Any, ...]]):
    """It has at least one column. A row is put together only when it is asked for."""

    def __init__(self, *columns: Sequence[Any]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return zip(*self.columns, strict=True)

    @overload
    def __getitem__(self, at: int) -> tuple[Any, ...]: ...
    @overload
    def __getitem__(self, at: slice) -> Table: ...
    def __getitem__(self, at: int | slice) -> Any:
        parts = (column[at] for column in self.columns)
        return Table(*parts) if isinstance(at, slice) else tuple(parts)


def picker(indexes: list[int]) -> Callable[[Sequence[Any]], Any]:
    """What gives the items of a list, or the rows of a table, at those places."""
    get = itemgetter(*indexes) if len(indexes) > 1 else lambda items: [items[indexes[0]]]
    return lambda rows: Table(*map(get, rows.columns)) if type(rows) is Table else list(get(rows))


@lru_cache(maxsize=64)
def dicts_maker(keys: tuple[str, ...]) -> Callable[..., list[dict[str, Any]]]:
    """Takes a column for each key. Those are its globals, so no input is written into source."""
    items = ", ".join(f"key{at}: row[{at}]" for at in range(len(keys)))
    body = [f"return [{{{items}}} for row in zip(*columns)]"]
    return define("*columns", body, {f"key{at}": key for at, key in enumerate(keys)})
