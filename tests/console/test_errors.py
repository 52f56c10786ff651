"""`correlator errors`: list, fix, resubmit."""

from contextlib import redirect_stdout
from io import StringIO

import pytest

from correlator.console.main import main
from support.running import correlator, rows, write
from support.servers import query

MONITORS = """
    from correlator import Event, Monitor, Session, on

    class Sale(Event):
        shop: str
        units: UNITS

    class Seen(Event):
        by: str
        units: float

    class Audit(Monitor):
        @on(Sale)
        def note(self, sale):
            self.emit(Seen("audit", sale.units))

    class Shop(Session):
        correlate_by = "shop"

        @on(Sale)
        def count(self, sale):
            self.emit(Seen("count", sale.units))

        @on(Sale)
        def share(self, sale):
            1 / (sale.units or FIXED)
            self.emit(Seen("share", sale.units))
"""
APP = """
    contexts.main = { monitors = ["monitors:*"], partition_by = "shop", partitions = PARTS }
    sources.in.path = "sales.csv"
    sinks.out.path = "out.jsonl"
    persistence.path = "state"
"""


def make_app(folder, units="int", fixed=0, partitions=1):
    monitors = MONITORS.replace("UNITS", units).replace("FIXED", str(fixed))
    write(folder, monitors_py=monitors, app_toml=APP.replace("PARTS", str(partitions)))


def seen(folder):
    return sorted((each["units"], each["by"]) for each in rows(folder / "out.jsonl"))


def listed(folder):
    with redirect_stdout(StringIO()) as printed:
        assert main(["errors", "list", str(folder / "app.toml"), "--json"]) == 0
    return rows(printed.getvalue())


@pytest.mark.parametrize("partitions", [1, 2])
def test_after_a_fix_each_action_has_had_each_event_once(partitions, tmp_path):
    make_app(tmp_path, partitions=partitions)
    write(tmp_path, sales_csv="time,shop,units\n1,a,1\n2,a,0\n3,b,2.5\n4,b,many\n")
    correlator(tmp_path, "run", "app.toml", status=3)
    text = correlator(tmp_path, "errors", "list", "state").stdout
    assert "1  sales.csv:4: " in text and "3  main.Shop.share: ZeroDivisionError" in text

    make_app(tmp_path, units="float", fixed=1, partitions=partitions)
    said = correlator(tmp_path, "errors", "resubmit", "app.toml", "--all", status=3)
    assert "entry 2 stays: it still cannot be read" in said.stderr
    assert "resubmitted 2 of 3" in said.stdout
    again = correlator(tmp_path, "errors", "resubmit", "app.toml", 3, status=2)
    assert "there is no entry 3" in again.stderr
    corrected = '{"type": "Sale", "shop": "b", "units": 9}'
    correlator(tmp_path, "errors", "resubmit", "app.toml", "--as", corrected, 2)
    correlator(tmp_path, "run", "app.toml")
    assert seen(tmp_path) == [(n, by) for n in (0, 1, 2.5, 9) for by in ("audit", "count", "share")]
    assert listed(tmp_path) == []


def test_what_cannot_be_delivered_exactly_comes_back_and_can_be_discarded(tmp_path):
    monitors = """
        from correlator import Event, Monitor, every, match, on

        class Tick(Event):
            n: int

        class Pairs(Monitor):
            @on(every(match(Tick)) >> match(Tick))
            def pair(self, first, second):
                self.emit(Tick(first.n // second.n))

            @on(Tick)
            def alone(self, tick):
                self.emit(Tick(-1 // tick.n))
    """
    ticks = [{"type": "Tick", "time": n, "n": 1 - n} for n in range(2)]
    app = 'contexts.a.monitors = ["m:Pairs"]\nsources.a.path = "t.jsonl"\npersistence.path = "s"'
    write(tmp_path, m_py=monitors, t_jsonl=ticks, app_toml=app)
    correlator(tmp_path, "run", "app.toml", status=3)
    write(tmp_path, m_py=(tmp_path / "m.py").read_text().replace("//", "+ 100 +"))
    correlator(tmp_path, "errors", "resubmit", "app.toml", "--all")
    assert [
        each["n"] for each in rows(correlator(tmp_path, "run", "app.toml", status=3).stdout)
    ] == [99]
    [entry] = listed(tmp_path)
    assert (entry["id"], entry["action"]) == (3, "pair") and "not delivered" in entry["cause"]
    correlator(tmp_path, "errors", "discard", "app.toml", 3)
    assert listed(tmp_path) == []


def test_a_row_that_a_table_refused_goes_to_that_sink_alone(tmp_path):
    make_app(tmp_path, fixed=1)
    url = f"sqlite:///{tmp_path}/out.db"
    app = APP.replace("PARTS", "1").replace('path = "state"', f'url = "{url}"')
    write(tmp_path, app_toml=f'{app}sinks.db.url = "{url}"', sales_csv="time,shop,units\n1,a,1\n")
    query(url, "CREATE TABLE seen (_run, _id, `by`)")
    refuse = "WHEN new.`by` = 'count' BEGIN SELECT raise(ABORT, 'no counts'); END"
    query(url, f"CREATE TRIGGER strict BEFORE INSERT ON seen {refuse}")
    correlator(tmp_path, "run", "app.toml", status=3)
    [entry] = listed(tmp_path)
    assert "no counts" in entry["cause"] and entry["event"]["by"] == "count"
    query(url, "DROP TRIGGER strict")
    correlator(tmp_path, "errors", "resubmit", "app.toml", 1)
    correlator(tmp_path, "run", "app.toml")
    assert sorted(query(url, "SELECT units, `by` FROM seen")) == seen(tmp_path)
    assert len(seen(tmp_path)) == 3


def test_an_event_with_no_key_goes_to_its_session_once_the_expression_is_right(tmp_path):
    monitors = """
        from correlator import Record, Session, on

        class Case(Session):
            @on(Record)
            def note(self, event):
                self.publish(self.key, 1)
    """
    app = """
        contexts.a.monitors = [{ class = "m:Case", expression = "//KEY" }]
        sources.a.path = "-"
        persistence.path = "state"
    """
    write(tmp_path, m_py=monitors, app_toml=app)
    correlator(tmp_path, "run", "app.toml", input='{"type":"A","time":1,"id":"x"}\n', status=3)
    write(tmp_path, app_toml=app.replace("KEY", "id"))
    correlator(tmp_path, "errors", "resubmit", "app.toml", "--all")
    [metric] = rows(correlator(tmp_path, "run", "app.toml", input="").stdout)
    assert (metric["name"], listed(tmp_path)) == ("x", [])
