"""Kills and restarts of live runs."""

import json
import random
import resource
import subprocess
import time
from functools import partial
from itertools import pairwise

import pytest

from support.live import append, hours_later, line, live, logged_turns, notes, shop
from support.running import correlator, hosts_of, kill, rows, size_of

FOLLOWED = 'path = "in.jsonl"\nfollow = true\ngrace = 0.1\nidle_after = 0.05'
PIPE = 'path = "-"\ngrace = 0.1\nidle_after = 0.05'


def log_files(folder):
    return sorted((folder / "state/input-log").glob("*.log"))


def killed_after(folder, *lines):
    """Each line has a record of its own in the log."""
    with live(folder) as run:
        for each in lines:
            run.send(each)
            row = json.loads(each)
            run.expect(f"{row['type'].lower()} {row['id']}")


@pytest.mark.parametrize("clock", ["event", "wall"])
@pytest.mark.parametrize("snapshot_first", [False, True])
def test_a_payment_logged_in_time_gives_no_timeout_hours_later(tmp_path, clock, snapshot_first):
    shop(tmp_path, f'{PIPE}\nclock = "{clock}"', interval="10h")
    orders = line("Order", "paid", time.time()), line("Order", "open", time.time())
    if snapshot_first:
        correlator(tmp_path, "run", "app.toml", input="".join(orders))
    killed_after(
        tmp_path, *(() if snapshot_first else orders), line("Payment", "paid", time.time())
    )
    with live(tmp_path, env=hours_later(tmp_path, 5)) as run:
        run.expect("unpaid open")
        run.finish()
        assert f"took the input log again events={1 if snapshot_first else 3}" in run.log()
    assert notes(tmp_path) == ["order paid", "order open", "payment paid", "unpaid open"]
    output = rows(tmp_path / "out.jsonl")
    assert output[-1]["time"] == output[1]["time"] + 3600


@pytest.mark.parametrize("clock", ["event", "wall"])
def test_a_payment_written_in_an_outage_is_read_before_the_clock_moves(tmp_path, clock):
    shop(tmp_path, f'{FOLLOWED}\nclock = "{clock}"', interval="10ms")
    path, now = tmp_path / "in.jsonl", time.time()
    append(path, line("Order", "paid", now), line("Order", "open", now))
    with live(tmp_path) as run:
        run.expect("order open")
    append(path, *[line("Other", "x" * 500, now + 1)] * 4000, line("Payment", "paid", now + 600))
    with live(tmp_path, env=hours_later(tmp_path, 5)) as run:
        run.expect("unpaid open")
    assert notes(tmp_path) == ["order paid", "order open", "payment paid", "unpaid open"]


@pytest.mark.parametrize("clock", ["event", "wall"])
def test_input_that_comes_within_the_grace_is_in_time(tmp_path, clock):
    shop(tmp_path, f'path = "-"\nclock = "{clock}"\ngrace = "1h"\nidle_after = 0', interval="10h")
    now = time.time()
    killed_after(tmp_path, line("Order", "a", now))
    (tmp_path / "out.jsonl").unlink()
    with live(tmp_path, env=hours_later(tmp_path, 5)) as run:
        run.expect("order a")
        for id in "cba":
            run.send(line("Payment", id, now + 1))
            run.expect(f"payment {id}")
        run.finish()
    assert "unpaid a" not in notes(tmp_path)


def test_a_torn_record_is_read_again_from_the_followed_file(tmp_path):
    shop(tmp_path, FOLLOWED, interval="10h")
    (tmp_path / "in.jsonl").touch()
    with live(tmp_path) as run:
        for id in "abc":
            append(tmp_path / "in.jsonl", line("Order", id))
            run.expect(f"order {id}")
    [path] = log_files(tmp_path)
    path.write_bytes(path.read_bytes()[:-7])
    assert sum(turn.rows for turn in logged_turns(tmp_path)) == 2
    append(tmp_path / "in.jsonl", line("Order", "d"))
    with live(tmp_path) as run:
        run.expect("order d")
    assert sum(turn.rows for turn in logged_turns(tmp_path)) == 4
    assert notes(tmp_path) == ["order a", "order b", "order c", "order d"]


def test_a_damaged_log_is_refused_by_run_and_check_and_left_as_it_is(tmp_path):
    shop(tmp_path, PIPE, interval="10h")
    correlator(tmp_path, "run", "app.toml", input=line("Order", "first", 0))
    killed_after(tmp_path, line("Order", "a", 1), line("Order", "b", 2))
    [path], output = log_files(tmp_path), (tmp_path / "out.jsonl").read_bytes()
    damaged = path.read_bytes().replace(b'"a"', b'"z"')
    path.write_bytes(damaged)
    for command in ("run", "check"):
        log = correlator(tmp_path, command, "app.toml", input="", status=1).stderr
        assert f"{path.name} is damaged" in log
    assert (path.read_bytes(), (tmp_path / "out.jsonl").read_bytes()) == (damaged, output)


def test_piped_input_outlasts_the_deaths_of_a_context(tmp_path):
    shop(tmp_path, 'path = "-"\nidle_after = "1h"', interval="50ms")
    lines = [line("Order", str(number), number / 100) for number in range(12_000)]
    data = "".join(lines)
    cuts = [0, *sorted(random.Random(1).sample(range(1000, len(data)), 3)), len(data)]
    with live(tmp_path) as run:
        for deaths, (start, end) in enumerate(pairwise(cuts), 1):
            before = size_of(tmp_path / "out.jsonl")
            run.send(data[start:end])
            run.until(lambda before=before: size_of(tmp_path / "out.jsonl") > before)
            run.until(lambda: hosts_of(run.process))
            kill(hosts_of(run.process)[0])
            run.until(lambda deaths=deaths: run.log().count("going back") == deaths)
        run.finish()
    assert notes(tmp_path) == [f"order {number}" for number in range(12_000)]


def test_kills_of_a_run_that_follows_a_rotating_file_lose_and_double_nothing(tmp_path):
    shop(tmp_path, 'path = "in.csv"\nlateness = 20\nidle_after = "1h"', "100s", interval="30ms")
    chance, path, lines = random.Random(2), tmp_path / "in.csv", []
    for n in range(6000):
        kind, id = ("Order", n) if n % 2 else ("Payment", n - chance.randint(0, 150))
        lines.append(f"{kind},{id},{n + chance.randint(0, 15)}\n")
    append(tmp_path / "all.csv", "type,id,time\n", *lines)
    correlator(tmp_path, "run", "app.toml", "--input", "all.csv", "--state", "other")
    expected = (tmp_path / "out.jsonl").read_bytes()
    (tmp_path / "out.jsonl").unlink()
    for part in range(5):
        data = "type,id,time\n" + "".join(lines[part * 1200 : (part + 1) * 1200])
        cut, before = chance.randrange(len(data)), size_of(tmp_path / "out.jsonl")
        if part:
            path.rename(tmp_path / f"in.csv.{part}")
        append(path, data[:cut])
        with live(tmp_path, "--follow") as run:
            append(path, data[cut:])
            run.until(lambda before=before: size_of(tmp_path / "out.jsonl") > before)
    correlator(tmp_path, "run", "app.toml")
    assert (tmp_path / "out.jsonl").read_bytes() == expected
    assert "nothing to do" in correlator(tmp_path, "run", "app.toml").stderr


def test_a_file_that_was_run_to_its_end_is_followed_from_there(tmp_path):
    shop(tmp_path, 'path = "in.csv"', interval="1s")
    append(tmp_path / "in.csv", "type,id,time\nOrder,a,1\n")
    correlator(tmp_path, "run", "app.toml")
    append(tmp_path / "in.csv", "Order,b,soon\nOrder,c,3\n")
    with live(tmp_path, "--follow") as run:
        run.expect("order c")
        run.stop(status=3)
        assert "in.csv:3: " in run.log()
    assert notes(tmp_path) == ["order a", "order c"]


def test_a_logged_event_meets_edited_code_in_more_partitions(tmp_path):
    shop(tmp_path, PIPE, interval="10h")
    killed_after(tmp_path, line("Order", "a", 1), line("Order", "b", 2), line("Payment", "a", 3))
    monitors = tmp_path / "monitors.py"
    text = monitors.read_text().partition("    @on(Stall)")[0]
    monitors.write_text(text.replace('"unpaid"', '"overdue"'))
    options = "--partitions", 2, "--partition-by", "id", "--drain"
    correlator(tmp_path, "run", "app.toml", *options, input="")
    assert notes(tmp_path) == ["order a", "order b", "payment a", "overdue b"]


def test_the_log_is_trimmed_as_snapshots_cover_it(tmp_path):
    shop(tmp_path, PIPE, interval="20ms")
    with live(tmp_path) as run:
        run.send(*[line("Other", "x" * 1000, 1)] * 3000, line("Order", "last", 2))
        run.expect("order last")
        run.until(lambda: sum(map(size_of, log_files(tmp_path))) < 400_000)
        run.finish()
    assert not log_files(tmp_path)


def test_a_backup_of_a_running_app_has_the_logged_input(tmp_path):
    shop(tmp_path, PIPE, interval="10h")
    correlator(tmp_path, "run", "app.toml", input=line("Order", "a", 1))
    with live(tmp_path) as run:
        run.send(line("Order", "b", 2))
        run.expect("order b")
        correlator(tmp_path, "state", "backup", "app.toml", "backup")
        run.send(line("Order", "after", 3))
        run.expect("order after")
    assert (
        "2 more events are in the input log"
        in correlator(tmp_path, "state", "show", "state").stdout
    )
    correlator(tmp_path, "state", "restore", "app.toml", "backup", "--replace")
    correlator(tmp_path, "run", "app.toml", input=line("Order", "c", 4))
    assert notes(tmp_path) == ["order a", "order b", "order c"]


def test_check_knows_a_rotated_file_from_a_changed_one(tmp_path):
    shop(tmp_path, FOLLOWED, interval="1s")
    path = tmp_path / "in.jsonl"
    correlator(tmp_path, "check", "app.toml")
    append(path, line("Order", "a", 1))
    with live(tmp_path) as run:
        run.expect("order a")
        run.stop()
    path.rename(tmp_path / "in.jsonl.1")
    append(path, line("Order", "b", 2))
    assert "fits" in correlator(tmp_path, "check", "app.toml").stdout
    (tmp_path / "in.jsonl.1").unlink()
    for command in ("check", "run"):
        assert (
            "differs from the input" in correlator(tmp_path, command, "app.toml", status=1).stderr
        )


def test_a_full_disk_under_the_log_ends_the_run_and_loses_nothing(tmp_path):
    shop(tmp_path, 'path = "in.jsonl"', interval="10h")
    filler = [line("Other", "x" * 1000, 2)] * 1000
    append(tmp_path / "in.jsonl", line("Order", "a", 1), *filler, line("Payment", "a", 3))
    small_disk = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (500_000, 500_000))
    full = correlator(tmp_path, "run", "app.toml", "--follow", status=1, preexec_fn=small_disk)
    assert "cannot write state/input-log" in full.stderr
    assert "events=1002" in correlator(tmp_path, "run", "app.toml").stderr
    assert notes(tmp_path) == ["order a", "payment a"]


def test_output_that_a_kill_repeats_has_the_same_id(tmp_path):
    shop(tmp_path, PIPE, interval="10h")
    seen = {}
    for id in "abc":
        with live(tmp_path, "--output", "-", stdout=subprocess.PIPE) as run:
            run.send(line("Order", id, 1))
            while id not in seen.values():
                row = json.loads(run.process.stdout.readline())
                assert seen.setdefault(row["_id"], row["id"]) == row["id"]
    assert seen == {1: "a", 2: "b", 3: "c"}


def test_a_followed_folder_does_not_take_a_rotated_file_for_a_new_one(tmp_path):
    shop(tmp_path, 'path = "logs"\nfollow = true\ngrace = 0', interval="1h")
    (logs := tmp_path / "logs").mkdir()
    append(logs / "in.jsonl", line("Order", "a"))
    with live(tmp_path) as run:
        run.expect("order a")
        run.stop()
    append(logs / "in.jsonl", line("Order", "b"))
    (logs / "in.jsonl").rename(logs / "in-2026-03-02.jsonl")
    append(logs / "in.jsonl", line("Order", "c"))
    with live(tmp_path) as run:
        run.expect("order c")
        run.stop()
    assert notes(tmp_path) == ["order a", "order b", "order c"]
