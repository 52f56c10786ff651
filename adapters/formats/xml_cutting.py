"""Cuts a stream of XML into the elements that are events, whatever carries the bytes.

Many are parsed in one call, which also proves that they were cut at the right place. Only if that
fails is each one's end searched for, so that a malformed element costs no other.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from lxml import etree

from ...runtime.documents import local_name
from ...runtime.events import Failure
from .problems import NOT_UTF8, Unreadable, row_failure

Role = Literal["event", "container", "skipped"]

DOCTYPE = rb"<!DOCTYPE[^>\[]*+(?:\[.*?(?:\]\s*>|\Z)|>|\Z)"
_ASIDE = rb"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)|<\?.*?(?:\?>|\Z)"
_TAG_REST = rb"""(?:[^<>"']++|"[^<"]*+"|'[^<']*+')*+"""
_MARKUP = re.compile(rb"%b|%b|<(/?)([^\s<>/!?]*)%b>?" % (_ASIDE, DOCTYPE, _TAG_REST), re.DOTALL)
_DECLARATION = re.compile(rb"<\?xml\s")
_ENCODING = re.compile(rb"""encoding\s*=\s*["']([^"']*)""")
_NOTHING = b" \t\r\n" + codecs.BOM_UTF8
_ASCII = r"<a>\u0041"  # with an escape, which Python has codecs for but no file is in
_DEPTH_LIMIT = 200
_MOST_NAMES = 1000
_MOST_SEARCHES = 50
_has_own_text = etree.XPath("boolean(text()[normalize-space()])")


class Elements(NamedTuple):
    elements: list[Any]
    line_shift: int
    """What to add to an element's `sourceline` to get its line in the stream."""


class Cutter:
    """`role` is given the name of each element that is not inside an event."""

    def __init__(
        self,
        file: str,
        role: Callable[[str], Role],
        limit: int,
        encoding: str | None = None,
        is_live: bool = False,
    ) -> None:
        """`encoding` overrides the declaration. Nothing in live input stops the run."""
        self.line = 1
        self.waiting = b""
        """The start of an element whose end has not come."""
        self._open_tags: list[tuple[bytes, bytes]] = []
        """The name and start tag of each container that is open."""
        self._declaration = b""
        self._file, self._role, self._limit = file, role, limit
        self._stated, self._is_live = encoding, is_live
        self._encoding = encoding or "utf-8"
        self._may_nest = True
        self._seen: set[str] = set()  # the names of events, to find the next after a broken one
        self._searches = 0
        self._margin = b"\n"  # what came before the present element on its line

    @property
    def opening(self) -> bytes:
        """Fed to another cutter, this lets it go on from `waiting`."""
        return self._declaration + b"".join(tag for _, tag in self._open_tags)

    def feed(
        self, data: bytes, final: bool = False, was_final: bool = False
    ) -> Iterator[Elements | Failure]:
        """`was_final` says that an earlier run ended here, and took all but a last half element."""
        data, at, singly_until = self.waiting + data, 0, 0
        while markup := _MARKUP.search(data, at):
            start, end = markup.span()
            yield from self._stray(data[at:start])
            at = start
            if not final and _is_unfinished(markup):
                break
            name = markup[2]
            role = self._role(self._name(name)) if name and not markup[1] else None
            if role == "event" and at >= singly_until:
                singly_until = _last_start(data, name, at)
                if found := self._parse_many(data[at:singly_until]):
                    yield found
                    self.line += data.count(b"\n", at, singly_until)
                    at = singly_until
                    continue
            if role in ("event", "skipped"):
                if (end := self._end_of(markup, final, was_final)) < 0:
                    break
                yield from self._parse_one(data[at:end])
            else:
                yield from self._outer_markup(markup)
            self.line += data.count(b"\n", at, end)
            at = end
        else:
            if final or not data[at:].strip(_NOTHING):
                yield from self._stray(data[at:])
                at = len(data)
        self.waiting = data[at:]
        if len(self.waiting) > self._limit:
            yield self._refusal(
                f"what starts here is not closed, or is longer than the limit of"
                f" {self._limit >> 20} MiB; if it holds many events, set the source's"
                ' element = "name"',
                self.waiting[:1000],
            )
            self.line, self.waiting = self.line + self.waiting.count(b"\n"), b""
        if final and self._open_tags:
            name = self._open_tags[-1][0].decode(errors="replace")
            yield Failure(f"the input ends before </{name}>", file=self._file, line=self.line)

    def _name(self, tag: bytes) -> str:
        return tag.decode(self._encoding, "replace").rpartition(":")[2]

    def _events(self, elements: list[Any]) -> Elements | None:
        """None if any of them is no event."""
        names = set(map(local_name, {each.tag for each in elements}))
        if any(self._role(name) != "event" for name in names):
            return None
        if len(self._seen) < _MOST_NAMES:
            self._seen |= names
        return Elements(elements, self.line - 1)

    def _refusal(self, problem: str, text: bytes) -> Failure:
        if not self._is_live:
            raise Unreadable(f"{self._file}:{self.line}", problem)
        return row_failure(self._file, self.line, problem, text.decode(errors="replace"))

    def _stray(self, text: bytes) -> Iterator[Failure]:
        # Where the source names its element, the text of all others is of no interest.
        if (stray := text.lstrip(_NOTHING)) and not (self._open_tags and self._skips_text()):
            line = self.line + text.count(b"\n", 0, len(text) - len(stray))
            yield row_failure(self._file, line, "there is text outside any event", stray)
        if b"\n" in text:
            self.line += text.count(b"\n")
            self._margin = text[text.rindex(b"\n") :]

    def _skips_text(self) -> bool:
        return self._role("") == "container"

    def _outer_markup(self, markup: re.Match[bytes]) -> Iterator[Failure]:
        text, name = markup[0], markup[2]
        problem = None
        if text.startswith(b"<!DOCTYPE") and re.search(rb"<!(ENTITY|ATTLIST)", text):
            yield self._refusal(
                "a DOCTYPE that defines entities or attributes is not read; write the values out"
                " and remove it",
                text,
            )
        elif _is_unfinished(markup) or not text.endswith(b">") or name == b"":
            problem = "the markup is malformed or is not closed"
        elif _DECLARATION.match(text):
            if self._open_tags:
                problem = "a new document starts before the last one is closed"
            self._declaration, self._open_tags = text, []
            try:
                self._encoding = self._stated or declared_encoding(text)
            except LookupError as error:
                yield self._refusal(str(error), text)
        elif text.startswith(b"<![CDATA[") and not self._skips_text():
            problem = "there is text outside any event"
        elif markup[1]:
            if self._open_tags and self._open_tags[-1][0] == name:
                self._open_tags.pop()
            else:
                problem = "this end tag closes nothing that is open"
        elif name and not text.endswith(b"/>"):
            if len(self._open_tags) == _DEPTH_LIMIT:
                yield self._refusal("the elements are nested too deeply", text)
                self._open_tags = []
            self._open_tags.append((name, re.sub(rb"\s", b" ", text)))
        if problem:
            yield row_failure(self._file, self.line, problem, text)

    def _parse(self, data: bytes) -> list[Any]:
        """The open tags go around it for their namespaces. Raises XMLSyntaxError."""
        parts = [*(tag for _, tag in self._open_tags), b"<_>", data, b"</_>"]
        parts += [b"</%b>" % name for name, _ in reversed(self._open_tags)]
        text = b"".join(parts)
        parent = etree.fromstring(as_utf8(text, self._encoding), _parser())
        for _ in self._open_tags:
            [parent] = parent
        if _has_own_text(parent):
            raise ValueError("there is text outside any event")
        return list(parent)

    def _parse_many(self, data: bytes) -> Elements | None:
        if not data:
            return None
        if b"<?xml" in data:  # One document after another.
            if not self._declaration or self._open_tags or b"<![CDATA[" in data:
                return None
            data = data.replace(self._declaration, b"\n" * self._declaration.count(b"\n"))
        try:
            return self._events(self._parse(data))
        except etree.XMLSyntaxError, ValueError:
            return None

    def _parse_one(self, data: bytes) -> Iterator[Elements | Failure]:
        try:
            elements = self._parse(data)
        except (etree.XMLSyntaxError, ValueError) as error:
            yield self._failure(data, error)
        else:
            if found := self._events(elements):
                yield found

    def _failure(self, data: bytes, error: Exception) -> Failure:
        line = getattr(error, "lineno", 1)
        problem = re.sub(r",? line \d+(, column \d+)?", "", getattr(error, "msg", str(error)))
        if re.search(r"mismatch: .* and _$", problem):
            line, problem = 1, f"<{problem.split()[-3]}> is not closed"
        elif "Excessive depth" in problem:
            problem = "the elements are nested too deeply"
        cause = f"the XML is malformed: {problem.strip()}"
        if isinstance(error, UnicodeError):
            cause = f"the text does not have the encoding {self._encoding!r}"
        elif "encoding" in problem:
            cause = NOT_UTF8
        text = data.decode(self._encoding, "replace")
        return row_failure(self._file, self.line + line - 1, cause, text)

    def _end_of(self, start_tag: re.Match[bytes], final: bool, was_final: bool) -> int:
        """Where the element ends, or the next begins if it is not closed. -1 if that is to come."""
        data, name = start_tag.string, start_tag[2]
        if start_tag[0].endswith(b"/>"):
            return start_tag.end()
        outer = self._open_tags[-1][0] if self._open_tags else name
        depth, restart = 1, len(data)
        for found in _tags_named(name, outer).finditer(data, start_tag.end()):
            if found[2] == name and found[1]:
                depth -= 1
                if depth == 0:
                    return found.end()
            elif found[2] == name or (found[1] and found[2]) or _DECLARATION.match(found[0]):
                if not self._may_nest:
                    return self._next_event(start_tag, found.start())
                depth += found[2] == name and not found[0].endswith(b"/>")
                restart = min(restart, found.start())
        is_overdue = final or was_final or len(data) - start_tag.start() > self._limit
        if is_overdue or self._is_live:
            self._searches += not self._is_live
            if self._searches > _MOST_SEARCHES:
                raise Unreadable(f"{self._file}:{self.line}", "event after event is not closed")
            restart = self._next_event(start_tag, restart)
            # A stream cannot wait to be sure, so there the layout of its lines decides.
            if restart < len(data) and (is_overdue or data.endswith(self._margin, 0, restart)):
                self._may_nest = False  # Or many such elements would take quadratic time.
                return restart
        return len(data) if final else -1

    def _next_event(self, start_tag: re.Match[bytes], end: int) -> int:
        """Where the first element starts whose name an earlier event had; else `end`."""
        tags = _MARKUP.finditer(start_tag.string, start_tag.end(), end)
        starts = (tag for tag in tags if tag[2] and not tag[1])
        return next((tag.start() for tag in starts if self._name(tag[2]) in self._seen), end)


@cache
def _parser() -> Any:
    """It is never shown a DOCTYPE, so there is no entity to expand and nothing to fetch."""
    return etree.XMLParser(
        resolve_entities=False,
        no_network=True,
        remove_blank_text=True,
        remove_comments=True,
        remove_pis=True,
        collect_ids=False,
    )


def as_utf8(data: bytes, encoding: str, errors: str = "strict") -> bytes:
    return data if encoding == "utf-8" else data.decode(encoding, errors).encode()


def declared_encoding(declaration: bytes) -> str:
    """Raises LookupError. A declaration that could be read as ASCII is not in UTF-16."""
    stated = _ENCODING.search(declaration)
    name = stated[1].decode(errors="replace") if stated else "utf-8"
    with suppress(ValueError):
        if codecs.lookup(name).name.startswith("utf-"):
            return "utf-8"
        if _ASCII.encode().decode(name, "replace") == _ASCII:
            return name
    raise LookupError(f"the text is not in the encoding that it declares, {name!r}")


@lru_cache(maxsize=256)
def _tags_named(*names: bytes) -> re.Pattern[bytes]:
    either = b"|".join(map(re.escape, names))
    return re.compile(rb"%b|<(/?)(%b)(?=[\s/>])%b>" % (_ASIDE, either, _TAG_REST), re.DOTALL)


def _is_unfinished(markup: re.Match[bytes]) -> bool:
    text, data = markup[0], markup.string
    if text.startswith(b"<!DOCTYPE") and b"[" in text:
        return re.search(rb"\]\s*>\Z", text) is None
    for opening, closing in (b"<!--", b"-->"), (b"<![CDATA[", b"]]>"), (b"<?", b"?>"):
        if text.startswith(opening):
            return not text.endswith(closing, len(opening))
    return not text.endswith(b">") and data.find(b"<", markup.end()) < 0


def _last_start(data: bytes, name: bytes, first: int) -> int:
    """Where the last start tag with that name begins; `first` if there is no later one."""
    at = len(data)
    while (at := data.rfind(b"<" + name, first, at)) > first:
        if data[at + len(name) + 1 : at + len(name) + 2] in (b">", b" ", b"/", b"\n", b"\r", b"\t"):
            break
    return at
