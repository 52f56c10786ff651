"""What the files of a source show of their logs before they are read: a header, and the year."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...adapters.live.rotation import open_unpacked, rank, rotated_from
from ...adapters.schema.years import LEAP_DAY, latest_year, years_on
from ...adapters.settings import SourceSettings, descriptor_of

_FIELDS = re.compile(rb"(?:\xef\xbb\xbf)?(?:#.*\n)*?#fields[:\t]", re.IGNORECASE)
_MONTHS = b"JanFebMarAprMayJunJulAugSepOctNovDec"
_DATE = re.compile(rb"([A-Z][a-z]{2}) +(\d\d?) \d\d:\d\d")
_LEAP_LINE = re.compile(rb"(?:^|[\n>*.]|\d: )Feb 29 \d\d:\d\d")


def settle_logs(sources: list[SourceSettings]) -> None:
    """For the files that one source of the config stands for."""
    rotations = defaultdict[Path, list[tuple[int, SourceSettings]]](list)
    for source in sources:
        path = Path(source.path.removesuffix(".gz"))
        if source.url or descriptor_of(source) is not None or not Path(source.path).is_file():
            continue
        form = (source.format or path.suffix[1:]).lower().removesuffix(".gz")
        if form in ("tsv", "csv", "log") and not (source.pattern or source.types):
            if _FIELDS.match(next(_pieces(source), b"")):
                source.format = "w3c" + ".gz" * (source.format or "").endswith(".gz")
        elif source.year is not None or form == "syslog":
            log = min(rotated_from(path), default=path)
            rotations[Path(log)].append((rank(path, log) if log != path else 10**30, source))
    for files in rotations.values():
        _count_years([source for _, source in sorted(files, key=lambda each: each[0])])


def _count_years(files: list[SourceSettings]) -> None:
    """Gives each file of one log, oldest first, the year in which it starts."""
    starts = [(source, day) for source in files if (day := _first_day(source))]
    counts, month = [0], None
    for _, day in starts:
        counts.append(counts[-1] + years_on(month or day[0], month := day[0]))
    first = files[0].year
    for (source, day), count in zip(starts, counts[1:], strict=True):
        # The lines around 29 February must go to its year, not each to the latest that it can be.
        if first is None and not source.follow and any(map(_has_leap_day, _pieces(source))):
            first = latest_year(*LEAP_DAY) - count - (day > LEAP_DAY)
    for (source, _), count in zip(starts, counts[1:], strict=True):
        source.year = first and first + count


def _first_day(source: SourceSettings) -> tuple[int, int] | None:
    found = _DATE.search(next(_pieces(source), b""))
    return (
        (_MONTHS.index(found[1]) // 3 + 1, int(found[2])) if found and found[1] in _MONTHS else None
    )


def _has_leap_day(data: bytes) -> bool:
    return b"Feb 29 " in data and _LEAP_LINE.search(data) is not None


def _pieces(source: SourceSettings) -> Iterator[bytes]:
    """A file that cannot be read is reported later, by its reader."""
    with suppress(OSError, EOFError, zlib.error), open_unpacked(Path(source.path)) as file:
        while data := file.read(1 << 16) + file.readline(1 << 16):
            yield data
