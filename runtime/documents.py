"""An XML element as nested dicts, which is how rows of every format are held, and the reverse.

A child is under its name without the namespace, and several of one name make a list. An attribute
is under "@name". An element with neither is its text, which otherwise is under "#text".
"""

import re
from functools import lru_cache
from typing import Any

TEXT = "#text"
ANY_NAME = "field"
"""`<field name="a b">` stands for an element whose name XML does not allow."""

_NIL = "{http://www.w3.org/2001/XMLSchema-instance}nil"


def local_name(tag: str) -> str:
    return tag.rpartition("}")[2]


def value_of(element: Any) -> Any:
    if len(element) or element.keys():
        return None if element.get(_NIL) in ("true", "1") else fields_of(element, {})
    return (element.text or "").strip()


def fields_of(element: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """Fills `fields`. The element holds no comments or processing instructions."""
    for name, text in element.items():
        fields["@" + local_name(name)] = text
    if (text := element.text) and not text.isspace():
        fields[TEXT] = ("".join(element.itertext()) if len(element) else text).strip()
    value: Any
    for child in element:
        name = child.tag
        if "}" in name:
            name = local_name(name)
        if child.keys():
            value = value_of(child)
            if name == ANY_NAME and value and "@name" in value:
                name = value.pop("@name")
                value = value if value.keys() - {TEXT} else value.get(TEXT, "")
        elif len(child):
            value = fields_of(child, {})
        else:
            value = (child.text or "").strip()
        if name not in fields:
            fields[name] = value
        elif type(fields[name]) is list:
            fields[name].append(value)
        else:
            fields[name] = [fields[name], value]
    return fields


def element_of(name: str, fields: dict[str, Any]) -> Any:
    """`fields` holds only what JSON can. Raises ValueError for characters that XML cannot hold."""
    from lxml import etree

    root = etree.Element(name if is_xml_name(name) else "event")
    _fill(root, fields, etree.SubElement)
    return root


def text_of(value: Any) -> str:
    """A value as XPath spells it, so that 221, 221.0 and "221" are the same."""
    if type(value) is bool:
        return "true" if value else "false"
    return str(int(value) if type(value) is float and value.is_integer() else value)


@lru_cache(maxsize=4096)
def is_xml_name(name: str) -> bool:
    from lxml import etree

    try:
        return bool(re.fullmatch(r"[^{}]+", name) and etree.QName(name).text)
    except ValueError:
        return False


def _fill(element: Any, value: Any, add: Any) -> None:
    if type(value) is not dict:
        if not isinstance(value, list | tuple):
            element.text = text_of(value)
            return
        value = {"item": value}
    for key, part in value.items():
        name = str(key)
        if part is None:
            continue
        is_plain = not isinstance(part, dict | list | tuple)
        if is_plain and name == TEXT:
            element.text = text_of(part)
        elif is_plain and name[:1] == "@" and is_xml_name(name[1:]):
            element.set(name[1:], text_of(part))
        else:
            for item in part if isinstance(part, list | tuple) else (part,):
                child = (
                    add(element, name) if is_xml_name(name) else add(element, ANY_NAME, name=name)
                )
                if item is None:
                    child.set(_NIL, "true")
                else:
                    _fill(child, item, add)
