"""The events of the random patterns in other shapes, with their fields at dotted paths."""

from functools import reduce
from typing import Any

import msgspec

from correlator import Event, Record, field, match, one_of

PATHS = {"key": "who.key", "n": "who.size.n", "x": "extra.x"}


class Size(msgspec.Struct, frozen=True):
    n: int


class Who(msgspec.Struct, frozen=True):
    key: str
    size: Size


class Extra(msgspec.Struct, frozen=True):
    x: float


class InStructs(Event):
    id: int
    who: Who
    extra: Extra | None = None


class InDicts(Event):
    id: int
    who: dict[str, Any]
    extra: dict[str, float] = field(default_factory=dict)


class Bound(Event):
    id: int
    key: str = field(name=PATHS["key"])
    n: int = field(name=PATHS["n"])
    x: float | None = field(name=PATHS["x"], default=None)


def _family(base):
    """Subclasses that stand for A, B and SubA."""
    made = {}
    for name, parent in ("A", None), ("B", None), ("SubA", "A"):
        own = base.__name__ + name
        made[name] = type(base)(own, (made.get(parent, base),), {"__module__": __name__})
        globals()[own] = made[name]  # where a snapshot finds it
    return made


def nested_row(event):
    row = {"id": event.id, "who": {"key": event.key, "size": {"n": event.n}}}
    return row if event.x is None else {**row, "extra": {"x": event.x}}


def flat_row(event):
    return {"id": event.id, **{path: getattr(event, name) for name, path in PATHS.items()}}


def text_row(event):
    """As from CSV."""
    return {key: "" if value is None else str(value) for key, value in flat_row(event).items()}


def id_of(event):
    return int(event["id"]) if isinstance(event, Record) else event.id


class Layout:
    paths = {name: name for name in PATHS}

    def event(self, event):
        return event

    def match(self, kind, tests):
        return match(kind, **self.conditions(tests))

    def conditions(self, tests):
        return {self.paths[name].replace(".", "__"): test for name, test in tests.items()}

    def n(self, template, plus):
        return reduce(getattr, self.paths["n"].split("."), template) + plus


class InClass(Layout):
    paths = PATHS

    def __init__(self, base, row):
        self.kinds, self.row = _family(base), row

    def event(self, event):
        row = {**self.row(event), "time": event.time}
        return msgspec.convert(row, self.kinds[type(event).__name__])

    def match(self, kind, tests):
        return super().match(self.kinds[kind.__name__], tests)


class InRecord(Layout):
    paths = PATHS

    def __init__(self, row):
        self.row = row

    def event(self, event):
        return Record(type(event).__name__, self.row(event), time=event.time)

    def match(self, kind, tests):
        names = [each.__name__ for each in (kind, *kind.__subclasses__())]
        return match(Record, type=one_of(names), **self.conditions(tests))


FLAT = Layout()
NESTED = {
    "structs": InClass(InStructs, nested_row),
    "dicts": InClass(InDicts, nested_row),
    "bound": InClass(Bound, flat_row),
    "record": InRecord(nested_row),
    "flattened record": InRecord(flat_row),
    "record of text": InRecord(text_row),
}
