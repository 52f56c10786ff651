"""Events as XML: one element to a line, with no root, so that a file is whole after each write."""

from functools import cache
from typing import Any

import msgspec
from lxml import etree

from ...runtime.documents import element_of, is_xml_name
from ...runtime.events import Event, as_written, type_name
from ...runtime.keys import bound_document


def encode_xml(events: list[Event]) -> bytes:
    return b"".join(map(_line, events))


def add_id(record: bytes, id: str) -> bytes:
    """Every record has a `time` child, and so an end tag."""
    at = record.rindex(b"</")
    return b"%b<_id>%b</_id>%b" % (record[:at], id.encode(), record[at:])


def _line(event: Event) -> bytes:
    name = type_name(event)
    fields: dict[str, Any] = msgspec.to_builtins(as_written(event), str_keys=True)
    if is_xml_name(name) and fields.get("type") == name:
        del fields["type"]
    if _has_paths(type(event)):
        fields = bound_document(fields)
    text: bytes = etree.tostring(element_of(name, fields), encoding="utf-8")
    return text.replace(b"\n", b"&#10;") + b"\n"


@cache
def _has_paths(kind: type[Event]) -> bool:
    return any("/" in name for name in kind.__struct_encode_fields__)
