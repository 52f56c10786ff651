"""Logs the entries of the error table. Those that are alike become a few lines and a count."""

import re
import time
from collections import Counter
from contextlib import suppress
from typing import IO

from ...adapters.files.output import encode_json
from ...runtime.events import Failure
from .. import logs

_IN_FULL = 5
_PERIOD = 60.0
_MOST_KINDS = 50
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\d+""")

Kind = tuple[str | None, ...]


class ErrorLog:
    """`table` says where all the entries are. With None, those left out go to a temporary file."""

    def __init__(self, table: str | None) -> None:
        self._table = table
        self._overflow: IO[bytes] | None = None
        self._seen: Counter[Kind] = Counter()
        self._last_left_out: dict[Kind, Failure] = {}
        self._logged_frames: set[tuple[str, ...]] = set()
        self._began = 0.0

    def add(self, failures: list[Failure]) -> None:
        if self._seen and time.monotonic() > self._began + _PERIOD:
            self._sum_up()
        if not self._seen:
            self._began = time.monotonic()
        left_out = []
        for failure in failures:
            kind = _kind_of(failure)
            if len(self._seen) >= _MOST_KINDS and kind not in self._seen:
                kind = ()
            self._seen[kind] += 1
            if self._seen[kind] <= _IN_FULL:
                self._log(failure)
            else:
                self._last_left_out[kind] = failure
                left_out.append(failure)
        if left_out and self._table is None and not self._keep(left_out):
            for failure in left_out:
                self._log(failure)

    def close(self) -> None:
        self._sum_up()
        if self._overflow is not None:
            with suppress(OSError):  # every write was flushed
                self._overflow.close()

    def _sum_up(self) -> None:
        place = self._table or (self._overflow.name if self._overflow else "the log")
        for kind, last in self._last_left_out.items():
            count, what = self._seen[kind] - _IN_FULL, "like this one" if kind else "of other kinds"
            logs.logger(**_origin(last)).error(
                f"{count:,} more {what}, which {place} has: {_headline(last)}"
            )
        self._seen.clear()
        self._last_left_out.clear()

    def _keep(self, failures: list[Failure]) -> bool:
        from tempfile import NamedTemporaryFile

        try:
            if self._overflow is None:
                self._overflow = NamedTemporaryFile(  # noqa: SIM115
                    prefix="correlator-errors-", suffix=".jsonl", delete=False
                )
                logs.warn(f"errors that repeat go to {self._overflow.name} from here on")
            self._overflow.write(encode_json(list(failures)))
            self._overflow.flush()
        except OSError:
            return False
        return True

    def _log(self, failure: Failure) -> None:
        """With its traceback, the first time that those lines of code are seen."""
        frames = _frames(failure)
        traceback = None if frames in self._logged_frames else failure.traceback
        self._logged_frames.add(frames)
        details = {"row": failure.text, "on": failure.event, "exception": traceback}
        logs.logger(
            **_origin(failure), **{name: value for name, value in details.items() if value}
        ).error(_headline(failure))


def _kind_of(failure: Failure) -> Kind:
    if frames := _frames(failure):
        return failure.monitor, failure.cause.partition(":")[0], *frames
    return failure.monitor, failure.action, _PARTICULARS.sub("", failure.cause)


def _frames(failure: Failure) -> tuple[str, ...]:
    return tuple(re.findall(r'File ".*', failure.traceback or ""))


def _origin(failure: Failure) -> dict[str, str]:
    names = "context", "monitor", "action"
    return {name: value for name in names if (value := getattr(failure, name))}


def _headline(failure: Failure) -> str:
    place = ":".join(str(part) for part in (failure.file, failure.line) if part)
    return f"{place}: {failure.cause}" if place else failure.cause
