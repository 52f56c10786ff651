"""Reads the stretches of input files that epochs name."""

import os
from collections.abc import Collection

from ...runtime.errors import CorrelatorError


class SpanReader:
    """A lone file is opened at once, so that to rename it later changes nothing."""

    def __init__(self, paths: Collection[str]) -> None:
        self._open = {path: os.open(path, os.O_RDONLY) for path in paths if len(paths) == 1}

    def read(self, path: str, start: int, end: int) -> bytes:
        try:
            if path not in self._open:
                self._open[path] = os.open(path, os.O_RDONLY)
            data = os.pread(self._open[path], end - start, start)
        except OSError as error:
            raise CorrelatorError(f"cannot read {path}: {error.strerror}") from None
        if len(data) != end - start:
            raise CorrelatorError(f"{path} became shorter while it was being read")
        return data
