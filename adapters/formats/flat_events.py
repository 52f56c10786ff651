"""Writes an event as text in one step, if its values are plain enough to need no escaping."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ...runtime.documents import text_of
from ...runtime.events import Event
from ...runtime.fields import field_classes
from ...runtime.source import define

Writer = Callable[[Any], str]


class Slot(NamedTuple):
    """The place of a field's value in a layout."""

    field: str


def flat_writer(
    kind: type[Event],
    layout: Iterable[str | Slot],
    is_plain: Callable[[str], object],
    otherwise: Writer,
    spellings: Mapping[type, Callable[[Any], str]] | None = None,
) -> Writer:
    """`otherwise` writes an event with any value that is not a number, a bool or plain text."""
    spellings = {bool: text_of, **(spellings or {})}
    names: dict[str, Any] = {"plain": is_plain, "finite": math.isfinite, "otherwise": otherwise}
    tests, parts = [], []
    for at, part in enumerate(layout):
        if not isinstance(part, Slot):
            names[f"text{at}"] = part
            parts.append(f"text{at}")
            continue
        classes = field_classes(kind)[part.field]
        if classes[0] not in (str, int, float, bool):
            return otherwise
        cls, value = classes[0], f"value{at}"
        tests.append(f"type({value} := event.{part.field}) is {cls.__name__}")
        tests += {str: [f"plain({value})"], float: [f"finite({value})"]}.get(cls, [])
        names[f"spell{at}"] = spellings.get(cls)
        parts.append(f"spell{at}({value})" if cls in spellings else value)
    line = "".join(f"{{{part}}}" for part in parts)
    return define(
        "event", [f"return f'{line}' if {' and '.join(tests)} else otherwise(event)"], names
    )
