"""A saved value as data that JSON can hold, made with none of the user's classes."""

from typing import Any

from .codec import Reader
from .names import Names

_SEQUENCES = ("tuple", "frozenset", "list", "set", "deque", "bytearray")
_MAPPINGS = ("dict", "ordered", "counter", "defaultdict")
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


def as_data(tree: Any) -> Any:
    """What has no plain form stays as `{tag: parts}`."""
    if type(tree) is not list:
        return tree
    tag, *parts = tree
    if tag in _SEQUENCES:
        return list(map(as_data, parts[0]))
    if tag in _MAPPINGS:
        pairs = list(zip(map(as_data, parts[1]), map(as_data, parts[2]), strict=True))
        return dict(pairs) if all(type(key) is str for key, _ in pairs) else pairs
    if tag in ("record", "namedtuple"):
        return {"$class": parts[0], **dict(zip(parts[1], map(as_data, parts[2]), strict=True))}
    if tag in _AS_TEXT:
        return str(Reader(Names()).value(tree))
    return {f"${tag}": list(map(as_data, parts))}
