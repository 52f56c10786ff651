"""How the name of a column is compared with one that the app uses."""

import re
from collections.abc import Iterable
from functools import lru_cache

from .problems import AmbiguousRow

_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_()\[\]-]+")  # not in front: _id is no id


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """The form in which the names of columns are compared: `Weight (kg)` is `weight_kg`."""
    return _BETWEEN_WORDS.sub("", name.strip().casefold())


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column spelled exactly `name`, or else but for its case, or else as `fold` allows."""
    near = [column for column in columns if fold(column) == fold(name)]
    close = [column for column in near if column.strip().casefold() == name.strip().casefold()]
    best = [column for column in close if column.strip() == name] or close or near
    if len(best) > 1:
        raise AmbiguousRow(f"{len(best)} columns are named {name!r}; rename all but one")
    return best[0] if best else None
