"""What the names of a log's rotated files say, and how to read those that are compressed."""

import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path, PurePath
from typing import IO

CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstd"}

_MARK = re.compile(r"\.\d{1,3}(?=\.\D|$)|[-_.]\d{4}-?\d\d-?\d\d[-_.T\d]*?(?=\.\D|$)")


def unpacked[P: PurePath](path: P) -> P:
    """The name that it had before it was compressed."""
    return path.with_suffix("") if path.suffix.lower() in CODECS else path


def open_unpacked(path: Path) -> IO[bytes]:
    if (codec := CODECS.get(path.suffix.lower())) is None:
        return path.open("rb", buffering=0)
    file: IO[bytes] = import_module(f"compression.{codec}").open(path, "rb")
    return file


def whole_size(path: Path) -> int:
    """When unpacked. Zero if it cannot be read, as while it is still being compressed."""
    with suppress(Exception), open_unpacked(path) as file:  # Each codec has its own errors.
        return file.seek(0, 2)
    return 0


def rotated_from[P: PurePath](path: P) -> set[P]:
    """app.log, for app.log.1, app.1.log, app.log-20260302.gz or app-2026-03-02.log."""
    name = unpacked(path).name
    marks = _MARK.finditer(name, 1)
    return {path.with_name(name[: mark.start()] + name[mark.end() :]) for mark in marks}


def shape(path: PurePath, log: PurePath) -> str:
    """The same for the files that one rule rotates. A number in the log's own name stays."""
    return re.sub(r"\d+", "0", unpacked(path).name.removeprefix(log.stem))


def rank(path: PurePath, log: PurePath) -> int:
    """Greater for the later of two: dates count up, and numbers after a dot count down."""
    end = unpacked(path).name.removeprefix(log.stem)
    digits = re.sub(r"\D", "", end) or "0"
    return int(digits) if len(digits) >= 8 else -int(digits) * end.startswith(".")
