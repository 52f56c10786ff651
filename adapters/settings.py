"""What an app's config says about a source or a sink."""

import os
import re
import stat
from functools import cache
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

import msgspec

from ..persistence.urls import SQL_SCHEMES, scheme_of, shown
from ..runtime.durations import seconds
from ..runtime.errors import ConfigError, suggest

STANDARD_STREAM = "-"

SourceKind = Literal["finite file", "followed file", "pipe", "url"]

_FORMATS = {"jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "csv": "csv", "tsv": "tsv"}
_FORMATS |= {"xml": "xml", "xes": "xes", "msgpack": "msgpack", "mpk": "msgpack", "evt": "evt"}
_FORMATS |= {"log": "log", "syslog": "syslog", "logfmt": "logfmt", "w3c": "w3c", "zeek": "w3c"}
AS_EACH_FILE = "*"
"""The format of a followed folder that states none."""
_FORMATS[AS_EACH_FILE] = "jsonl"

RECORD_FORMATS = {
    "msgpack": f"{__package__}.formats.msgpack_format:MessagePack",
    "evt": f"{__package__}.formats.evt_format:Evt",
    "log": f"{__package__}.formats.log_format:Log",
    "syslog": f"{__package__}.formats.syslog_format:Syslog",
    "logfmt": f"{__package__}.formats.log_format:Logfmt",
    "w3c": f"{__package__}.formats.w3c_format:W3c",
}
LINE_FORMATS = ("jsonl", "csv", "tsv", "log", "syslog", "logfmt", "w3c", "evt")
FORMAT_ENTRY_POINTS = "correlator.formats"


class SourceSettings(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    path: str = ""
    url: str | None = None
    channel: str = ""
    event: str | None = None
    type_field: str | None = None
    time: str | list[str] | bool | None = None
    time_format: str | None = None
    zone: str | None = None
    ambiguous: Literal["in order", "earlier", "later"] | None = None
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    pattern: str | None = None
    types: dict[str, str] = {}
    skip: str | None = None
    year: int | None = None
    format_options: dict[str, Any] = {}
    element: str | list[str] | None = None
    namespaces: dict[str, str] = {}
    records: str | None = None
    rename: dict[str, str] = {}
    convert: dict[str, str | dict[str, Any] | list[str | dict[str, Any]]] = {}
    default: dict[str, Any] = {}
    drop: list[str] = []
    follow: bool | None = None
    clock: Literal["event", "wall"] | None = None
    lateness: float | str = 0.0
    idle_after: float | str | None = None
    max_ahead: float | str = "10m"
    max_gap: float | str = "7305d"
    grace: float | str | None = None
    options: dict[str, Any] = {}
    """The other keys of a source that has a url, which its transport declares."""


class SinkSettings(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    path: str = ""
    url: str | None = None
    format: str | None = None
    channels: list[str] | None = None
    events: list[str] | None = None
    ids: bool | None = None
    time_format: str | None = None
    zone: str | None = None
    format_options: dict[str, Any] = {}
    options: dict[str, Any] = {}
    """The other keys of a sink that has a url, which its `Sink.Options` declares."""


class Form(NamedTuple):
    name: str
    gzip: bool

    @property
    def has_header(self) -> bool:
        return self.name in ("csv", "tsv")

    @property
    def has_records(self) -> bool:
        """Whether a subclass of `Format` reads and writes it."""
        return self.name not in ("jsonl", "csv", "tsv", "xml", "xes")

    @property
    def is_xml(self) -> bool:
        return self.name in ("xml", "xes")

    @property
    def delimiter(self) -> str:
        return "\t" if self.name == "tsv" else ","


def format_of(settings: SourceSettings | SinkSettings) -> Form:
    """The format that is set, or that the suffix shows. No suffix at all means JSON Lines."""
    stated, gzip = settings.format or "", settings.path.lower().endswith(".gz")
    if stated.lower().endswith(".gz"):
        stated, gzip = stated[:-3], True
    name = stated.lower() or _suffix(settings.path) or "jsonl"
    if isinstance(settings, SinkSettings):
        if name in ("out", "txt", "log") and not stated:
            name = "jsonl"  # such a suffix promises no other format
        if name == "xes":
            raise ConfigError(f"{settings.path}: XES can be read but not written; write XML or CSV")
    elif not stated and not settings.pattern and scheme_of(settings.url or "") == "syslog":
        name = "syslog"
    elif not stated and (settings.pattern or settings.types):
        name = name if name in ("syslog", "logfmt") and not settings.pattern else "log"
    elif not stated and name == "log":
        raise ConfigError(
            f"{settings.path}: say what the log holds: set the source's"
            ' format = "syslog", "logfmt", "w3c" or "jsonl", or give it a pattern'
        )
    if name in _FORMATS or ":" in stated:
        return Form(_FORMATS.get(name, stated), gzip)
    if name in _added_formats():
        return Form(name, gzip)
    raise ConfigError(
        f"{settings.path}: unknown format {name!r}{suggest(name, [*_FORMATS, *_added_formats()])}"
        if stated
        else f"{settings.path}: the suffix does not show the format; name the file .jsonl, .csv,"
        ' .tsv, .xml, .xes, .msgpack or .evt, or set the format, such as "csv"'
    )


def has_known_suffix(path: str) -> bool:
    return _suffix(path) in {*_FORMATS, *_added_formats()}


def _suffix(path: str) -> str:
    """Without the number or date that a rotation adds, as in app.csv.1 or app.csv-20260302."""
    name = PurePath(path).name.lower().removesuffix(".gz")
    return PurePath(re.sub(r"(\.[a-z]\w+)[.-]\d[\d_.-]*$", r"\1", name)).suffix[1:]


@cache
def _added_formats() -> set[str]:
    from importlib.metadata import entry_points

    return entry_points(group=FORMAT_ENTRY_POINTS).names


def source_name(settings: SourceSettings) -> str:
    """What messages and the error table call it."""
    if settings.url is not None:
        return shown(settings.url)
    return "standard input" if descriptor_of(settings) == 0 else settings.path


def source_of(name: str) -> str:
    """The source of the config, for the name of one of its files."""
    return name.partition("/")[0]


def descriptor_of(settings: SourceSettings) -> int | None:
    """The inherited file descriptor that the path stands for, if it does."""
    if settings.path in (STANDARD_STREAM, "/dev/stdin"):
        return 0
    number = settings.path.removeprefix("/dev/fd/")
    return int(number) if number != settings.path and number.isdecimal() else None


def kind_of(settings: SourceSettings) -> SourceKind:
    """A pipe that cannot be decoded a line at a time is read to its end, like a file."""
    if settings.url is not None:
        return "url"
    if settings.follow is False or not _has_plain_lines(settings):
        return "finite file"
    descriptor = descriptor_of(settings)
    try:
        mode = os.stat(settings.path if descriptor is None else descriptor).st_mode
    except OSError, OverflowError:
        mode = stat.S_IFREG
    if stat.S_ISFIFO(mode) or (descriptor is not None and stat.S_ISSOCK(mode)):
        return "pipe"
    if descriptor is not None:
        return "pipe" if stat.S_ISCHR(mode) and os.isatty(descriptor) else "finite file"
    return "followed file" if settings.follow else "finite file"


def has_plain_rows(settings: SourceSettings) -> bool:
    """Whether its rows, if they have a "type" and a "time", need no setting to be decoded."""
    return (
        format_of(settings).name == "jsonl"
        and settings.time in (None, "time")
        and settings.time_format in (None, "seconds")
        and settings.zone is None
        and settings.type_field in (None, "type")
        and settings.event is None
        and settings.records is None
        and not (has_mapping(settings) or is_table(settings))
    )


def ignores_times(settings: SourceSettings) -> bool:
    """Whether it is on the wall clock whatever its rows hold."""
    return settings.clock == "wall" or settings.time is False


def is_table(settings: SourceSettings) -> bool:
    return scheme_of(settings.url or "") in SQL_SCHEMES


def has_mapping(settings: SourceSettings) -> bool:
    return bool(settings.rename or settings.convert or settings.default or settings.drop)


def _has_plain_lines(settings: SourceSettings) -> bool:
    form, line = format_of(settings), "a\n".encode(settings.encoding or "utf-8")
    return form.name != "xes" and not form.gzip and line.endswith(b"a\n")


def check_source(settings: SourceSettings) -> None:
    """Refuse settings that no file could be read with."""
    format_of(settings)
    if problem := _problem(settings):
        raise ConfigError(f"{source_name(settings)}: {problem}")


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
    if problem := _live_problem(settings):
        return problem
    if settings.time_format is not None or settings.zone is not None:
        from .schema.times import TimeReader

        try:
            TimeReader(settings)
        except ValueError as error:
            return str(error)
    return None


def _live_problem(settings: SourceSettings) -> str | None:
    for key in ("lateness", "idle_after", "max_ahead", "max_gap", "grace"):
        try:
            seconds(getattr(settings, key) or 0)
        except ValueError as error:
            return f"{key}: {error}"
    if settings.follow and not _has_plain_lines(settings):
        return "XES, gzip, UTF-16 and UTF-32 cannot be followed"
    if settings.clock == "event" and settings.time is False:
        return 'clock = "event" needs the times that time = false turns off'
    return None
