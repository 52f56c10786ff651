"""The rows in a message that holds a list of them: a source's `records`."""

from collections.abc import Collection, Iterator
from typing import Any

from ...runtime.errors import suggest
from ..formats.problems import RowError
from ..formats.rows import Row, Rows


class NoRecords(RowError):
    pass


def inner_rows(
    rows: list[Row], outer: Rows, path: str | None, used: Collection[str]
) -> Rows | None:
    """None if they are rows themselves. `used` are the keys that the app has a use for."""
    if path is None and (min(map(len, rows)) > 1 or not any(_wraps(row, used) for row in rows)):
        return None
    inner, lines = list[Any](), list[int]()
    for row, line in zip(rows, outer.lines, strict=True):
        own = _at(row, path) if path else next(iter(row.values())) if _wraps(row, used) else [row]
        inner += own
        lines += [line] * len(own)
    return Rows(inner, lines, inner, are_inner=True)


def _wraps(row: Row, used: Collection[str]) -> bool:
    if len(row) != 1:
        return False
    [(key, items)] = row.items()
    return type(items) is list and key not in used and (not items or dict in map(type, items))


def _at(row: Row, path: str) -> list[Any]:
    lacking: list[str] = []
    found = list(_below(row, path.replace("[]", "").split("."), {}, lacking))
    if lacking and not found:  # Writers leave out a list that is empty.
        raise NoRecords(f"the row has nothing at records = {path!r}{lacking[0]}")
    return found


def _below(node: Any, steps: list[str], defaults: Row, lacking: list[str]) -> Iterator[Any]:
    if type(node) is list:
        for item in node:
            yield from _below(item, steps, defaults, lacking)
    elif not steps:
        yield defaults | node if type(node) is dict else node
    elif not isinstance(node, dict):
        lacking.append("")
    else:
        for count in range(len(steps), 0, -1):
            if node.get(key := ".".join(steps[:count])) is not None:
                around = defaults | {name: value for name, value in node.items() if name != key}
                yield from _below(node[key], steps[count:], around, lacking)
                return
        lacking.append("" if lacking else suggest(steps[0], node))
