"""Fills the URL, headers and body of a call from an event, whose text stays text in each."""

import re
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any
from urllib.parse import quote

import msgspec

from ...runtime.errors import ConfigError
from ..endpoints import endpoint_of
from ..formats.problems import RowError
from ..placeholders import Row, Text, filler
from ..settings import SinkSettings
from .client import Call

_FORM = "application/x-www-form-urlencoded"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\0-\x08\n-\x1f\x7f]")

_percent = partial(quote, safe="")


class CallTemplate:
    def __init__(self, settings: SinkSettings, options: Any) -> None:
        rest = endpoint_of(settings, options, (80, 443)).rest.partition("#")[0]
        path, mark, query = rest.partition("?")
        self._segments, self._query = list(map(Text, (path or "/").split("/"))), Text(mark + query)
        self._method = options.method
        for name, value in options.headers.items():
            if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(value):
                raise ConfigError(f"the header {name!r} has a character that no header can have")
        headers = {name.lower(): value for name, value in options.headers.items()}
        self._media_type = headers.pop("content-type", None) or options.content_type
        self._headers = {name: Text(value) for name, value in headers.items()}
        texts = [*self._segments, self._query, *self._headers.values()]
        self.has_places = any(text.names for text in texts)
        self._body = None
        if options.body is not None:
            if settings.format is not None or settings.ids is not None:
                raise ConfigError('a body takes the place of format and ids; write "{_id}" in it')
            usual = "text/plain; charset=utf-8" if type(options.body) is str else "application/json"
            self._media_type = self._media_type or usual
            self._body = _body_filler(options.body, self._media_type.lower())

    def fill(self, row: Row, key: str, events: bytes, media_type: str) -> Call:
        """`events` is the body unless there is a template for one. Raises RowError."""
        path = "/".join([_segment(each, row) for each in self._segments])
        headers, body = {"idempotency-key": key}, None
        if self._body is not None or self._method not in ("GET", "DELETE"):
            body = events if self._body is None else self._body(row)
            headers["content-type"] = self._media_type or media_type
        for name, text in self._headers.items():
            if _CONTROL.search(value := text.fill(row)):
                raise RowError(f"the header {name} would have a line end or control character")
            headers[name] = value.encode().decode("latin-1")  # so that it is sent as UTF-8
        return Call(self._method, path + self._query.fill(row, _percent), headers, body)


def _segment(text: Text, row: Row) -> str:
    filled = text.fill(row, _percent)
    if text.names and filled in ("", ".", ".."):  # no escape stops a server from resolving these
        raise RowError(f"{{{text.names[0]}}} is {filled!r}, which would lead to another path")
    return filled


def _body_filler(body: Any, media_type: str) -> Callable[[Row], bytes]:
    if isinstance(body, str):
        if "json" in media_type or re.match(r'\s*\[?\s*\{\s*"', body):
            raise ConfigError('write a JSON body as a table: body = { text = "{field}" }')
        is_markup = "xml" in media_type or "html" in media_type
        text, escaping = Text(body), _percent if _FORM in media_type else str
        return lambda row: text.fill(row, escape if is_markup else escaping).encode()
    if "json" in media_type:
        fill = filler(body)
        return lambda row: msgspec.json.encode(fill(row))
    if _FORM not in media_type or type(body) is not dict or {*map(type, body.values())} - {str}:
        raise ConfigError(f"a table is sent as JSON or, if its values are all text, as {_FORM}")
    pairs = [(_percent(name), Text(value)) for name, value in body.items()]
    return lambda row: "&".join(f"{n}={_percent(text.fill(row))}" for n, text in pairs).encode()
