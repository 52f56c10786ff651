"""What the names of a log's rotated files say."""

import re
from pathlib import Path, PurePath
from typing import IO, cast

_MARK = re.compile(r"\.\d{1,3}(?=\.\D|$)|[-_.]\d{4}-?\d\d-?\d\d[-_.T\d]*?(?=\.\D|$)")


def rotated_from(path: PurePath) -> set[PurePath]:
    """app.log, for app.log.1, app.1.log, app.log-20260302 or app-2026-03-02.log."""
    name = path.name
    marks = _MARK.finditer(name, 1)
    return {path.with_name(name[: mark.start()] + name[mark.end() :]) for mark in marks}


def shape(path: PurePath, log: PurePath) -> str:
    """The same for the files that one rule rotates. A number in the log's own name stays."""
    return re.sub(r"\d+", "0", path.name.removeprefix(log.stem))


def rank(path: PurePath, log: PurePath) -> int:
    """Greater for the later of two: dates count up, and numbers after a dot count down."""
    end = path.name.removeprefix(log.stem)
    digits = re.sub(r"\D", "", end) or "0"
    return int(digits) if len(digits) >= 8 else -int(digits) * end.startswith(".")


def open_unpacked(path: Path) -> IO[bytes]:
    if path.suffix.lower() != ".gz":
        return path.open("rb")
    import gzip

    return cast(IO[bytes], gzip.open(path))
