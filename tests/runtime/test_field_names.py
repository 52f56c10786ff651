"""No name of a field is mistaken for part of the generated source."""

import pytest

from correlator import Event, Record, Session, above, every, field, match, mean, on, stream
from correlator.testing import Harness
from support.streaming import Row, watching

NAMES = [
    *("g0", "g2", "g50", "event", "self", "key", "bound", "owner", "constants", "listener"),
    *("context", "node", "c0", "a_0", "stale", "value", "count", "class", "None", "from.import"),
    *("a b", "$oid", "it's", "{0}", "\ufb01"),
]


def as_struct(name):
    own = name if name.isidentifier() else "bound_to_it"
    body = {"__annotations__": {own: int, "other": int}, own: field(name=name)}
    kind = type(Event)("Odd", (Event,), body)
    return kind, kind


def as_record(name):
    return Record, lambda value, other: Record("Odd", {name: value, "other": other})


@pytest.mark.parametrize("shape", [as_struct, as_record])
@pytest.mark.parametrize("name", NAMES)
def test_a_field_may_have_any_name(name, shape):
    kind, make = shape(name)
    first = match(kind)

    class Odd(Session):
        correlate_by = name

        @on(stream(kind).by(name).within(5).aggregate(mean(name)))
        def window(self, event, usual):
            self.emit(Row(("mean", usual)))

        @on(every(first) >> match(kind, **{name: getattr(first, name)}, other=above(first.other)))
        def rise(self, *events):
            self.emit(Row(("rise",)))

    harness = Harness(Odd)
    harness.send(make(7, 1), make(8, 2), make(7, 3))
    assert harness.errors == []
    assert [row.values for row in harness.emitted] == [*(("mean", n) for n in (7, 8, 7)), ("rise",)]


@pytest.mark.parametrize("name", NAMES)
def test_a_stream_that_is_written_into_the_loop_may_read_any_name(name):
    kind, make = as_struct(name)
    harness = watching(stream(kind).by(name).within(5).aggregate(mean(name)))
    for value in 7, 8, 7:
        harness.send(make(value, 0))
    assert ([row.values[1] for row in harness.emitted], harness.errors) == ([7, 8, 7], [])
