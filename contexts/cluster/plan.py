"""What the coordinator tells each actor as it makes it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import ray

from ..app.config import App
from .shipment import Shipment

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


def settle_in(plan: Plan, shipment: Shipment) -> bool:
    """Give an actor the app's folder and variables. False if that takes a copy, on another node."""
    os.environ.update(shipment.variables)
    if ray.get_runtime_context().get_node_id() == plan.node:
        os.chdir(plan.working_directory)
        return True
    os.chdir(shipment.unpack(Path(ray.get_runtime_context().get_temp_dir())))
    plan.app.file = plan.app.file and os.path.abspath(Path(plan.app.file).name)
    return False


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
