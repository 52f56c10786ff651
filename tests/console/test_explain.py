import gc
import shutil
import sqlite3
from contextlib import closing

import pytest

from correlator.console.main import main
from correlator.runtime.explaining.explanations import Awaited, Seen
from correlator.runtime.explaining.tracer import Tracer
from support.running import ROOT, correlator, rows, write


@pytest.fixture
def explain(tmp_path):
    def run(*options, sample="price_drop", status=0):
        shutil.copytree(ROOT / "samples" / sample, tmp_path, dirs_exist_ok=True)
        return correlator(tmp_path, "explain", "app.toml", *options, status=status)

    return run


def test_a_price_that_fell_too_little_names_its_condition(explain):
    shown = explain("--line", "market.jsonl:7").stdout
    assert shown.startswith("miss: PriceDrop.found (monitors.py:37)")
    assert "price is 96.1, not at most 94.525" in shown
    assert "monitors.py:35: drop = match(Tick" in shown


def test_a_price_that_fell_too_late_names_the_deadline(explain):
    [miss] = rows(explain("--key", "BOLT", "--json").stdout)
    assert miss["cause"] == "the deadline of within() passed at 2026-03-02T09:06:30Z"
    assert [seen["place"] for seen in miss["events"]] == ["market.jsonl:5", "market.jsonl:6"]
    assert miss["awaited"][0]["too_late"]["place"] == "market.jsonl:10"


def test_it_narrows_by_monitor_outcome_and_number(explain):
    result = explain("--monitor", "PriceDrop", "--only", "match", "--limit", "2", "--json")
    assert [row["events"][0]["place"][-3:] for row in rows(result.stdout)] == ["l:3", ":11"]
    assert "match: 3, miss: 0" in result.stderr
    assert "did you mean 'Desk'" in explain("--monitor", "Desc", status=2).stderr


def test_an_event_that_nothing_waited_for_is_said_to_be_one(explain):
    assert "nothing was waiting for the event at market.jsonl:2" in explain("--line", 2).stderr
    assert "holds no event" in explain("--line", 99).stderr


def test_the_lines_are_those_of_the_file_as_it_is_saved(explain):
    found = rows(explain("--key", "claim-2", "--json", sample="case_durations").stdout)
    assert [row["events"][0]["place"] for row in found] == ["claims.csv:5", "claims.csv:6"]


def test_a_scenario_is_explained_by_its_transitions(explain):
    found = rows(explain("--key", "acme", "--json", sample="limit_order").stdout)
    assert found and not any(row["action"].startswith("_") for row in found)
    assert {row["key"] for row in found} == {"acme"}


LATE = """
from correlator import *

class Ask(Event):
    n: int

class Answer(Event):
    n: int
    text: str

class Late(Monitor):
    ask = match(Ask)

    @on(every(ask) >> within(1, match(Answer, n=ask.n)))
    def answered(self, ask, answer): ...
"""


def test_what_it_holds_does_not_grow_with_the_input(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    peaks = []
    for count in (3000, 9000):
        asks = [{"type": "Ask", "time": n, "n": n} for n in range(count)]
        write(tmp_path, late_py=LATE, in_jsonl=[*asks, {"type": "Answer", "time": count}])
        held, explanations = [], Tracer.explanations

        def counting(self, contexts, held=held, explanations=explanations):
            held.append(sum(type(each) in (Seen, Awaited) for each in gc.get_objects()))
            return explanations(self, contexts)

        with monkeypatch.context() as patch:
            patch.setattr(Tracer, "explanations", counting)
            assert main(["explain", "late.py", "--input", "in.jsonl", "--limit", "2"]) == 3
        assert f"match: 0, miss: {count - 1:,}, open: 1" in capsys.readouterr().err
        peaks += held
    assert max(peaks) < 5000


def test_a_line_that_came_too_late_shows_the_miss(explain):
    [miss] = [e for e in rows(explain("--line", 10, "--json").stdout) if e.get("cause")]
    assert miss["awaited"][0]["too_late"]["place"] == "market.jsonl:10"


RULES = """from correlator import Event, Monitor, above, every, match

class Sale(Event):
    amount: float

class Rules(Monitor):
    def on_load(self):
        for name, limit in ("low", 5), ("high", 50):
            self.listen(every(match(Sale, amount=above(limit))), self.hit, name)

    def hit(self, name, sale):
        self.emit(sale)
"""


def test_a_table_is_read_in_the_order_of_a_run(tmp_path):
    order = [3, 1, 2]
    app = """contexts.main.monitors = ["rules:Rules"]
[sources.erp]
url = "sqlite:///erp.db"
table = "sales"
cursor = "id"
"""
    write(tmp_path, app_toml=app, rules_py=RULES)
    with closing(sqlite3.connect(tmp_path / "erp.db", isolation_level=None)) as erp:
        erp.execute("CREATE TABLE sales (id INTEGER PRIMARY KEY, time REAL, amount REAL)")
        erp.execute("INSERT INTO sales VALUES (1, 10, 11), (2, 20, 12), (3, 5, 13)")
    assert "--source follow=false" in correlator(tmp_path, "explain", "app.toml", status=2).stderr
    once = "app.toml", "--source", "follow=false"
    ran = rows(correlator(tmp_path, "run", *once).stdout)
    assert [row["amount"] - 10 for row in ran] == order
    found = rows(correlator(tmp_path, "explain", *once, "--key", "low", "--json").stdout)
    assert [row["events"][0]["place"] for row in found] == [f"sales:{n}" for n in order]
