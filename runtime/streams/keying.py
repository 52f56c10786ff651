"""How the keys of a stream's windows follow from the key that a context is partitioned by."""

from typing import Any

from ..plans import KeyFields, Step
from .flow import StreamStep
from .stages import Keys


def leading_stream(root: Step) -> StreamStep | None:
    """The stream that a pattern starts with."""
    while root.operator == "then":
        root = root.children[0]
    return root if isinstance(root, StreamStep) else None


def is_keyed(stream: StreamStep, fields: KeyFields) -> bool:
    """Whether the items of any one window, and of two that are joined, share a partition."""
    return all(
        _places(stage.keys | (stage.partner.keys if stage.partner else {}), fields) and stage.keys
        for stage in stream.stages
    )


def row_fields(stream: StreamStep, fields: KeyFields) -> tuple[str, ...]:
    """The fields of the first value of the stream's rows that are the partition key, if any are."""
    if stream.origin is not None:
        return fields(stream.origin.template.kind)
    whole = all(len(key) == 1 for key in stream.closed.values())
    return ("key",) if whole and _places(stream.closed, fields) else ()


def partition_key(keys: Keys, fields: KeyFields, key: Any) -> Any:
    """The part of a window's key that is the partition key."""
    if all(len(each) == 1 for each in keys.values()):
        return key
    parts = tuple(key[place] for place in _places(keys, fields))
    return parts if len(parts) > 1 else parts[0]


def _places(keys: Keys, fields: KeyFields) -> tuple[int, ...]:
    """Where a key holds the partition key; nowhere, unless that is the same for each source."""
    found = set()
    for source, key in keys.items():
        wanted = fields(source.template.kind)
        found.add(tuple(map(key.index, wanted)) if set(wanted) <= set(key) else ())
    return found.pop() if len(found) == 1 else ()
