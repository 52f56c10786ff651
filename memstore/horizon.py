"""The time that every context has reached. The coordinator publishes it without taking a lock."""

import math
import os
import struct
from pathlib import Path

_TWICE = struct.Struct("dd")  # so that a reader can tell if it met a write halfway


class Horizon:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._descriptor = os.open(file, os.O_WRONLY | os.O_CREAT, 0o600)
        self.publish(-math.inf)

    def publish(self, clock: float) -> None:
        self.clock = clock
        os.pwrite(self._descriptor, _TWICE.pack(clock, clock), 0)

    def close(self) -> None:
        os.close(self._descriptor)


def read_horizon(file: str) -> float:
    one, other = _TWICE.unpack(Path(file).read_bytes())
    return float(one) if one == other else -math.inf
