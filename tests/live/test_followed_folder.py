"""A followed folder takes new files, and each row once under whichever name."""

import gzip
import shutil

import pytest

from support.live import append, line, live, notes, shop
from support.running import correlator, rows


@pytest.fixture
def logs(tmp_path):
    shop(tmp_path, 'path = "logs"', interval="0.1s")
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def pay(path, id):
    append(path, line("Payment", id, time=ord(id)))


def paid(logs):
    return "".join(sorted(note.removeprefix("payment ") for note in notes(logs.parent)))


def compress(path):
    path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def test_files_come_change_names_and_go(logs):
    with live(logs.parent, "--follow") as run:
        for name, id in ("monday", "a"), ("tuesday", "b"), ("current", "c"):
            pay(logs / f"{name}.jsonl", id)
            run.expect(f"payment {id}")
        compress(logs / "monday.jsonl")
        shutil.copy(logs / "tuesday.jsonl", logs / "copy.jsonl")
        pay((logs / "tuesday.jsonl").rename(logs / "renamed.jsonl"), "d")
        (logs / "current.jsonl").rename(logs / "done.jsonl")
        pay(logs / "current.jsonl", "e")
        (logs / "packed.csv.gz").write_bytes(gzip.compress(b"type,id,time\nPayment,f,102"))
        for id in "def":
            run.expect(f"payment {id}")
        (logs / "copy.jsonl").unlink()
        run.stop()
    assert paid(logs) == "abcdef"
    pay(logs / "renamed.jsonl", "g")
    compress(logs / "renamed.jsonl")
    pay(logs / "current.jsonl", "h")
    (logs / "current.jsonl").rename(logs / "current.jsonl.1")
    pay(logs / "current.jsonl", "i")
    with live(logs.parent, "--follow") as run:
        pay(logs / "monday.jsonl", "j")
        for id in "ghij":
            run.expect(f"payment {id}")
        run.stop()
    pay(logs / "monday.jsonl", "k")
    pay(logs / "last.jsonl", "l")
    correlator(logs.parent, "run", "app.toml")
    assert paid(logs) == "abcdefghijkl"


def test_a_folder_that_was_run_to_its_end_is_followed_from_there(logs):
    pay(logs / "one.jsonl", "a")
    pay(logs / "two.jsonl", "b")
    correlator(logs.parent, "run", "app.toml")
    compress(logs / "one.jsonl")
    pay((logs / "two.jsonl").rename(logs / "three.jsonl"), "c")
    with live(logs.parent, "--follow") as run:
        run.expect("payment c")
        pay(logs / "four.jsonl", "d")
        run.expect("payment d")
        run.stop()
    assert paid(logs) == "abcd"


def test_a_new_file_is_not_taken_for_one_that_has_only_the_same_header(logs):
    append(logs / "one.csv", "type,id,time\n")
    with live(logs.parent, "--follow") as run:
        for name, id in ("two", "a"), ("three", "b"), ("one", "c"):
            append(logs / f"{name}.csv", "type,id,time\n" * (id < "c"), f"Payment,{id},{ord(id)}\n")
            run.expect(f"payment {id}")
        run.stop()
    assert paid(logs) == "abc"


def test_the_year_of_a_log_goes_on_from_a_finite_run_and_through_rotation(tmp_path):
    types = "types.Payment = 'paid (?P<id>.*)'"
    shop(tmp_path, f'path = "a.syslog"\nyear = 2024\n{types}', interval="0.1s")
    append(log := tmp_path / "a.syslog", "Dec 31 23:59:59 h p: paid a\n")
    correlator(tmp_path, "run", "app.toml")
    with live(tmp_path, "--follow") as run:
        append(log, "Jan  1 00:00:00 h last message repeated 1 time\n")
        run.until(lambda: len(notes(tmp_path)) == 2)
        log.rename(tmp_path / "a.syslog.1")
        append(log, "Jan  1 00:00:01 h p: paid b\n")
        run.expect("payment b")
        run.stop()
    assert [row["time"] - 1735689600 for row in rows(tmp_path / "out.jsonl")] == [-1, 0, 1]
    assert "late=" not in run.log()
