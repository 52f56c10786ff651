import csv
from datetime import datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path

import pytest
from msgspec import field

from correlator.adapters.settings import SourceSettings
from correlator.runtime.errors import ConfigError
from correlator.runtime.events import Event

LOGS = Path(__file__).parents[3] / "shared" / "data" / "process"


class Reading(Event, tag="csv.Reading"):
    name: str
    value: float


class Count(Event, tag="csv.Count"):
    total: int


class Side(Enum):
    BUY = "buy"


READINGS = [Reading("007", 1234.5, time=1), Reading("é", 2, time=2)]


@pytest.mark.parametrize(
    "content",
    [
        "time,name,value\n1,007,1234.5\n2,é,2",
        "\ufeffTIME ,Name, value\r\n1,007,1234.5\r\n2,é,2\r\n",
        "time,name,value\r1,007,1234.5\r2,é,2\r",
        "time;name;value\n1;007;1234,5\n2;é;2\n",
        "time;name;value\n1,0;007;1.234,5\n2;é;2,0\n",
        "time\tname\tvalue\n1\t007\t1\xa0234,5\n2\té\t2\n",
        'time,name,value\n1,"007","1,234.5"\n2,é, +2. \n',
        "time, name, value\n1, 007, 1.2345E3\n2, é, 2\n",
        "sep=:\ntime:name:value\n1:007:1234.5\n2:é:2\n",
        "Export\nTime,noon\n\n,,\ntime,name,value\n1,007,1234.5\n\n  \n2,é,2\n,,\n",
        'value,"a\nnote",name,time,\n1234.5,"x\n\ny",007,1,\n2,,é,2,,,\n',
        "time,name,value,note\n2,é,2\n1,007,1234.5,x\n",
        "type,time,name,value\n csv.Reading ,1,007,1234.5\n,2,é,2\n",
    ],
)
def test_files_as_people_save_them(run, source, content):
    result = run(source("a.csv", content), Reading, Count)
    assert (result.events, result.failures) == (READINGS, [])


def test_cells_take_the_type_of_their_field(run, source):
    class Trade(Event, tag="csv.Trade"):
        note: str
        size: int
        urgent: bool
        fee: Decimal | None
        side: Side
        legs: list[int] = field(default_factory=list)
        desk: str = field(name="org:desk", default="main")
        absent: int = 7

    content = (
        "time,note,size,urgent,fee,side,legs,Org:Desk\n"
        '1, a ,157.0,TRUE,1.10,buy,"[1, 2]",null\n'
        "2,,007, False,, buy,,\n"
    )
    assert run(source("a.csv", content), Trade).events == [
        Trade(" a ", 157, True, Decimal("1.10"), Side.BUY, [1, 2], "null", time=1),
        Trade("", 7, False, None, Side.BUY, time=2),
    ]


def test_fields_may_share_the_time_column(run, source):
    class Stamped(Event, tag="csv.Stamped"):
        timestamp: str
        when: datetime = field(name="Timestamp")

    settings = source("a.csv", "timestamp\n02.01.1970\n", time_format="%d.%m.%Y")
    assert run(settings, Stamped).events == [
        Stamped("02.01.1970", datetime(1970, 1, 2), time=86400)
    ]


def test_a_type_column_may_be_data(run, source):
    class Order(Event, tag="csv.Order", tag_field="kind"):
        type: str

    content = "time,type,total\n1,buy,5\n2,Metric,6\n"
    expected = [Order("buy", time=1), Order("Metric", time=2)]
    assert run(source("a.csv", content), Order).events == expected
    declared = run(source("a.csv", content, event="m:Count"), Count, declared=Count)
    assert declared.events == [Count(5, time=1), Count(6, time=2)]
    assert run(source("a.csv", content), Count).ignored == {"buy": 1, "Metric": 1}


def test_one_file_holds_several_types(run, source):
    content = "activity,time,name,value,total\ncsv.Count,2,,,3\ncsv.Reading,1,a,4,\nOther,3,,,\n"
    result = run(source("a.csv", content, type_field="activity"), Reading, Count)
    assert result.events == [Reading("a", 4, time=1), Count(3, time=2)]
    assert result.ignored == {"Other": 1}


def test_bad_rows_name_their_line_and_cause(run, source):
    content = 'time,name,value\n1,"a\nb",1\n2,a,n/a\n3,a,\n4,a\n5,a,b,1\n,a,1\nsoon,a,1\n6,a,1\n'
    result = run(source("a.csv", content), Reading)
    assert [event.time for event in result.events] == [1, 6]
    causes = ["'value' has 'n/a'", "'value' is empty", "2 cells", "4 cells", "no time", "'soon'"]
    assert result.failed_lines == [4, 5, 6, 7, 8, 9]
    for failure, cause in zip(result.failures, causes, strict=True):
        assert cause in failure.cause


@pytest.mark.parametrize("last", ["9000,z,1", '9000,"z",1'])
def test_an_unclosed_quote_costs_one_row(run, source, last):
    rows = "".join(f"{n},name,1\n" for n in range(1, 9000))
    result = run(source("a.csv", f'time,name,value\n0,"a,1\n{rows}{last}\n9001,a,x\n'), Reading)
    assert (len(result.events), result.failed_lines) == (9000, [2, 9003])
    assert "quote" in result.failures[0].cause


def test_quotes_that_never_balance_are_refused(run, source):
    with pytest.raises(ConfigError, match="row after row has an unclosed quote"):
        run(source("a.csv", "time,name,value\n" + '1,a","1\n' * 50_000), Reading)


def test_quoted_line_breaks_may_span_chunks(run, source):
    rows = "".join(f'{n},"a\r\nb\nc\nd",1\n' for n in range(9000))
    result = run(source("a.csv", f"time,name,value\n{rows}x,a,1\n"), Reading)
    assert result.events == [Reading("a\r\nb\nc\nd", 1, time=n) for n in range(9000)]
    assert result.failed_lines == [36002]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time,nme,value\n1,a,1\n", r"a\.csv:1: .*csv\.Reading needs 'name'"),
        ("1,a,1\n", "seems to have no header"),
        ("a,b,c\nd,e,f\n", "fit no input type"),
        ("time,name,value,total\n1,a,2,3\n", r"fit csv\.Reading and csv\.Count"),
        ("time,total,total\n1,2,3\n", "2 columns are named 'total'"),
        ('time,total\n1,2\n2,"1,234"\n', r":3: '1,234' could have decimals or thousands"),
        ("time;total\n1;40.000\n", r":2: '40\.000' could have"),
        ("time;name;value\n1;a;1.234\n2;a;1,5\n", r"'1\.234' could have"),
        (b"time,name,value\n1,a,1\n2,\xe9,1\n", ":3: the text is not UTF-8"),
    ],
)
def test_unclear_files_are_refused(run, source, content, message):
    with pytest.raises(ConfigError, match=message):
        run(source("a.csv", content), Reading, Count)


@pytest.mark.parametrize(("decimal", "values"), [(",", [1234, 1.234]), (".", [1.234, 1234])])
def test_settings_settle_an_unclear_file(run, source, decimal, values):
    content = "time~name~value\n1~é~1.234\n2~é~1,234\n".encode("utf-16")
    settings = source("a.txt", content, format="csv", encoding="utf-16", delimiter="~")
    settings.decimal = decimal
    events = run(settings, Reading).events
    assert [(event.name, event.value) for event in events] == [("é", value) for value in values]


def test_a_clear_decimal_comma_settles_the_others(run, source):
    events = run(source("a.csv", "time;name;value\n1;a;7,125\n2;a;1,5\n"), Reading).events
    assert [event.value for event in events] == [7.125, 1.5]


def test_a_declared_type_needs_its_columns(run, source):
    with pytest.raises(ConfigError, match=r"no column 'total' for csv\.Count; did you mean"):
        run(source("a.csv", "time,totl\n1,2\n", event="m:Count"), Count, declared=Count)


@pytest.mark.skipif(not LOGS.exists(), reason="needs the public process logs")
@pytest.mark.parametrize("name", ["receipt.csv", "roadtraffic100traces.csv"])
def test_real_logs_give_the_reference_durations(run, name):
    class Step(Event, tag="csv.Step"):
        case: str = field(name="case:concept:name")

    first, last = {}, {}
    for step in run(SourceSettings(path=str(LOGS / name)), Step).events:
        first.setdefault(step.case, step.time)
        last[step.case] = step.time
    with open(LOGS / f"{name}.durations.csv") as file:
        expected = {row["case"]: float(row["seconds"]) for row in csv.DictReader(file)}
    assert {case: last[case] - first[case] for case in first} == pytest.approx(expected, abs=1e-3)


class Parcel(Event, tag="csv.Parcel"):
    order_id: str
    weight_kg: float | None
    insured: bool


@pytest.mark.parametrize("settings", [{}, {"drop": ["note"]}])
def test_headers_and_words_as_an_office_writes_them(run, source, settings):
    content = "Time Stamp,OrderID,Weight (kg),Insured\n1,-,N/A,Yes\n2,NA,-,no\n3,c,2,-\n4,d,2,N\n"
    result = run(source("a.csv", content, **settings), Parcel)
    assert result.events == [
        Parcel("-", None, True, time=1),
        Parcel("NA", None, False, time=2),
        Parcel("d", 2, False, time=4),
    ]
    assert result.failed_lines == [4]


def test_the_closest_spelling_of_a_column_wins(run, source):
    content = "time,_total,to tal,TOTAL\n1,7,8,9\n"
    assert run(source("a.csv", content), Count).events == [Count(9, time=1)]
    with pytest.raises(ConfigError, match="needs 'total'"):
        run(source("b.csv", "time,_total\n1,7\n"), Count)
