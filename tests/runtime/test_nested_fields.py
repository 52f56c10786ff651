"""A dotted path serves wherever a field's name does."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple, TypedDict

import msgspec
import pytest

from correlator import (
    DefinitionError,
    Event,
    Record,
    Session,
    above,
    between,
    count,
    every,
    field,
    match,
    maximum,
    on,
    one_of,
    other_than,
    regex,
    starts_with,
    stream,
    total,
)
from correlator.adapters.placeholders import Text
from correlator.runtime.dotted import value_at
from correlator.runtime.storing.records import fingerprint
from correlator.testing import Harness
from support.streaming import Row, watcher, watching


class Place(msgspec.Struct, frozen=True):
    ip: str
    port: int = 0
    city: str | None = field(name="geo.city", default=None)

    @property
    def net(self):
        return self.ip.rpartition(".")[0]


class Gateway(Place, frozen=True):
    hops: int = 0


@dataclass(frozen=True)
class User:
    name: str


class Point(NamedTuple):
    x: int


class Tags(TypedDict):
    team: str


class Login(Event):
    source: Place | None = None
    user: User | None = None
    point: Point | None = None
    tags: Tags | None = None
    route: list[Place] = field(default_factory=list)
    either: Place | User | None = None
    day: date | None = None
    labels: dict[str, str] = field(default_factory=dict)
    detail: Any = None
    outcome: str = field(name="event.outcome", default="")
    two__parts: int = 0


HERE, THERE = Place("10.0.0.1", 22, "Oslo"), Place("10.0.1.1", 80)


def taken(pattern, *events):
    """The places of the last event of each match, with a restart after each event."""
    harness = watching(pattern)
    for time, event in enumerate(events):
        harness.send(msgspec.structs.replace(event, time=float(time)))
        harness.restart()
    assert harness.errors == []
    return [int(row.time) for row in harness.emitted]


def results(pattern, *events):
    harness = watching(pattern)
    for event in events:
        harness.send(event)
        harness.restart()
    assert harness.errors == []
    return [row.values[1:] for row in harness.emitted]


@pytest.mark.parametrize(
    ("holder", "value"),
    [
        ({"a": {"b": {"c": 1}}}, 1),
        ({"a.b.c": 1, "a": {"b": {"c": 2}}}, 1),
        ({"a.b.c": None, "a": {"b": {"c": 2}}}, None),
        ({"a.b": {"c": 1}, "a": {"b": {"c": 2}}}, 1),
        ({"a.b": {"d": 1}, "a": {"b.c": 2}}, 2),
        ({"a": None}, None),
        ({"a": {"b": "text"}}, "absent"),
        ({"a": [{"b": {"c": 1}}]}, "absent"),
    ],
)
def test_the_longest_name_that_leads_to_a_value_wins(holder, value):
    assert value_at(holder, "a.b.c", "absent") == value


@pytest.mark.parametrize(
    ("name", "wanted", "fitting", "other"),
    [
        ("source__ip", "10.0.0.1", Login(HERE), Login(THERE)),
        ("source.port", between(1, 50), Login(HERE), Login(THERE)),
        ("source__geo__city", "Oslo", Login(HERE), Login(THERE)),
        ("source__city", starts_with("O"), Login(HERE), Login(THERE)),
        ("source__net", "10.0.0", Login(HERE), Login(THERE)),
        ("source__hops", above(1), Login(Gateway("", hops=2)), Login(HERE)),
        ("user__name", regex("^a"), Login(user=User("ann")), Login(user=User("bo"))),
        ("point__x", 1, Login(point=Point(1)), Login(point=Point(2))),
        ("tags__team", "red", Login(tags={"team": "red"}), Login(tags={})),
        ("route__1__port", 80, Login(route=[HERE, THERE]), Login(route=[THERE])),
        ("either__name", "ann", Login(either=User("ann")), Login(either=HERE)),
        ("day__year", 2020, Login(day=date(2020, 1, 1)), Login(day=date(2021, 1, 1))),
        ("labels.k8s.io/name", "a", Login(labels={"k8s.io/name": "a"}), Login(labels={"k8s": "a"})),
        ("labels__a__b", "x", Login(labels={"a__b": "x"}), Login(labels={"a": "x"})),
        ("detail__n", 1, Login(detail={"n": 1}), Login(detail={"n": "1"})),
        ("detail__n", above(1), Login(detail={"n": "2"}), Login(detail={"n": [3, 4]})),
        ("detail__n", [1, 2], Login(detail={"n": [1, 2]}), Login(detail={"n": {"a": [1]}})),
        ("detail__n", one_of(1, 2), Login(detail={"n": 2}), Login(detail={"n": [2]})),
        ("detail___id", 1, Login(detail={"_id": 1}), Login(detail={"id": 1})),
        ("detail__title", other_than(None), Login(detail={"title": 1}), Login(detail="text")),
        ("event__outcome", "ok", Login(outcome="ok"), Login(outcome="failed")),
        ("two__parts", 1, Login(two__parts=1), Login(two__parts=2)),
    ],
)
def test_a_condition_follows_a_path_and_a_missing_part_fails_it(name, wanted, fitting, other):
    assert taken(every(match(Login, **{name: wanted})), other, Login(), fitting) == [2]


def test_a_missing_part_is_none():
    assert taken(every(match(Login, source__ip=None)), Login(HERE), Login()) == [1]


@pytest.mark.parametrize(
    ("wanted", "fitting", "others"),
    [
        (17, [17, 17.0, "17", "17.0", " 17", [17], {"#text": "17", "@a": "b"}], ["x", 18, [17, 1]]),
        ("17", [17, 17.0, "17"], ["017", "17.0"]),
        (Decimal("19.9"), [19.9, "19.90"], [19]),
        (True, [True, "true", "True"], [False, "no"]),
        (above(9), [10, "10", "1e3", 2**70], ["9", "nan", "-", "", {"a": 10}]),
        (between("2024", "2025"), ["2024-05-01"], ["2025-05-01"]),
        (starts_with("40"), [404, "401"], [500]),
        (one_of(7, "08"), [7, "7.0", "07", "08"], [8, "8", [7, 8]]),
        (one_of(Decimal("0.1"), False), [0.1, "0.10", False, "false"], [0.2, True]),
        (other_than("", "a"), ["b"], ["", " a"]),
        (other_than(None), [0, "a", {"a": 1}], ["", None]),
        (["a", "b"], [["a", "b"]], ["a"]),
    ],
)
def test_a_record_fits_alike_whatever_its_format_makes_of_a_value(wanted, fitting, others):
    records = [Record("R", {"a": {"b": value}}) for value in [*fitting, *others]]
    pattern = every(match(Record, a__b=wanted))
    assert taken(pattern, *records, Record("R")) == list(range(len(fitting)))


def test_a_record_gives_the_key_of_exactly_that_name_and_else_the_path():
    both, nested = Record("R", {"a.b": 1, "a": {"b": 2}}), Record("R", {"a": {"b": 2}})
    assert (both["a.b"], nested["a.b"], nested.get("a.c", 0), "a.c" in nested) == (1, 2, 0, False)
    assert taken(every(match(Record, a__b=2)), both, nested) == [1]
    assert taken(every(match(Record, **{"//b": 2})), Record("R"), nested) == [1]


def test_references_go_between_records_and_classes():
    first = match(Record, type="scan")
    pattern = first >> every(match(Login, source__ip=first.host.ip, source__port=first.port * 2))
    scan = Record("scan", {"host.ip": "10.0.0.1", "port": "11"})
    assert taken(pattern, scan, Login(THERE), Login(HERE)) == [2]
    login = match(Login)
    pattern = login >> every(match(Record, port=login.source.port, to=login.event.outcome))
    answers = [Record("R", {"port": port, "to": "ok"}) for port in ("2", "22")]
    assert taken(pattern, Login(HERE, outcome="ok"), *answers) == [2]


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (Login, lambda ip, port: Login(Place(ip, port))),
        (Record, lambda ip, port: Record("R", {"source": {"ip": ip, "port": port}})),
        (
            Record,
            lambda ip, port: Record(
                "R", {"source.ip": ip, "source.port": str(port), "source.geo.city": ""}
            ),
        ),
    ],
)
def test_streams_and_sessions_go_by_paths(kind, make):
    events = [make("a", 9), make("b", 1), make("a", 10)]
    sums = total("source.port"), maximum("source.port"), count("source.geo.city")
    window = stream(kind).by("source.ip").within(5).aggregate(*sums)
    assert results(window, *events) == [(9, 9, 0), (1, 1, 0), (19, 10, 0)]
    large = stream(kind, source__port=above(9))
    pairs = large.join(stream(kind, source__port=9).last(5), on="source.ip")
    assert taken(pairs, *events) == [2]
    burst = stream(kind, source__port=9).by("source.ip").once_per(5)
    assert taken(burst >> match(kind, source__ip=burst.source.ip), *events) == [2]

    class Visits(Session):
        correlate_by = "source.ip"
        n: int = 0

        @on(kind)
        def add(self, event):
            self.n += 1
            self.emit(Row((self.key, self.n)))

    harness = Harness(Visits)
    harness.send(*events[:2])
    harness.restart()
    harness.send(events[2])
    assert [row.values for row in harness.emitted] == [("a", 1), ("b", 1), ("a", 2)]


def test_a_path_goes_into_what_a_function_selected():
    rows = stream(Login).select(lambda login: login.detail).by("a.b").aggregate(total("a.n"))
    logins = [Login(detail={"a": {"b": key, "n": 2}}) for key in "xyx"]
    assert results(rows, *logins) == [(2,), (2,), (4,)]


earlier, record = match(Login), match(Record)


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [
        (match(Login, source__prot=1), "Place has no field 'prot'; did you mean 'port'"),
        (match(Login, sorce__ip="a"), "Login has no field 'sorce.ip'"),
        (match(Login, source__ip=1), "Login.source.ip is str or None and cannot be compared"),
        (match(Login, source__port=one_of("a")), "cannot be compared with the str"),
        (match(Login, source__ip__x=1), "str has no field 'x'"),
        (match(Login, labels__app=above(1)), "Login.labels.app is str or None"),
        (match(Login, tags__teem="a"), "Tags has no field 'teem'"),
        (match(Login, user__nam="a"), "User has no field 'nam'"),
        (match(Login, route__ip="a"), "'ip' is sought in a list"),
        (earlier >> match(Login, source__ip=earlier.source.id), "Place has no field 'id'"),
        (earlier >> match(Login, source__ip=earlier.source.port), "cannot be compared with int"),
        (record >> match(Login, day=record.day), "Login.day is date or None and cannot be"),
        (stream(Login).by("source.id").once_per(1), "Place has no field 'id'"),
        (stream(Login).aggregate(total("source.ip")), "source.ip is str or None, but this needs"),
        (stream(Login).last(1).join(stream(Record), "source.port"), "cannot pair int with str"),
    ],
)
def test_a_wrong_path_is_refused_as_the_class_is_defined(pattern, problem):
    with pytest.raises(DefinitionError) as refusal:
        watcher(pattern)
    assert problem in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "path"), [(Login, "source.port"), (Login, "detail.a.n"), (Record, "a.n")]
)
def test_conditions_on_paths_need_no_test_beside_the_index(kind, path):
    for wanted, axes in (1, 0), (between(1, 2), 1):
        [declared] = watcher(match(kind, **{path: wanted}))._engine_declarations.listeners
        shape = declared.plan.root.template.shape
        assert (len(shape.equal), len(shape.axes), shape.tested) == (1 - axes, axes, False)


def test_explanations_name_the_path():
    pattern = every(record) >> match(Login, source__ip=record.ip, source__port=above(50))
    harness = Harness(watcher(pattern), explain=True)
    harness.send(Record("R", {"ip": "10.0.0.1"}), Login(HERE))
    [text] = map(str, harness.explain())
    assert "Login with source.ip '10.0.0.1', source.port above 50" in text
    assert "source.port is 22, not above 50" in text


def test_a_reference_into_a_field_keeps_the_fingerprint_that_format_1_stored():
    limit = earlier.detail["a"].b + earlier.detail.a.b
    pattern = earlier >> match(Login, outcome=earlier.source.ip, detail=above(limit))
    [declared] = watcher(pattern)._engine_declarations.listeners
    assert fingerprint(declared).hex() == "e4a8cd3d2640db1d3e4d010e02091c59"


def test_a_sink_fills_a_place_from_a_path():
    key = Text("{source.geo.city}/{event.outcome}")
    assert key.fill(msgspec.to_builtins(Login(HERE, outcome="ok"))) == "Oslo/ok"
    assert key.fill(msgspec.to_builtins(Login(outcome="ok"))) == "/ok"
