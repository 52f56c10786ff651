"""Holds values of many kinds, and kills the run that is to be stored."""

import os
import signal
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from random import Random
from uuid import UUID

from monitors import Seen, Settled

from correlator import Monitor, on


class Side(Enum):
    BUY = 1


@dataclass
class Position:
    side: Side


class Keeper(Monitor):
    def on_load(self):
        shared = [None, True, 2**70, -0.5, "é", b"\xff", 1 + 2j, range(3), bytearray(b"a")]
        self.values = [
            *(shared, (shared, {1}, frozenset({2})), deque([1], 3), Position(Side.BUY)),
            *(Counter("aab"), OrderedDict(b=1), defaultdict(list, a=[1])),
            *(Decimal("1.10"), Fraction(1, 3), UUID(int=5)),
            *(date(2024, 2, 29), time(1, 2), datetime(2024, 1, 1, tzinfo=UTC), timedelta(1)),
        ]
        self.chance = Random(1)

    @on(Settled)
    def look(self, event):
        if self.now > 1080 and "KILL" in os.environ:
            os.killpg(0, signal.SIGKILL)

    def on_end(self):
        restored, drawn = self.values, self.chance.getrandbits(32)
        self.on_load()
        self.emit(Seen("kept", "", [int(repr(restored) == repr(self.values)), drawn]))
