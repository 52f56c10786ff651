"""Events as XML: one element to a line, with no root, so that a file is whole after each write."""

import re
from functools import cache
from typing import Any

import msgspec
from lxml import etree

from ...runtime.documents import element_of, is_xml_name, text_of
from ...runtime.events import Event, as_written, type_name, wire_name
from ...runtime.keys import bound_document
from .flat_events import Slot, Writer, flat_writer

_NEEDS_NO_ESCAPE = re.compile(r"[^&<>\x00-\x1f\ud800-\udfff\ufffe\uffff]*").fullmatch


def encode_xml(events: list[Event]) -> bytes:
    return "".join([_writer(type(event))(event) for event in events]).encode()


def add_id(record: bytes, id: str) -> bytes:
    """Every record has a `time` child, and so an end tag."""
    at = record.rindex(b"</")
    return b"%b<_id>%b</_id>%b" % (record[:at], id.encode(), record[at:])


@cache
def _writer(kind: type[Event]) -> Writer:
    name, keys, config = wire_name(kind), kind.__struct_encode_fields__, kind.__struct_config__
    is_usual = config.tag_field == "type" and not (config.omit_defaults or config.array_like)
    if not (is_usual and all(map(is_xml_name, (name, *keys)))):
        return _line
    layout: list[str | Slot] = [f"<{name}>"]
    for field, key in zip(kind.__struct_fields__, keys, strict=True):
        layout += [f"<{key}>", Slot(field), f"</{key}>"]
    return flat_writer(kind, [*layout, f"</{name}>\n"], _NEEDS_NO_ESCAPE, _line, {float: text_of})


def _line(event: Event) -> str:
    name = type_name(event)
    fields: dict[str, Any] = msgspec.to_builtins(as_written(event), str_keys=True)
    if is_xml_name(name) and fields.get("type") == name:
        del fields["type"]
    if _has_paths(type(event)):
        fields = bound_document(fields)
    text: str = etree.tostring(element_of(name, fields), encoding="unicode")
    return text.replace("\n", "&#10;") + "\n"


@cache
def _has_paths(kind: type[Event]) -> bool:
    return any("/" in name for name in kind.__struct_encode_fields__)
