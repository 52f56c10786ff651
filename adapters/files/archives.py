"""What log rotation has made of an output: out.jsonl.1, out.jsonl.2.gz, out-0105.jsonl."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import IO

from ..live.rotation import CODECS


def archives_of(path: Path, but: Collection[str]) -> Iterator[tuple[Path, IO[bytes]]]:
    """Those beside it, the newest first, each open and decompressed until the next is asked for."""
    stem, dot, suffix = map(re.escape, path.name.partition("."))
    rotated = re.compile(rf"{stem}(?:[._-]\d[\w.:-]*?{dot}{suffix}|{dot}{suffix}(?=.))([._-].*)?")
    found = []
    with suppress(OSError):
        for each in path.parent.iterdir():
            name = rotated.fullmatch(each.name)
            if name and each.is_file() and os.path.realpath(each) not in but:
                found.append((each.stat().st_mtime, each, name[1] and CODECS.get(each.suffix)))
    for _, each, codec in sorted(found, reverse=True):
        try:
            file = (import_module(f"compression.{codec}").open if codec else open)(each, "rb")
        except OSError, ImportError:
            continue
        with file:
            yield each, file
