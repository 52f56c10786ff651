"""A saved value as data that JSON can hold, made with none of the user's classes."""

from typing import Any

from ..scalars import native
from .codec import Reader
from .names import Names

_SEQUENCES = ("tuple", "frozenset", "list", "set", "deque", "bytearray")
_MAPPINGS = ("dict", "ordered", "counter", "defaultdict")
_NUMBERED = (*_SEQUENCES[2:], *_MAPPINGS, "record", "handle", "random")  # may be met "again"
_AS_TEXT = (
    "complex",
    "decimal",
    "fraction",
    "uuid",
    "path",
    "date",
    "time",
    "datetime",
    "timedelta",
)


class Describer:
    """For the values of one row, in the order in which they were written."""

    def __init__(self) -> None:
        self._seen: list[Any] = []

    def data(self, tree: Any) -> Any:
        """What has no plain form stays as `{"$tag": parts}`."""
        if type(tree) is not list:
            return tree
        tag, *parts = tree
        if tag == "again":
            return self._seen[parts[0]]
        if tag not in _NUMBERED:
            return self._plain(tag, parts)
        number = len(self._seen)
        self._seen.append({"$again": "a value that holds this one"})
        self._seen[number] = self._plain(tag, parts)
        return self._seen[number]

    def many(self, trees: list[Any]) -> list[Any]:
        return [self.data(tree) for tree in trees]

    def _plain(self, tag: str, parts: list[Any]) -> Any:
        if tag in _SEQUENCES:
            return self.many(parts[0])
        if tag in _MAPPINGS:
            pairs = list(zip(self.many(parts[1]), self.many(parts[2]), strict=True))
            return dict(pairs) if all(type(key) is str for key, _ in pairs) else pairs
        if tag in ("record", "namedtuple"):
            return {"$class": parts[0], **dict(zip(parts[1], self.many(parts[2]), strict=True))}
        if tag == "scalar":
            value = native(Reader(Names()).value([tag, *parts]))
            return value if isinstance(value, int | float | None) else str(value)
        if tag in _AS_TEXT:
            return str(Reader(Names()).value([tag, *parts]))
        return {f"${tag}": self.many(parts)}
