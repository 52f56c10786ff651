"""No deadline fires while input that could cancel it may be waiting. Outages are still timed."""

import time
from contextlib import ExitStack

import pytest

from support.brokers import wait_for_log
from support.live import append, line, live, notes, shop
from support.running import rows
from support.tables import Table

PAGER = """
class Pager(Monitor):
    down = match(SourceDown)

    @on(every(down) >> (wait(1) & ~match(SourceUp, source=down.source)))
    def page(self, down):
        self.emit(Note("page", f"{self.now - down.time:.1f}"))

    @on(SourceDown)
    def remind(self, down):
        self.listen(wait(2), self.emit, Note("reminder"))
"""

TICKER = """
class Ticker(Monitor):
    @on(every(wait(1)))
    def tick(self):
        self.emit(Note("tick"))
"""

STEPPED_CLOCK = """
import os, time
real = time.time
time.time = lambda: real() + 7200 * os.path.exists("stepped")
"""

PAST = int(time.time()) - 86400
FOLLOWED = 'path = "in.jsonl"\nfollow = true'


def add(folder, name, code):
    append(folder / "monitors.py", code)
    config = folder / "app.toml"
    config.write_text(
        config.read_text().replace("monitors = [", f'monitors = ["monitors:{name}", ')
    )


@pytest.mark.parametrize("clock", ["", 'clock = "wall"'])
def test_an_outage_holds_deadlines_and_is_timed_and_logged(tmp_path, postgres, clock):
    table = Table(postgres)
    shop(tmp_path, f"{table.source}\n{clock}", deadline="4s", interval="10h")
    add(tmp_path, "Pager", PAGER)
    with live(tmp_path) as run:
        run.until((tmp_path / "out.jsonl").exists)
        now = time.time()
        table.insert([{"type": "Order", "id": id, "time": now} for id in "ab"])
        run.expect("order b")
    table.insert([{"type": "Payment", "id": "a", "time": now + 0.001}])
    with ExitStack() as running:
        with postgres.down():
            with live(tmp_path) as run:
                run.expect("SourceDown shop")
            run = running.enter_context(live(tmp_path))
            run.expect("page 1.0")
            run.expect("reminder ")
            wait_for_log(run, "the clock is held by the source shop: it cannot be reached")
            run.until(lambda: time.time() > now + 5)
        run.expect("unpaid b")
        wait_for_log(run, "no longer held")
    assert "unpaid a" not in notes(tmp_path)
    assert [notes(tmp_path).count(each) for each in ("SourceDown shop", "SourceUp shop")] == [1, 1]


def test_a_pipe_that_is_slow_to_start_is_waited_for_beside_the_past(tmp_path):
    shop(tmp_path, more=f'[sources.old]\npath = "old.jsonl"\n[sources.now]\n{FOLLOWED}')
    append(
        tmp_path / "in.jsonl", line("Stall", "", time.time()).replace('"id": ""', '"seconds": 0')
    )
    append(tmp_path / "old.jsonl", line("Order", "a", PAST), line("Order", "b", PAST + 8000))
    with live(tmp_path) as run:
        wait_for_log(run, "held by the source shop: it has given nothing yet")
        run.send(line("Payment", "a", PAST + 600))
        run.process.stdin.close()
        run.expect("unpaid b")
    assert notes(tmp_path) == ["order a", "payment a", "order b", "unpaid b"]


def test_a_stop_with_no_state_fires_no_deadline_that_an_outage_holds(tmp_path):
    shop(tmp_path, FOLLOWED, deadline="0.5s", more='[sources.pipe]\npath = "-"')
    append(tmp_path / "in.jsonl", line("Payment", "x", time.time()))
    with live(tmp_path) as run:
        run.expect("payment x")
        (tmp_path / "in.jsonl").unlink()
        run.expect("SourceDown shop")
        run.send(line("Order", "a", time.time()))
        wait_for_log(run, "held by the source shop")
        run.stop(3)
    assert "1 event(s) were not processed" in run.log() and "unpaid a" not in notes(tmp_path)


def test_a_quiet_pipe_holds_up_no_source_that_is_current(tmp_path):
    shop(tmp_path, deadline="0.2s", more=f"[sources.now]\n{FOLLOWED}")
    (tmp_path / "in.jsonl").touch()
    with live(tmp_path) as run:
        append(tmp_path / "in.jsonl", line("Order", "a", time.time()))
        run.expect("unpaid a")


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_step_of_the_machines_clock_fires_no_deadline(tmp_path, is_timed):
    shop(tmp_path)
    add(tmp_path, "Ticker", TICKER)
    (tmp_path / "sitecustomize.py").write_text(STEPPED_CLOCK)
    with live(tmp_path, env={"PYTHONPATH": str(tmp_path)}) as run:
        run.send(line("Order", "a", time.time() if is_timed else None))
        run.expect("order a")
        (tmp_path / "stepped").touch()
        ticks = notes(tmp_path).count("tick ")
        run.until(lambda: notes(tmp_path).count("tick ") > ticks + 1)
        run.finish()
    assert "unpaid a" not in notes(tmp_path)


@pytest.mark.parametrize("wild", [0, 946_684_800])
def test_a_wild_first_stamp_makes_no_timer_tick_through_decades(tmp_path, wild):
    shop(tmp_path)
    add(tmp_path, "Ticker", TICKER)
    with live(tmp_path) as run:
        run.send(line("Payment", "x", wild))
        run.expect("payment x")
        run.send(line("Payment", "y", 1_772_442_000), line("Payment", "z", 1_772_442_003))
        run.finish()
    ticks = [row["time"] for row in rows(tmp_path / "out.jsonl") if row["what"] == "tick"]
    assert len([each for each in ticks if each > 1e9]) == 3


def test_live_input_from_before_the_end_of_a_drain_is_refused(tmp_path):
    shop(tmp_path, interval="10h")
    with live(tmp_path, "--drain") as run:
        run.send(line("Order", "a", 10))
        run.finish()
    with live(tmp_path) as run:
        run.send(line("Order", "b", 60))
        run.finish(2)
    assert "--drain moved the saved clock" in run.log()
