"""Which elements of XML input are events, as its first ones show."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from lxml import etree

from ...runtime.documents import local_name
from .names import fold
from .problems import RowError
from .xml_cutting import DOCTYPE, as_utf8, declared_encoding

_OF_A_SCHEMA = {"schemalocation", "nonamespaceschemalocation"}
_PROLOG = re.compile(rb"(?:[^<]++|<\?.*?\?>|<!--.*?-->|%b)*+" % DOCTYPE, re.DOTALL)


class Layout(NamedTuple):
    """Other elements are events."""

    containers: frozenset[str] = frozenset()
    skipped: frozenset[str] = frozenset()
    is_empty: bool = False
    """If so, it shows nothing of the next message."""


class Clues(NamedTuple):
    """Names that the app uses. The times and fields are folded."""

    events: Collection[str]
    parts: Collection[str]
    """The children of an event that paths lead through."""
    times: Collection[str]
    fields: Collection[str]


def find_layout(head: bytes, encoding: str | None, clues: Clues, is_all: bool) -> Layout | None:
    """None if more input must come to tell, and may. Raises RowError if it is ambiguous."""
    prolog = _PROLOG.match(head)
    assert prolog
    with suppress(LookupError):  # Reported with its line when it is met again.
        encoding = encoding or declared_encoding(prolog[0].partition(b"?>")[0])
    parser = etree.XMLPullParser(
        ("start", "end"),
        recover=True,
        resolve_entities=False,
        remove_comments=True,
        remove_pis=True,
    )
    with suppress(etree.XMLSyntaxError):
        parser.feed(as_utf8(head[prolog.end() :], encoding or "utf-8", "replace"))
    seen = list(parser.read_events())
    if not seen:
        return Layout(is_empty=True) if is_all else None
    closed = {element for action, element in seen if action == "end"}
    return _Survey(seen[0][1], closed, clues, is_all).layout()


class _Survey:
    def __init__(self, root: Any, closed: set[Any], clues: Clues, is_all: bool) -> None:
        self._root, self._closed, self._clues, self._is_all = root, closed, clues, is_all
        present = {name for element in root.iter("*") for name in _own_names(element)}
        # An event is known by its time, or failing that by any name that the app uses.
        self._marks = present.intersection(clues.times) or present.intersection(clues.fields)

    def layout(self) -> Layout | None:
        containers: set[str] = set()
        skipped: set[str] = set()
        element = self._root
        if self._is_empty(element):
            names = frozenset(map(_name, element.iter("*")))
            return Layout(names, is_empty=True) if self._is_all else None
        while self._is_container(element):
            containers.add(_name(element))
            holders = self._holders(element)
            element = holders[0]
            # What comes before the first event is a heading, unless events have that name too.
            before = set(map(_name, element.itersiblings("*", preceding=True)))
            skipped |= before - set(map(_name, holders))
        if _name(element) in containers:
            raise self._ambiguity(element.getparent(), element)
        is_sure = self._is_all or self._is_named(element) or self._root in self._closed
        return Layout(frozenset(containers), frozenset(skipped)) if is_sure or containers else None

    def _is_empty(self, root: Any) -> bool:
        """Whether it is an export that found no event."""
        return not "".join(root.itertext()).strip() and not any(
            self._is_named(each) or {fold(local_name(key)) for key in each.attrib} - _OF_A_SCHEMA
            for each in root.iter("*")
        )

    def _is_named(self, element: Any) -> bool:
        return _name(element) in self._clues.events or fold(_name(element)) == "event"

    def _holders(self, element: Any) -> list[Any]:
        """The children that are events, or hold some."""
        return [
            child
            for child in element.iterchildren("*")
            if (len(child) or child.keys())
            and (
                self._is_named(child)
                or not self._marks
                or any(not self._marks.isdisjoint(_own_names(each)) for each in child.iter("*"))
            )
        ]

    def _is_container(self, element: Any) -> bool:
        if self._is_named(element):
            return False
        holders, names = self._holders(element), _own_names(element)
        if not holders:
            return False
        has_own = not names.isdisjoint(self._marks) if self._marks else len(holders) < len(element)
        if any(fold(_name(child)) == "event" for child in holders):
            return True
        if any(_name(child) in self._clues.parts for child in element):
            return False
        if len(holders) > 1:
            repeats = self._marks or len(set(map(_name, holders))) < len(holders)
            if has_own and repeats and not all(map(self._is_named, holders)):
                raise self._ambiguity(element, holders[0])
            return bool(repeats) or not has_own
        if has_own:
            return False
        is_wrapper = len(element) == 1 and names.isdisjoint(self._clues.fields)
        if names - _OF_A_SCHEMA and _own_names(holders[0]).isdisjoint(self._clues.fields):
            is_wrapper = False  # Its attributes may be the event's data.
        if element not in self._closed and not self._is_all:
            is_wrapper = False  # Its other children may be yet to come.
        return is_wrapper or self._is_named(holders[0]) or self._is_container(holders[0])

    def _ambiguity(self, outer: Any, inner: Any) -> RowError:
        return RowError(
            f"both <{_name(outer)}> and the <{_name(inner)}> in it could be the event;"
            f' set the source\'s element = "{_name(outer)}" or element = "{_name(inner)}"'
        )


def _name(element: Any) -> str:
    return local_name(element.tag).rpartition(":")[2]


def _own_names(element: Any) -> set[str]:
    """Of its attributes, and of the children that hold only text."""
    leaves = (
        _name(child)
        for child in element.iterchildren("*")
        if not len(child) and (not child.keys() or (child.text or "").strip())
    )
    return set(map(fold, (*map(local_name, element.keys()), *leaves)))
