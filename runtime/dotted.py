"""Reads a dotted path, such as "source.ip", from dicts, structs and lists in any mixture."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import msgspec

_ABSENT: Any = object()


def value_at(holder: Any, path: str, default: Any = None) -> Any:
    """At each level the longest name that leads to a value wins, so an exact one comes first.

    Where the path ends early at a None the value is None, and where a name is absent, `default`.
    """
    is_dict = type(holder) is dict
    found = holder.get(path, _ABSENT) if is_dict else _part(holder, path)
    if found is not _ABSENT:
        return found
    for name, rest in splits(path):
        inner = holder.get(name, _ABSENT) if is_dict else _part(holder, name)
        if inner is None:
            default = None
        elif inner is not _ABSENT and (found := value_at(inner, rest, _ABSENT)) is not _ABSENT:
            return found
    return default


@lru_cache(maxsize=4096)
def splits(path: str) -> tuple[tuple[str, str], ...]:
    """What is before and after each dot, the last dot first."""
    dots = [at for at, letter in enumerate(path) if letter == "."]
    return tuple((path[:at], path[at + 1 :]) for at in reversed(dots))


@cache
def field_names(kind: type[msgspec.Struct]) -> dict[str, str]:
    """Each field of a struct, by its own name and by the one that it is bound to."""
    own = kind.__struct_fields__
    return dict(zip((*kind.__struct_encode_fields__, *own), own * 2, strict=True))


def _part(holder: Any, name: str) -> Any:
    if isinstance(holder, Mapping):
        return holder.get(name, _ABSENT)
    if isinstance(holder, list | tuple) and name.isdecimal():
        return holder[int(name)] if int(name) < len(holder) else _ABSENT
    if isinstance(holder, msgspec.Struct):
        name = field_names(type(holder)).get(name, name)
    found = getattr(holder, name, _ABSENT)
    return _ABSENT if callable(found) else found  # text has no part "title", nor a list "count"
