"""Turns a broker's messages into few deliveries, each message with the fields that it came with."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from ...runtime.errors import ConfigError
from ..settings import SourceSettings, format_of
from .transport import Received

Fields = Mapping[str, Any]

_JOINED_BYTES = 1 << 20
_encode = msgspec.json.Encoder().encode
_decode_number = msgspec.json.Decoder(int | float | bool).decode


class Bundler:
    """With a `payload_field`, a message is one value and not a document."""

    def __init__(self, source: SourceSettings, payload_field: str | None = None) -> None:
        self._is_json = format_of(source).name == "jsonl"
        self._payload_field = payload_field
        if payload_field and source.format:
            raise ConfigError("with a payload_field a message is one value, and has no format")

    def bundle(
        self, payloads: Sequence[bytes], fields: Sequence[Fields] | None
    ) -> list[tuple[Received, int]]:
        """Each delivery, with how many of the messages it and those before it cover."""
        if name := self._payload_field:
            pairs = zip(payloads, fields or [{}] * len(payloads), strict=True)
            payloads, fields = [_value_row(name, *pair) for pair in pairs], None
        return self._join(payloads, fields)

    def _join(
        self, payloads: Sequence[bytes], fields: Sequence[Fields] | None
    ) -> list[tuple[Received, int]]:
        if self._is_json and (joined := _as_lines(payloads)) is not None:
            if fields is not None:
                joined = b"\n".join(map(_with_fields, joined.split(b"\n"), fields))
            return [(Received(joined), len(payloads))]
        if self._is_json and len(payloads) > 1:
            half = len(payloads) // 2
            first = self._join(payloads[:half], fields and fields[:half])
            second = self._join(payloads[half:], fields and fields[half:])
            return first + [(each, half + count) for each, count in second]
        return [
            (Received(payload, fields=fields[at] if fields else None), at + 1)
            for at, payload in enumerate(payloads)
        ]


def _as_lines(payloads: Sequence[bytes]) -> bytes | None:
    """If each looks like a JSON object on one line."""
    joined, gaps = b"\n".join(payloads), len(payloads) - 1
    if len(joined) > _JOINED_BYTES:
        return None
    if not joined.endswith(b"}") or b"\n" in b"".join(payloads):  # quicker than to count them
        joined = b"\n".join(map(bytes.strip, payloads))
        if joined.count(b"\n") != gaps:
            return None
    is_whole = joined.startswith(b'{"') and joined.endswith(b"}")
    return joined if is_whole and joined.count(b'}\n{"') == gaps else None


def _with_fields(line: bytes, fields: Fields) -> bytes:
    """Of two equal keys the later counts, so a payload cannot pass for another sender's."""
    return b"%b,%b" % (line[:-1], _encode(fields)[1:]) if fields else line


def _value_row(name: str, payload: bytes, fields: Fields) -> bytes:
    if not payload:
        return b""
    try:
        value: Any = payload.decode().strip()
    except UnicodeDecodeError:
        return payload  # for the error table
    with suppress(msgspec.DecodeError):
        value = _decode_number(payload)
    return _encode({name: value, **fields})
