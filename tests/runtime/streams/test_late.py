"""Which events a window takes as late. What it then does is in test_recomputed.py."""

import pytest

from correlator import Monitor, count, on, stream
from correlator.testing import Harness
from support.live import live
from support.running import correlator, rows, size_of, write
from support.streaming import Reading, Row, at_times

MINUTES = """
    from correlator import Event, Monitor, count, on, stream

    class Ping(Event):
        pass

    class Count(Event):
        n: int

    class Forward(Monitor):
        @on(Ping)
        def forward(self, ping):
            self.send(ping, TO)

    class Minutes(Monitor):
        @on(stream(Ping).tumbling("1m").on_arrival().aggregate(count()))
        def so_far(self, ping, n):
            self.emit(Count(n))
"""


def pings(*times):
    return [{"type": "Ping", "time": time} for time in times]


def test_a_late_event_stays_late_when_routed_but_one_made_from_it_is_not():
    class Relay(Monitor):
        @on(Reading, key="a")
        def relay(self, reading):
            self.route(Reading(0, "same time", time=reading.time))
            self.route(Reading(0, "now"))
            self.route(Reading(0, "long ago", time=1))

        @on(stream(Reading).by("key").tumbling(60).aggregate(count()))
        def closed(self, minute, n):
            self.emit(Row((minute.key, n)))

    harness = Harness(Relay)
    harness.send(*at_times(70, 20))
    harness.advance(60)
    counts = dict(row.values for row in harness.emitted)
    assert counts == {"a": 1, "same time": 1, "now": 2, "long ago": 2}
    assert [each.event["key"] for each in harness.errors] == ["a", "same time"]
    assert "50 s late" in harness.errors[0].cause and harness.errors[0].monitor == "Relay"


@pytest.mark.parametrize("to", ["pings", "second"], ids=["downstream", "as feedback"])
def test_it_stays_late_in_another_context(to, tmp_path):
    app = """
        contexts.first = { monitors = ["late_TO:Forward"], outputs = ["pings"] }
        contexts.second = { monitors = ["late_TO:Minutes"], inputs = ["pings"] }
    """
    files = {f"late_{to}_py": MINUTES.replace("TO", repr(to)), "app_toml": app.replace("TO", to)}
    write(tmp_path, **files)
    harness = Harness.from_app(tmp_path / "app.toml")
    for batch in pings(70), pings(20), pings(80, 75, 30):
        harness.send(batch, event=__import__(f"late_{to}").Ping)
    assert [each.n for each in harness.emitted] == [1, 2, 3]
    assert [each.event["time"] for each in harness.errors] == [20, 30]


def test_a_row_that_is_appended_to_a_file(tmp_path):
    arguments = "run", "app.toml", "--input", "in.jsonl", "--state", "state", "--output", "-"
    app = 'contexts.main.monitors = ["monitors:Minutes"]'
    write(tmp_path, monitors_py=MINUTES, app_toml=app, in_jsonl=pings(10, 80))
    correlator(tmp_path, *arguments)
    write(tmp_path, in_jsonl=pings(10, 80, 20, 70))
    run = correlator(tmp_path, *arguments, status=3)
    assert [row["n"] for row in rows(run.stdout)] == [2]
    assert "late=2" in run.stderr and "errors=1" in run.stderr


@pytest.mark.parametrize(("clock", "status", "taken"), [("event", 3, 1), ("wall", 0, 2)])
def test_an_old_row_in_a_pipe_is_late_only_on_event_time(clock, status, taken, tmp_path):
    app = f"""
        contexts.main.monitors = ["monitors:Minutes"]
        sources.in = {{ path = "-", format = "csv", clock = "{clock}" }}
        sinks.out.path = "out.jsonl"
    """
    write(tmp_path, monitors_py=MINUTES, app_toml=app)
    with live(tmp_path) as run:
        run.send("type,time\nPing,1700000100\n")
        run.until(lambda: size_of(tmp_path / "out.jsonl"))
        run.send("Ping,1700000000\n")
        run.finish(status)
    assert len(rows(tmp_path / "out.jsonl")) == taken
