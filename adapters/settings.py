"""What an app's config says about a source or a sink."""

from pathlib import PurePath
from typing import Literal, NamedTuple

import msgspec

from ..runtime.errors import ConfigError, suggest

STANDARD_STREAM = "-"

_FORMATS = {"jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "csv": "csv", "tsv": "tsv"}


class SourceSettings(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    path: str
    channel: str = ""
    event: str | None = None
    type_field: str | None = None
    time: str | list[str] | bool | None = None
    time_format: str | None = None
    zone: str | None = None
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None


class SinkSettings(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    path: str
    format: str | None = None
    channels: list[str] | None = None
    events: list[str] | None = None


class Format(NamedTuple):
    name: str
    gzip: bool

    @property
    def delimiter(self) -> str:
        return "\t" if self.name == "tsv" else ","


def format_of(settings: SourceSettings | SinkSettings) -> Format:
    """The format that is set, or that the suffix shows. No suffix at all means JSON Lines."""
    file = PurePath(settings.path).name.lower()
    stated = (settings.format or "").lower()
    name = stated.removesuffix(".gz") or PurePath(file.removesuffix(".gz")).suffix[1:] or "jsonl"
    if name in ("out", "txt", "log") and not stated and isinstance(settings, SinkSettings):
        name = "jsonl"  # such a suffix promises no other format
    if name not in _FORMATS:
        raise ConfigError(
            f"{settings.path}: unknown format {name!r}{suggest(name, _FORMATS)}"
            if stated
            else f"{settings.path}: the suffix does not show the format;"
            ' name the file .jsonl, .csv or .tsv, or set format = "jsonl", "csv" or "tsv"'
        )
    return Format(_FORMATS[name], gzip=file.endswith(".gz") or stated.endswith(".gz"))


def check_source(settings: SourceSettings) -> None:
    """Refuse settings that no file could be read with."""
    format_of(settings)
    if problem := _problem(settings):
        raise ConfigError(f"{settings.path}: {problem}")


def _problem(settings: SourceSettings) -> str | None:
    if settings.time in (True, "", []):
        return "time is the name of a column, a list of names, or false"
    if settings.delimiter is not None and (
        len(settings.delimiter) != 1 or settings.delimiter in '"\r\n'
    ):
        return f"delimiter is one character other than a quote, not {settings.delimiter!r}"
    if settings.encoding is not None:
        try:
            "".encode(settings.encoding)
        except LookupError:
            return f'unknown encoding {settings.encoding!r}; use a name such as "cp1252"'
    if settings.time_format is not None or settings.zone is not None:
        from .times import TimeReader

        try:
            TimeReader(settings)
        except ValueError as error:
            return str(error)
    return None
