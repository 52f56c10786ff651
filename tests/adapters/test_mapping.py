import pytest

from correlator import ConfigError, Event, Record
from correlator.adapters.files.output import make_encoder
from correlator.adapters.settings import SinkSettings


class Paid(Event):
    order: str
    amount: float
    currency: str


MAPPING = {
    "rename": {"NO": "order", "AT": "time", "STATE": "type", "SUM": "amount"},
    "convert": {"order": ["str", "strip", "upper"], "amount": "float", "type": {"P": "Paid"}},
    "default": {"currency": "EUR"},
    "drop": ["card"],
}
ROWS = [
    {"NO": " a1 ", "AT": "2", "STATE": "P", "SUM": "12,5", "currency": "", "card": "4111"},
    {"NO": "b2", "AT": "1", "STATE": "P", "SUM": "3", "currency": "USD", "card": "4111"},
    {"NO": "c3", "AT": "3", "STATE": "P", "SUM": "lots", "currency": "USD", "card": "4111"},
    {"NO": "d4", "AT": "4", "STATE": "X", "SUM": "1", "currency": "USD", "card": "4111"},
]


def each(form, row):
    return "".join(form.format(key, value) for key, value in row.items())


FILES = {
    "in.jsonl": "".join(str(row).replace("'", '"') + "\n" for row in ROWS),
    "in.csv": "".join(";".join(row) + "\n" for row in [ROWS[0], *(r.values() for r in ROWS)]),
    "in.xml": "".join(f"<row>{each('<{0}>{1}</{0}>', row)}</row>\n" for row in ROWS),
    "in.xes": "<log>"
    + "".join("<event>" + each('<string key="{}" value="{}"/>', row) + "</event>\n" for row in ROWS)
    + "</log>",
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_is_mapped_alike(run, source, name):
    result = run(source(name, FILES[name], type_field="type", decimal=",", **MAPPING), Paid, Record)
    *paid, other = result.events
    assert paid == [Paid("B2", 3, "USD", time=1), Paid("A1", 12.5, "EUR", time=2)]
    assert (other.type, other["order"], other["amount"], "card" in other) == ("X", "D4", 1, False)
    assert result.failed_lines == [3 + (name == "in.csv")]
    assert result.failures[0].cause == "cannot convert 'amount', 'lots': it is not a number"


def test_paths_reach_into_nested_json_and_names_can_swap(run, source):
    text = '{"time": 1, "a": 1, "b": 2, "who": {"id": "x%20y", "pin": 1, "kin": [{"pin": 2}]}}'
    rename = {"a": "b", "b": "a", "who/id": "id"}
    convert = {"id": "urllib.parse:unquote"}
    settings = source("in.jsonl", text, rename=rename, convert=convert, drop=["//pin", "who/id"])
    [record] = run(settings, Record).events
    assert record.fields == {"time": 1, "a": 2, "b": 1, "id": "x y", "who": {"kin": [{}]}}


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"convert": {"a": "flaot"}}, "did you mean 'float'"),
        ({"convert": {"a": "json:absent"}}, "cannot use 'json:absent'"),
        ({"drop": ["a[1]"]}, "plain paths"),
    ],
)
def test_a_mapping_that_cannot_work_is_refused(run, source, settings, problem):
    with pytest.raises(ConfigError, match=problem):
        run(source("in.jsonl", '{"time": 1}', **settings), Record)


def test_ordered_json_with_no_class_comes_as_records_and_is_written_as_it_came(run, source):
    text = '{"type":"Ping","time":1.0,"to":{"id":7}}\n{"type":"Metric","time":2.0,"a":null}\n'
    records = run(source("in.jsonl", text), Record).events
    assert [record.type for record in records] == ["Ping", "Metric"]
    assert make_encoder(SinkSettings(path="-"))(records).decode() == text
