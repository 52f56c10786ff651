import gzip
import random
from decimal import Decimal

import msgspec
import pytest

from correlator import ConfigError, Event, Record, field
from correlator.adapters.files.output import make_encoder, split_records, with_ids
from correlator.adapters.formats.xml_cutting import Cutter, Elements
from correlator.adapters.settings import SinkSettings
from correlator.runtime.documents import fields_of


class Reading(Event):
    sensor: str
    value: float = 0.0


class Started(Event, tag="STARTED"):
    case: str = field(name="process/instance")
    system: str = field(name="//source")


def reading(time, sensor="a", tag="reading"):
    return f"<{tag}>\n  <time>{time}</time>\n  <sensor>{sensor}</sensor>\n</{tag}>\n"


def readings(*times):
    return "".join(map(reading, times))


DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
LAYOUTS = {
    "no root": lambda items: "".join(items),
    "a root": lambda items: f"{DECLARATION}<all made='today'>\n{''.join(items)}</all>\n",
    "documents": lambda items: "".join(DECLARATION + item for item in items),
    "one line": lambda items: f"<all>{''.join(items)}</all>".replace("\n", ""),
    "a heading": lambda items: f"<a><about><by>me</by></about><b>{''.join(items)}</b></a>",
    "groups": lambda items: "<a>" + "".join(f"<day>{each}</day>" for each in items) + "</a>",
    "a namespace": lambda items: f'<all xmlns="urn:x">{"".join(items)}</all>',
    "comments": lambda items: "<!-- <reading> --><?app x?>".join(["", *items, ""]),
    "a doctype": lambda items: f'<!DOCTYPE all SYSTEM "absent.dtd"><all>{"".join(items)}</all>',
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [1, 2, 3000])
def test_every_layout_gives_the_same_events_in_time_order(run, source, layout, count):
    items = [reading(time, f"s&amp;{time}") for time in reversed(range(count))]
    result = run(source("in.xml", LAYOUTS[layout](items)), Reading)
    assert result.failures == []
    assert result.events == [Reading(f"s&{time}", time=time) for time in range(count)]


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("in.xml", reading(1, "é").encode("utf-8-sig"), {}),
        ("in.xml", reading(1, "é").encode("utf-16"), {}),
        ("in.xml", (DECLARATION.replace("UTF-8", "ISO-8859-1") + reading(1, "é")).encode("l1"), {}),
        ("in.xml", DECLARATION.replace("UTF-8", "utf-16") + reading(1, "é"), {}),
        ("in.xml", (DECLARATION + reading(1, "é")).encode("cp1252"), {"encoding": "cp1252"}),
        ("in.xml.gz", gzip.compress(reading(1, "&#233;").encode()), {}),
        ("in.xml", reading(1, "<![CDATA[é]]>").replace("\n", "\r\n"), {}),
        ("in.xml", "<r Time='1' SENSOR='é'/>", {}),
        ("in.xml", "<r><head><time>1</time></head><sensor unit='x'>\n é\n</sensor></r>", {}),
    ],
    ids=range(9),
)
def test_spellings_of_one_event(run, source, name, content, settings):
    result = run(source(name, content, **settings), Reading)
    assert (result.events, result.failures) == ([Reading("é", time=1)], [])


@pytest.mark.parametrize(
    "content", ["", "\n", "<all/>", "<a><b/></a>", DECLARATION + "<all>\n</all>"]
)
def test_no_events(run, source, content):
    result = run(source("in.xml", content), Reading)
    assert (result.events, result.failures) == ([], [])


WORKFLOW = """<event><event-ID>{}</event-ID><time-created>1970-01-01T00:00:0{}</time-created>
<origin><source>erp</source></origin><process><instance>007</instance></process></event>"""


def test_the_type_and_the_fields_come_from_paths(run, source):
    text = WORKFLOW.format("STARTED", 1) + WORKFLOW.format("PAUSED", 2)
    result = run(source("in.xml", text), Started)
    assert (result.events, result.ignored) == ([Started("007", "erp", time=1)], {"PAUSED": 1})


def test_a_type_with_no_class_is_a_record(run, source):
    text = WORKFLOW.format("STARTED", 1) + WORKFLOW.format("PAUSED", 2)
    started, paused = run(source("in.xml", text), Started, Record).events
    assert (type(started), paused.type, paused["//instance"]) == (Started, "PAUSED", "007")
    assert paused.fields["origin"] == {"source": "erp"}


def test_an_element_that_is_named_as_a_class_is_of_that_class(run, source):
    class Alarm(Event):
        type: str = field(name="@kind")

    text = f"<log>{reading(1, tag='Reading')}<Alarm time='2' kind='fire'/><Other time='3'/></log>"
    result = run(source("in.xml", text), Reading, Alarm, Record)
    assert result.events[:2] == [Reading("a", time=1), Alarm("fire", time=2)]
    assert result.events[2] == Record("Other", {"@time": "3"}, time=3)


def test_any_xpath_sees_only_its_own_event(run, source):
    class Order(Event):
        total: float = field(name="sum(//line/@price)")
        lines: int = field(name="count(/order/line)")
        ours: str = field(name="shop:id")
        gift: str | None = field(name="line[@price = 0]", default=None)

    text = """<orders xmlns="urn:o" xmlns:s="urn:shop" xmlns:b="urn:bank">
    <order><at on="1"/><s:id>s1</s:id><b:id>b1</b:id><line price="2"/><line price="3.5"/></order>
    <order><at on="2"/><b:id>b2</b:id><s:id>s2</s:id><line price="0">pen</line></order></orders>"""
    settings = source("in.xml", text, namespaces={"shop": "urn:shop"}, time="at/@on")
    assert run(settings, Order).events == [
        Order(5.5, 2, "s1", time=1),
        Order(0, 1, "s2", "pen", time=2),
    ]


def test_a_bad_event_costs_no_other_and_is_named_by_line(run, source):
    bad = [
        reading(1, "a & b"),
        reading(1).replace("</sensor>", ""),
        reading(1).replace("</reading>", ""),
        reading(1).replace("sensor>", "other>"),
        reading(1, "a</sensor><sensor>b"),
        reading("soon"),
        "stray\n\n\n\n",
        reading(1, "&secret;"),
    ]
    good = readings(*range(500))
    result = run(source("in.xml", f"<all>\n{good}{good.join(bad)}{good}</all>"), Reading)
    assert len(result.events) == 500 * (len(bad) + 1)
    starts = [2002 + 2004 * number for number in range(len(bad))]
    assert [line - start for line, start in zip(result.failed_lines, starts, strict=True)] == [
        *(2, 3, 0, 0, 0, 0, 0, 2)
    ]
    causes = [failure.cause for failure in result.failures]
    assert "<reading> is not closed" in causes[2]
    assert "'sensor'" in causes[3]
    assert "matches 2 nodes" in causes[4]


def test_an_unclosed_event_ends_where_one_of_another_name_starts(run, source):
    text = reading(1, tag="a") + "<b><time>2</ti\n" + reading(3, tag="a") + reading(4, tag="b")
    result = run(source("in.xml", text), Reading)
    assert ([event.time for event in result.events], result.failed_lines) == ([1, 3, 4], [6])


def test_an_event_may_hold_elements_of_its_own_name(run, source):
    item = "<event><time>1</time><sensor>a</sensor><cause><event>x</event></cause></event>\n"
    result = run(source("in.xml", item * 3000), Reading)
    assert (len(result.events), result.failures) == (3000, [])


def test_entities_are_refused_and_no_file_is_read(run, source, tmp_path):
    (tmp_path / "other.txt").write_text("private")
    text = f'<!DOCTYPE r [<!ENTITY x SYSTEM "{tmp_path}/other.txt">]>\n{reading(1, "&x;")}'
    with pytest.raises(ConfigError, match=r"in\.xml:1: a DOCTYPE that defines entities"):
        run(source("in.xml", text), Reading)


def test_limits(run, source):
    deep = reading(1, "<a>" * 300 + "</a>" * 300)
    result = run(source("in.xml", readings(1, 2) + deep), Reading)
    assert "nested too deeply" in result.failures[0].cause
    with pytest.raises(ConfigError, match=r"in\.xml:5: .* limit of 16 MiB"):
        run(source("in.xml", reading(1) + reading(1, "x" * (40 << 20))), Reading)


def test_an_unclear_layout_is_refused_until_the_element_is_named(run, source):
    text = f"<batch><time>9</time>{readings(1, 2)}</batch>"
    with pytest.raises(ConfigError, match='element = "batch" or element = "reading"'):
        run(source("in.xml", text), Reading)
    result = run(source("in.xml", text, element="reading"), Reading)
    assert ([event.time for event in result.events], result.failures) == ([1, 2], [])
    with pytest.raises(ConfigError, match="has no <redaing>"):
        run(source("in.xml", text, element="redaing"), Reading)


@pytest.mark.parametrize(
    ("text", "settings", "types"),
    [
        ("<order id='1'><head><time>1</time></head></order>" * 2, {}, ["order"] * 2),
        ("<order><head><at>1</at></head></order>", {"time": "head/at"}, ["order"]),
        ("<order><head><at>1</at></head></order>", {"time": "/order/head/at"}, ["order"]),
        ("<Envelope><Header/><Body><order time='1'/></Body></Envelope>", {}, ["order"]),
        ("<all><a id='1'/><b><id>2</id></b></all>", {}, ["a", "b"]),
        ("<order><id>1</id><to city='x'/><from city='y'/></order>", {}, ["order"]),
        ("<all><by>me</by><a id='1'/><a id='2'/></all>", {}, None),
    ],
)
def test_the_layout_of_records(run, source, text, settings, types):
    if types is None:
        with pytest.raises(ConfigError, match="could be the event"):
            run(source("in.xml", text, **settings), Record)
    else:
        assert [r.type for r in run(source("in.xml", text, **settings), Record).events] == types


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"type_field": "kind"}, "no 'kind' for the type"),
        ({"time": "at/@on"}, "no 'at/@on' for the time"),
        ({"time": "at["}, "not valid XPath"),
        ({"type_field": "a/x:b"}, "unknown prefix 'x'"),
    ],
)
def test_settings_that_do_not_fit_are_refused(run, source, settings, problem):
    with pytest.raises(ConfigError, match=problem):
        run(source("in.xml", readings(1, 2), **settings), Reading)


def test_a_run_resumes_after_any_batch_and_takes_appended_events(run, source):
    head = DECLARATION.replace("UTF-8", "ISO-8859-1") + readings(*range(300))
    whole = run(source("in.xml", head), Reading)
    for done, saved in enumerate(whole.saved[:-1]):
        taken = sum(batch.count for batch in whole.batches[:done])
        assert run(source("in.xml", head), Reading, saved=saved).events == whole.events[taken:]
    longer = source("in.xml", (head + reading(7, "é") + "<reading>").encode("latin-1"))
    more = run(longer, Reading, saved=whole.saved[-1])
    assert (more.events, more.failed_lines) == ([Reading("é", time=7)], [1206])
    finished = head + reading(7, "é") + reading(8)
    last = run(source("in.xml", finished.encode("latin-1")), Reading, saved=more.saved[-1])
    assert (last.events, last.failures) == ([Reading("a", time=8)], [])


def test_events_after_an_unclosed_one_are_not_taken_again(run, source):
    text = reading(1) + "<reading>\n" + readings(2, 3)
    first = run(source("in.xml", text, element="reading"), Reading)
    more = run(
        source("in.xml", text + reading(4), element="reading"), Reading, saved=first.saved[-1]
    )
    assert [event.time for event in first.events + more.events] == [1, 2, 3, 4]
    assert first.failed_lines + more.failed_lines == [5]


def test_where_the_bytes_are_split_makes_no_difference():
    parts = [
        reading(1),
        "<reading t='>'/>",
        "<!-- </all> -->",
        reading(2, "<![CDATA[</reading>]]>"),
    ]
    parts += [reading(3, "a & b"), "junk", reading(4, "<reading>in</reading>")]
    rng = random.Random(1)
    data = f"{DECLARATION}<all>{''.join(rng.choices(parts, k=200))}</all>".encode()

    def role(name):
        return "container" if name == "all" else "event"

    def cut(sizes):
        cutter, at, found = Cutter("f", role, 1 << 20), 0, []
        while at < len(data):
            start, at = at, at + rng.choice(sizes)
            for each in cutter.feed(data[start:at], final=at >= len(data)):
                if isinstance(each, Elements):
                    found += [(e.sourceline + each.line_shift, fields_of(e, {})) for e in each[0]]
                else:
                    found.append(each)
        return found

    whole = cut([len(data)])
    assert len(whole) > 150
    assert cut([1]) == cut([3, 50, 700]) == whole


def test_events_that_look_alike_keep_their_differences(run, source):
    usual = "<e><time>1</time><a><b>x</b><b></b></a><c>y</c></e>"
    for odd, fields in [
        ("<e><time>1</time><a><b>x</b></a><b></b><c>y</c></e>", {"a": {"b": "x"}, "b": ""}),
        (usual.replace("<c>", "<c k='v'>"), {"c": {"@k": "v", "#text": "y"}}),
        (usual.replace("<a>", "<a>z"), {"a": {"#text": "zx", "b": ["x", ""]}}),
        (usual, {}),
    ]:
        found = run(source("in.xml", usual * 20 + odd + usual * 20, element="e"), Record).events
        assert found[0].fields == {"time": "1", "a": {"b": ["x", ""]}, "c": "y"}
        assert found[20].fields == found[0].fields | fields


class Line(msgspec.Struct):
    sku: str
    notes: list[str] = []


class Invoice(Event, tag="com.acme/Invoice"):
    case: str = field(name="case:concept:name")
    number: int = field(name="head/@number")
    lines: list[Line]
    total: Decimal
    paid: bool
    grid: list[list[int]]
    rates: dict[str, float]
    note: str | None = None


def test_what_is_written_reads_back(run, source):
    lines = [Line("a"), Line("b", ["<one>", "two\r\nlines"])]
    events = [
        Invoice("é", 7, lines, Decimal("1.10"), True, [[1], [], [2, 3]], {"a b": 0.5}, time=1.5),
        Invoice("007", 8, lines[:1], Decimal(0), False, [], {}, "]]>", time=2),
        Reading("a", 1e-7, time=3),
        Record("Note", {"to": {"@id": "1", "#text": "Al"}, "time": "4"}, time=4),
    ]
    sink = SinkSettings(path="out.xml")
    records = split_records(make_encoder(sink)(events))
    assert (
        records[2] == b"<Reading><sensor>a</sensor><value>1e-07</value><time>3</time></Reading>\n"
    )
    assert run(source("in.xml", b"".join(records)), Invoice, Reading, Record).events == events
    assert with_ids(sink, records, 1)[2].endswith(b"<_id>3</_id></Reading>\n")
