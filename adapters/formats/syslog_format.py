"""Syslog: its frames, its folded repeats, and the year and time that a line may leave out."""

import re
import time
from functools import lru_cache
from typing import Any

from ...persistence.urls import scheme_of
from ..schema.years import latest_year, years_on
from ..settings import SourceSettings
from .format import Row
from .log_format import Log, without_holes
from .syslog_header import MONTHS, parse

MOST_REPEATS = 100_000
_MOST_AT_ONCE = 1_000_000
"""Repeats in the records of one cut, which are in memory together."""
MOST_BYTES = 256 << 10
"""Of a message from the network."""
_HOSTS_KEPT = 32

COUNT = re.compile(rb"([1-9]\d{0,6}) (?=<)")
_NEXT_FRAME = re.compile(rb"\n" + COUNT.pattern)
_FOLDED = re.compile(
    r" ?(?:message repeated (?P<count>\d+) times: \[ ?(?P<message>.*)\]"
    r"|(?:--- )?[Ll]ast message (?:'.{0,20}' )?repeated (?P<again>\d+) times?"
    r"(?: ---|, suppressed by .*|\.)?)",
    re.ASCII | re.DOTALL,
)
_DAEMONS = (None, "syslogd", "rsyslogd", "syslog-ng")
_NOTE = re.compile(r"-- .* --$|Timestamp +\(process\)\[PID\]")  # of journalctl, and of log show


class Syslog(Log):
    """Its state is the year, month and time of the last line, and the last line of each host."""

    other_type = "Syslog"
    _repeats = 0

    def __init__(self, settings: SourceSettings, options: Any) -> None:
        super().__init__(settings, options)
        self._lines_stand_alone = settings.year is None
        # Only the transport that receives a message can give it the time of its arrival.
        self._needs_stamp = scheme_of(settings.url or "") != "syslog"

    def cut(self, data: bytes, ends: bool) -> list[bytes]:
        records, at, self._repeats = list[bytes](), 0, 0
        while True:
            while count := COUNT.match(data, at):
                end = count.end() + int(count[1])
                if end > len(data):
                    return records + [data[at:]] * ends
                while data.startswith((b"\n", b"\r\n"), end):
                    end += 1
                records.append(data[at : (at := end)])
            if (frame := _NEXT_FRAME.search(data, at)) is None:
                return records + super().cut(data[at:], ends)
            records += super().cut(data[at : (at := frame.start() + 1)], True)

    def decode(self, record: bytes) -> Row | list[Row] | None:
        if record[:1].isdigit() and (count := COUNT.match(record)):
            record = record[count.end() :]
            if int(count[1]) > MOST_BYTES >= len(record) and not self._needs_stamp:
                raise ValueError(f"the message is longer than the limit of {MOST_BYTES >> 10} KiB")
            if not len(record.rstrip(b"\r\n")) <= int(count[1]) <= len(record):
                raise ValueError(f"the frame has {len(record)} bytes, and says {int(count[1])}")
        line = record.decode(errors="backslashreplace").rstrip("\r\n")
        if "\0" in line:
            line = without_holes(line)
        if (state := self.state) is None or len(state) == 2:  # Release 0.1 stored the first two.
            state = self.state = [*(state or (None, None)), None, {}]
        if (row := parse(line, self._needs_stamp)) is None:
            if not line.strip() or _NOTE.match(line) or (self._skip and self._skip.search(line)):
                return None
            state[3].clear()  # It may be the line that the next one repeats.
            raise ValueError("the line is not syslog; to pass over such lines, set skip")
        stamp = row["time"] or state[2]
        state[2] = stamp = self._dated(stamp) if stamp and stamp[0] > "9" else stamp
        message, repeats = row["message"], None
        if message and " repeated " in message and (fold := _FOLDED.fullmatch(message)):
            line, row, repeats = self._unfolded(line, row, fold)
        if len(lines := state[3]) > _HOSTS_KEPT:
            del lines[next(iter(lines))]
        lines[row["host"] or ""] = lines[""] = line
        if self._skip and self._skip.search(line):
            return None
        row["time"] = stamp
        if self._types:
            self._add_type(row, row["message"])
        if repeats is None:
            return row
        if repeats > MOST_REPEATS:
            raise ValueError(f"the line stands for more than the limit of {MOST_REPEATS:,} repeats")
        if self._repeats + repeats > _MOST_AT_ONCE:
            raise ValueError(f"the lines here stand for over {_MOST_AT_ONCE:,} repeats in all")
        self._repeats += repeats
        return [row.copy() for _ in range(repeats)]

    def _look_ahead(self, records: list[bytes]) -> None:
        """Lines with no time at the very start take that of the first that has one."""
        self._lines_stand_alone &= not (records and COUNT.match(records[0]))
        for record in records if self.state is None else ():
            line = COUNT.sub(b"", record, 1).decode(errors="replace")
            if (row := parse(line)) and row["time"]:
                self.state = [None, None, row["time"], {}]
                return

    def _unfolded(self, line: str, row: Row, fold: re.Match[str]) -> tuple[str, Row, int | None]:
        """The line that a fold repeats, its row, and how many times."""
        earlier = self.state[3].get(row["host"] or "", "")
        before = parse(earlier, self._needs_stamp) or {}
        if (inner := _FOLDED.fullmatch(before.get("message") or "")) and inner["count"]:
            before["message"] = inner["message"]
        if fold["count"]:
            message, whole = fold["message"], before.get("message") or ""
            # rsyslog quotes at most 800 bytes of the message.
            if len(message.encode()) >= 799 and whole.startswith(message):
                return earlier, before, int(fold["count"])
            return line, row | {"message": message}, int(fold["count"])
        if row["program"] not in (*_DAEMONS, before.get("program")):
            return line, row, None  # A program speaks of its own output.
        if not before:
            raise ValueError("the line that this one repeats is not among those before it")
        return earlier, before, int(fold["again"])

    def _dated(self, stamp: str) -> str:
        year, state = self.settings.year, self.state
        month, day, latest = _day(stamp[:6], time.time() // 60)
        if year is not None and month != state[1]:
            state[:2] = (state[0] or year) + years_on(state[1] or month, month), month
        return f"{latest if year is None else state[0]}{day}{stamp[7:]}"


@lru_cache(maxsize=512)
def _day(text: str, minute: float) -> tuple[int, str, int]:
    """Its month, its part of an ISO time, and its latest year as of that minute."""
    month, day = MONTHS.index(text[:3]) + 1, int(text[4:])
    return month, f"-{month:02}-{day:02}T", latest_year(month, day)
