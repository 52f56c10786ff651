"""Reads a process log as steps in time order, with the readers that an app's sources use."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, cast

from msgspec import field
from msgspec.structs import force_setattr, replace

from ..adapters.files.content import Content
from ..adapters.files.input import FileInput
from ..adapters.formats.csv_header import find_header
from ..adapters.formats.names import find_column
from ..adapters.formats.problems import quote, shorten
from ..adapters.formats.reader import LINE_LIMIT, Source
from ..adapters.schema.blocks import BlockDecoder
from ..adapters.schema.times import TimeReader
from ..adapters.settings import SourceSettings, check_source, format_of
from ..runtime.errors import ConfigError, suggest
from ..runtime.events import Event, EventTypes, Failure

_FAILURES_SHOWN = 10

# The first of each is the name in XES. The others are also known with _ or nothing for a space.
_USUAL = {
    "case": ["case:concept:name", "case id", "case", "case key"],
    "activity": ["concept:name", "activity", "activity name"],
    "lifecycle": ["lifecycle:transition", "lifecycle"],
    "time": [
        *("time:timestamp", "complete timestamp", "timestamp", "event time"),
        *("end timestamp", "end time", "end date", "time"),
    ],
    "start": ["start_timestamp", "start timestamp"],
}
_SETTING = re.compile(
    r"(?:(?<=set )the (?:source's )?|\b(?=time_format))(time_format|encoding|format)( =)?"
)


class Columns(NamedTuple):
    """Those that the user has named."""

    case: str | None
    activity: str | None
    lifecycle: str | None
    start: str | None


class Step(Event):
    case: str
    activity: str
    lifecycle: str = ""
    start: float | None = field(name="no column: start", default=None)


class ProcessLog:
    def __init__(self, source: SourceSettings, columns: Columns) -> None:
        self.failed = 0
        self.first_failures: list[Failure] = []
        self.columns_used: dict[str, str] = {}  # by role, if the log has a header
        self._source, self._columns = source, columns

    def steps(self) -> Iterator[Sequence[Step]]:
        """A batch at a time. Raises ConfigError."""
        try:
            yield from self._steps()
        except ConfigError as error:
            raise ConfigError(_with_options(str(error))) from None

    def _steps(self) -> Iterator[Sequence[Step]]:
        check_source(self._source)
        source, names = self._source, {role: usual[0] for role, usual in _USUAL.items()}
        given = {role: name for role, name in self._columns._asdict().items() if name}
        if format_of(source).has_header:
            found = _find_columns(source, given)
            source = replace(source, time=source.time or found.get("time"))
            names |= found
            self.columns_used = found
        else:
            names |= given
        del names["time"]
        if len(set(names.values())) < len(names):
            raise ConfigError(
                "--case, --activity, --lifecycle and --start each need their own column"
            )
        unused = list(given)
        kind = _bound_to(names, TimeReader(source))
        types = EventTypes([kind])
        decode = BlockDecoder(types).decode
        with closing(FileInput({"log": source}, None, None, fingerprint=False)) as files:
            files.prepare(types, {"log": [kind]}, {"log": kind})
            if files.untimed:
                raise ConfigError(f"{source.path} has no times; name them with --time")
            while (batch := files.next_batch()) is not None:
                self._note(batch.failures)
                for decoded in map(decode, batch.blocks):
                    self._note(decoded.failures)
                    steps = cast(list[Step], decoded.events)
                    unused = [r for r in unused if all(getattr(s, r) in (None, "") for s in steps)]
                    yield steps
        for role in unused:
            raise ConfigError(f"{source.path}: no event has a {given[role]!r} for --{role}")

    def _note(self, failures: list[Failure]) -> None:
        self.failed += len(failures)
        shown = failures[: _FAILURES_SHOWN - len(self.first_failures)]
        self.first_failures += [replace(each, cause=_with_options(each.cause)) for each in shown]


def _with_options(message: str) -> str:
    """The readers speak of the settings of a config."""
    return _SETTING.sub(lambda found: f"--{found[1].replace('_', '-')}", message)


def _bound_to(names: dict[str, str], clock: TimeReader) -> type[Step]:
    class LogRow(Step):
        case: str = field(name=names["case"])
        activity: str = field(name=names["activity"])
        lifecycle: str = field(name=names["lifecycle"], default="")
        start_text: str = field(name=names["start"], default="")

        def __post_init__(self) -> None:
            """What it raises is reported with the row's line."""
            if not (self.case.strip() and self.activity.strip()):
                raise ValueError(f"the row has no {'activity' if self.case.strip() else 'case'}")
            if self.start is None and self.start_text.strip():
                [start] = clock.seconds([self.start_text])
                if start > self.time:
                    raise ValueError("the activity starts after it is completed")
                force_setattr(self, "start", start)

    return LogRow


def _find_columns(source: SourceSettings, given: dict[str, str]) -> dict[str, str]:
    """The column of each role that the header has one for."""
    wanted = {
        role: [name.replace(" ", space) for name in usual for space in (" ", "_", "")]
        for role, usual in _USUAL.items()
    }
    wanted |= {role: [name] for role, name in given.items()}
    if isinstance(source.time, list):
        wanted["time"] = source.time
    with closing(Content(source)) as content:
        head = content.read(content.text_start, min(content.size, LINE_LIMIT // 4))
        names = [name for each in wanted.values() for name in each]
        header = find_header(Source(source, content.name, fields=names), head, True)
    if header is None:
        return {}
    found: dict[str, str] = {}
    for role, names in wanted.items():
        # Beside any other time, a "Start Date" may well be the case's.
        if role == "start" and role not in given and found.get("time", "")[:3].lower() == "end":
            names.append("start" + found["time"][3:])
        column = next(filter(None, (find_column(name, header.columns) for name in names)), None)
        place = f"{content.name}:{header.line}"
        if column is not None:
            found[role] = column
        elif role in given:
            hint = suggest(given[role], header.columns)
            raise ConfigError(f"{place}: no column {given[role]!r} for --{role}{hint}")
        elif role in ("case", "activity") or (role == "time" and not source.time):
            raise ConfigError(
                f"{place}: no column has a usual name for the {role}; give --{role} one of"
                f" {shorten(', '.join(map(quote, header.columns)))}"
            )
    return found
