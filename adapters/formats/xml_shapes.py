"""`fields_of` for many elements at once, a column at a time, if they have one shape."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any

from lxml import etree

from ...runtime.documents import local_name
from ...runtime.source import define

_FEWEST = 8
_MOST_NODES = 500

_tag, _text = attrgetter("tag"), attrgetter("text")
_has_attributes = etree.XPath("boolean(descendant::*/@*)")


def alike_fields(elements: list[Any]) -> list[dict[str, Any]] | None:
    """None unless they are all of one element's children, and only their texts differ."""
    count, parent = len(elements), elements[0].getparent()
    if count < _FEWEST or len(parent) != count or _has_attributes(parent):
        return None
    nodes = list(parent.iterdescendants())
    size = len(nodes) // count
    sizes = list(map(len, nodes))
    if size > _MOST_NODES or sizes != sizes[:size] * count:
        return None
    tags = list(map(_tag, nodes))
    if tags != tags[:size] * count or not (build := _builder(tuple(tags[:size]), *sizes[:size])):
        return None
    columns = []
    for at in range(size):
        texts = list(map(_text, nodes[at::size]))
        if not sizes[at]:
            columns.append(map(str.strip, texts if all(texts) else [t or "" for t in texts]))
        elif any(texts):
            return None
    return list(map(build, *columns))


@lru_cache(maxsize=64)
def _builder(tags: tuple[str, ...], *sizes: int) -> Callable[..., dict[str, Any]] | None:
    """Takes the leaves' texts. The names are its globals, so no input is written into source."""
    names = {f"name{at}": local_name(tag) for at, tag in enumerate(tags)}
    places: Iterator[int] = iter(range(len(tags)))

    def source(at: int) -> str:
        if not sizes[at]:
            return f"text{at}"
        children: dict[str, tuple[int, list[str]]] = {}
        for _ in range(sizes[at]):
            child = next(places)
            children.setdefault(names[f"name{child}"], (child, []))[1].append(source(child))
        items = (
            f"name{first}: {values[0] if len(values) == 1 else '[' + ', '.join(values) + ']'}"
            for first, values in children.values()
        )
        return "{" + ", ".join(items) + "}"

    if not sizes[0] or sum(map(bool, sizes)) > 50:  # Python limits the nesting of brackets.
        return None
    leaves = ", ".join(f"text{at}" for at, size in enumerate(sizes) if not size)
    return define(leaves, [f"return {source(next(places))}"], dict(names))
