"""Holds values of every kind that can be saved."""

import re
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path
from random import Random
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from monitors import Seen, Settled

import correlator
from correlator import Event, Monitor, Session, on


class Side(Enum):
    BUY = 1


@dataclass(frozen=True)
class Position:
    side: Side


class Pair(NamedTuple):
    left: int
    right: int


class Keyed(Event):
    key: object


KEYS = [
    *("é", "long" * 50, 7, -0.5, 2**70, b"\xff", ("a", 1), frozenset({1, "b"}), Side.BUY),
    *(Position(Side.BUY), Pair(1, 2), Decimal("1.10"), Fraction(1, 3), UUID(int=5)),
    *(date(2024, 2, 29), datetime(2024, 1, 1, tzinfo=UTC), timedelta(1), Path("a/b")),
]


def values():
    shared = [None, True, 1 + 2j, range(3), bytearray(b"a"), re.compile("a+"), len, Path]
    return [
        *(shared, (shared, {1}, frozenset({2})), deque([1], 3), time(1, 2)),
        *(Counter("aab"), OrderedDict(b=1), defaultdict(list, a=[1])),
        datetime(2024, 1, 1, tzinfo=ZoneInfo("Europe/Paris")),
        *(key for key in KEYS if type(key) is not frozenset),
        correlator.Metric("m", 1.0, {"a": 1}),
        correlator.Record("row", {"a": [1]}),
        correlator.Failure("cause", line=1),
        correlator.RowChanged("table", "key", "insert", None, 1),
        *(correlator.SourceDown("source", "cause"), correlator.SourceUp("source")),
        correlator.Notification("e", "breach", "warning", "text", "m", 2.0, 1.0, {}),
        correlator.Operation("name", {"a": 1}),
        *(correlator.CreateScenario("s", "i"), correlator.EditScenario("s", "i", {})),
        correlator.DeleteScenario("s", "i"),
        correlator.ScenarioStatus("s", "i", "created", "state", {}, {}),
        correlator.Window("key", 0.0, 1.0),
    ]


class Keeper(Monitor):
    def on_load(self):
        self.values, self.chance, self.me, self.method = values(), Random(1), self, self.tell
        self.table = self.store.table("kept")
        self.table.update({"long" * 100: 1, "dict": {"a": 1}, "class": Seen, "all": values()})
        self.table.put("event", Settled("id", "customer", 1), ttl="1d")
        self.row = self.table.row("dict")
        self.row.value["a"] = 2

    @on(Settled)
    def look(self, event):
        self.route(Keyed(KEYS[self.chance.randrange(len(KEYS))]))

    def tell(self, *facts):
        self.emit(Seen("kept", "", list(map(int, facts))))

    def on_end(self):
        self.method(
            self.me is self,
            repr(self.values) == repr(values()) == repr(self.table["all"]),
            self.values[0] is self.values[1][0],
            self.row.try_commit(),
            self.table["dict"]["a"] + self.table["long" * 100] + self.table["event"].amount,
            self.chance.getrandbits(32),
        )


class ByKey(Session):
    """Most of them are on disk when their key comes again."""

    correlate_by = "key"
    seen: int = 0

    @on(Keyed)
    def count(self, event):
        self.seen += 1
        self.emit(Seen("keyed", "", [KEYS.index(self.key), self.seen]))
