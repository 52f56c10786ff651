import random

import msgspec
import pytest
from lxml import etree

from correlator import DefinitionError, Event, Record, Session, every, field, match, on, xpath
from correlator.runtime.documents import fields_of, value_of
from correlator.testing import Harness


def test_plain_paths_find_what_lxml_finds():
    rng = random.Random(1)

    def tree(depth):
        name, attribute = rng.choice("abc"), f' k="{rng.randrange(99)}"' * rng.randrange(2)
        children = [tree(depth - 1) for _ in range(rng.randrange(4) if depth else 0)]
        return f"<{name}{attribute}>{''.join(children) or rng.randrange(99)}</{name}>"

    hits = 0
    for _ in range(3000):
        root = etree.fromstring(f"<event>{tree(3)}{tree(3)}</event>")
        steps = [rng.choice(["/", "//"]) + rng.choice("abc") for _ in range(rng.randint(1, 3))]
        path = rng.choice([".", "/event", "//event"]) + "".join(steps) + rng.choice(["", "/@k"])
        expected = [node if isinstance(node, str) else value_of(node) for node in root.xpath(path)]
        found = xpath(path).find(fields_of(root, {}))
        assert sorted(map(str, found)) == sorted(map(str, expected)), path
        hits += bool(found)
    assert hits > 500


ORDER = Record("Order", {"@id": "7", "lines": [{"n": 1}, {"n": 2}], "div": 6, "a b": "c"})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("id", "7"),
        ("a b", "c"),
        ("/Order/@id", "7"),
        ("lines[2]/n", "2"),
        ("(div div 2 * count(lines))", 6),
        ("concat(@id, '-', //x:div)", "7-6"),
        ("lines[n > 5 or n = 1]/child::n/text()", "1"),
        ("//absent", None),
        ("Amount (EUR)", None),
    ],
)
def test_a_record_is_read_by_key_or_path(name, expected):
    assert ORDER.get(name) == expected
    assert (name in ORDER) == (expected is not None)


def test_a_record_does_not_choose_among_several_nodes():
    assert ORDER.all("//n") == [1, 2]
    with pytest.raises(LookupError, match="matches 2 nodes"):
        ORDER["//n"]
    with pytest.raises(KeyError):
        ORDER["absent"]


class Started(Event):
    case: str = field(name="process/id")


class Paid(Event):
    id: int


class Part(msgspec.Struct):
    id: str


class Packed(Event):
    parts: list[Part]


class Seen(Event):
    key: str
    count: int


class Counting(Session):
    correlate_by = xpath("//id")
    count: int = 0

    @on(Started, Paid, Packed, Record)
    def note(self, event):
        self.count += 1
        self.emit(Seen(self.key, self.count))


def test_events_of_every_kind_share_a_session_across_a_restart():
    harness = Harness(Counting)
    harness.send(Started("221"), Paid(221), Paid(5))
    harness.restart()
    harness.send(Packed([Part("221")]), Record("X", {"a": {"id": 221.0}}))
    assert [(seen.key, seen.count) for seen in harness.emitted] == [
        *(("221", 1), ("221", 2), ("5", 1), ("221", 3), ("221", 4))
    ]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (Record("X", {}), "is missing"),
        (Record("X", {"id": {"a": 1}}), "is empty, or is not text"),
        (Started(""), "is empty"),
        (Packed([Part("1"), Part("2")]), "matches 2 nodes"),
    ],
)
def test_an_event_without_one_key_goes_to_the_error_table(event, cause):
    harness = Harness(Counting)
    harness.send(event)
    [failure] = harness.errors
    assert f"the key xpath('//id') {cause}" in failure.cause
    assert (harness.emitted, harness.open_sessions) == ([], 0)


def test_patterns_see_only_their_key_when_it_has_several_parts():
    class Pairs(Session):
        correlate_by = ("shop", xpath("order/@no"))

        @on(every(match(Record, type="A")) >> match(Record, type="B"))
        def pair(self, a, b):
            self.emit(Seen("/".join(self.key), 2))

    def record(type, shop, no):
        return Record(type, {"shop": shop, "order": {"@no": no}})

    harness = Harness(Pairs)
    harness.send(record("A", "x", 1), record("B", "y", 1), record("A", "x", None))
    harness.send(record("B", "x", "1"))
    assert ([seen.key for seen in harness.emitted], len(harness.errors)) == (["x/1"], 1)


def test_a_class_that_cannot_have_the_key_is_refused():
    with pytest.raises(DefinitionError, match="Seen has no field at //id; bind one"):

        class Wrong(Counting):
            @on(Seen)
            def seen(self, event):
                pass

    with pytest.raises(DefinitionError, match=r"test_paths\.py:\d+: .* not valid XPath"):
        xpath("lenght(a)")
