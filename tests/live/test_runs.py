"""Live runs of the real command, on the real clock."""

import gzip
import json
import os
import random
import subprocess
import time

import pytest

from support.live import append, line, live, notes, shop
from support.running import correlator, rows, write

FOLLOWED = 'path = "in.jsonl"\nfollow = true'


def trade(count, seed=1):
    chance, lines = random.Random(seed), []
    for number in range(count):
        lines.append(line("Order", str(number), number * 10))
        lines.append(line("Payment", str(number - chance.randint(0, 500)), number * 10 + 5))
    return lines


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_an_ordered_file_gives_the_same_output_through_a_pipe(tmp_path, form):
    lines = trade(6000)
    lines[7000] = line("Order", 5, 35_000)
    if form == "csv":
        cells = (",".join(map(str, json.loads(each).values())) + "\n" for each in lines)
        lines = ["type,id,time\n", *cells]
        lines[7001] = "Order,5,never\n"
    shop(tmp_path, f'path = "-"\nformat = "{form}"')
    append(tmp_path / "in", *lines)
    from_file = correlator(tmp_path, "run", "app.toml", "--input", "in", "--drain", status=3)
    expected = (tmp_path / "out.jsonl").read_bytes()
    piped = correlator(tmp_path, "run", "app.toml", "--drain", input="".join(lines), status=3)
    assert (tmp_path / "out.jsonl").read_bytes() == expected and b"unpaid" in expected
    place = f":{7001 + (form == 'csv')}: "
    assert "in" + place in from_file.stderr and "standard input" + place in piped.stderr


@pytest.mark.parametrize("clock", ["event", "wall"])
@pytest.mark.parametrize("source", ['path = "-"', FOLLOWED])
def test_an_absence_is_reported_with_no_further_input(tmp_path, source, clock):
    shop(tmp_path, f'{source}\nclock = "{clock}"\nidle_after = 0.05', deadline="300ms")
    (tmp_path / "in.jsonl").touch()
    lines = line("Order", "a", 50), line("Order", "b", 50), line("Payment", "a", 50.1)
    with live(tmp_path) as run:
        began = time.time()
        run.send(*lines)
        append(tmp_path / "in.jsonl", *lines)
        run.expect("unpaid b")
        assert time.time() - began >= 0.2
        run.stop()
    assert notes(tmp_path) == ["order a", "order b", "payment a", "unpaid b"]
    output = rows(tmp_path / "out.jsonl")
    assert output[-1]["time"] == pytest.approx(output[1]["time"] + 0.3, abs=1e-6)
    assert output[0]["time"] == 50 if clock == "event" else output[0]["time"] >= began


@pytest.mark.parametrize("clock", ["event", "wall"])
def test_back_pressure_fakes_no_absence(tmp_path, clock):
    shop(tmp_path, f'{FOLLOWED}\nclock = "{clock}"\nidle_after = 0.01', deadline="200ms")
    stall = json.dumps({"type": "Stall", "seconds": 0.6, "time": 1}) + "\n"
    filler = [line("Other", "x" * 1000, 1)] * 4000
    append(tmp_path / "in.jsonl", line("Order", "a", 1), line("Order", "b", 1), stall, *filler)
    append(tmp_path / "in.jsonl", line("Payment", "a", 1.1))
    with live(tmp_path) as run:
        run.expect("unpaid b")
    assert notes(tmp_path) == ["order a", "order b", "payment a", "unpaid b"]


def test_late_events_are_delivered_counted_and_pointed_out(tmp_path):
    shop(tmp_path, 'path = "-"\nlateness = 5\nidle_after = "1h"')
    given = [line("Order", id, time) for id, time in zip("badc", (12, 10, 30, 11), strict=True)]
    with live(tmp_path) as run:
        run.send(*given[:3])
        run.expect("order b")
        run.send(given[3])
        run.finish()
    log = run.log()
    output = [(row["id"], row["time"]) for row in rows(tmp_path / "out.jsonl")]
    assert output == [("a", 10), ("b", 12), ("c", 12), ("d", 30)]
    assert "late=1" in log and "out of order" in log


def test_an_event_on_the_wall_clock_is_never_late(tmp_path):
    shop(tmp_path, 'path = "-"\nclock = "wall"')
    given = line("Order", "a", 2) + line("Order", "b") + line("Order", "c", 1)
    assert "late" not in correlator(tmp_path, "run", "app.toml", input=given).stderr
    assert notes(tmp_path) == ["order a", "order b", "order c"]


@pytest.mark.parametrize("setting", ["follow = false", 'format = "jsonl.gz"'])
def test_a_pipe_that_is_not_followed_is_sorted(tmp_path, setting):
    shop(tmp_path, f'path = "-"\n{setting}')
    data = (line("Order", "b", 2) + line("Order", "a", 1)).encode()
    with live(tmp_path) as run:
        run.process.stdin.write(gzip.compress(data) if "gz" in setting else data)
        run.finish()
    assert notes(tmp_path) == ["order a", "order b"]


def test_finite_files_join_a_live_source_in_time_order(tmp_path):
    more = '[sources.old]\npath = "old.csv"\n[sources.known]\npath = "known.jsonl"\ntime = false'
    shop(tmp_path, 'path = "-"\nidle_after = "1h"', more=more)
    write(tmp_path, old_csv="type,id,time\nOrder,d,40\nOrder,a,10\nOrder,c,30\n")
    append(tmp_path / "known.jsonl", line("Payment", "untimed"))
    with live(tmp_path) as run:
        run.send(line("Order", "b", 20))
        run.expect("order b")
        assert notes(tmp_path) == ["payment untimed", "order a", "order b"]
        run.send(line("Payment", "c", 35))
        run.finish()
    assert notes(tmp_path)[3:] == ["order c", "payment c", "order d"]


def test_a_silent_source_does_not_hold_up_the_others(tmp_path):
    more = f"[sources.silent]\n{FOLLOWED}\nidle_after = 0.05"
    shop(tmp_path, more=more)
    (tmp_path / "in.jsonl").touch()
    with live(tmp_path) as run:
        run.send(line("Order", "a", 1))
        run.expect("order a")


def test_a_source_in_its_grace_holds_up_timers_but_not_the_events_of_others(tmp_path):
    more = f'[sources.away]\n{FOLLOWED}\nclock = "wall"\ngrace = "1h"'
    shop(tmp_path, 'path = "-"\nclock = "wall"', deadline="1ms", more=more)
    with live(tmp_path) as run:
        run.send(line("Payment", "a"))
        run.expect("payment a")
        run.send(line("Order", "b"))
        run.expect("order b")
        assert "unpaid b" not in notes(tmp_path)
        (tmp_path / "in.jsonl").touch()
        run.expect("unpaid b")


def test_a_stop_delivers_the_rows_that_were_held_for_lateness(tmp_path):
    shop(tmp_path, 'path = "-"\nlateness = "1h"')
    with live(tmp_path) as run:
        run.send(line("Order", "a", 1), line("Payment", "c", 3700), line("Payment", "a", 3000))
        run.expect("order a")
        run.stop()
    assert notes(tmp_path) == ["order a", "payment a", "payment c"]


def test_a_followed_csv_file_appears_grows_by_halves_and_is_rotated(tmp_path):
    shop(tmp_path, 'path = "in.csv"')
    path = tmp_path / "in.csv"
    with live(tmp_path, "--follow") as run:
        run.expect("SourceDown shop")
        append(path, "type,time,id\nOrder,1,a\nOrder,2,b")
        run.expect("order a")
        append(path, "2\nOrder,3,c")
        path.rename(tmp_path / "in.csv.1")
        append(path, "id,type,time\nd,Order,4\n")
        run.expect("order d")
        run.stop()
    assert notes(tmp_path)[1:] == ["SourceUp shop", "order a", "order b2", "order c", "order d"]


def test_a_followed_named_pipe_outlasts_its_writers(tmp_path):
    shop(tmp_path, FOLLOWED)
    os.mkfifo(tmp_path / "in.jsonl")
    with live(tmp_path) as run:
        for id in "ab":
            append(tmp_path / "in.jsonl", line("Order", id))
            run.expect(f"order {id}")
        run.stop()


def test_output_that_must_be_committed_does_not_wait_for_the_interval(tmp_path):
    shop(tmp_path, interval="1h")
    with live(tmp_path, "--output", "-", stdout=subprocess.PIPE) as run:
        for number, id in enumerate("ab", 1):
            run.send(line("Order", id))
            row = json.loads(run.process.stdout.readline())
            assert (row["id"], row["_id"]) == (id, number)


def test_a_pipe_is_read_beside_a_thousand_files(tmp_path):
    shop(tmp_path, more='[sources.old]\npath = "old"')
    (tmp_path / "old").mkdir()
    for n in range(1030):
        append(tmp_path / f"old/{n}.jsonl", line("Payment", "x", n))
    with live(tmp_path) as run:
        run.send(line("Order", "a", 2000))
        run.finish()
    assert notes(tmp_path) == ["payment x"] * 1030 + ["order a"]
