"""What the coordinator tells each actor as it makes it."""

import os
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

from ..app.config import App

_HEAD_BYTES = 1 << 16

Look = tuple[int, int, int]
"""A file's size, time of change and first bytes: enough to know it under its name on any node."""


class Plan(NamedTuple):
    app: App
    folder: str
    """The app's, on the coordinator's node."""
    working_directory: str
    node: str
    """The coordinator's."""
    inputs: dict[str, Look]
    """The files among the sources, by absolute path."""


def look_of(path: str) -> Look | None:
    """None unless it is a plain file that can be read."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            status = os.fstat(file.fileno())
            return status.st_size, status.st_mtime_ns, crc32(file.read(_HEAD_BYTES))
    return None


def inputs_of(app: App) -> dict[str, Look]:
    paths = [os.path.abspath(each.path) for each in app.sources.values() if each.url is None]
    return {path: look for path in paths if (look := look_of(path))}
