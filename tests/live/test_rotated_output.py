"""Output files that are rotated, removed or named by a second run while a run writes them."""

import gzip

from support.live import append, line, live, notes, shop
from support.operating import listening
from support.running import correlator, rows, size_of, wait_until

FOLLOWED = 'path = "in.jsonl"\nfollow = true'


def test_a_removed_output_is_made_again_and_a_second_run_is_refused(tmp_path):
    shop(tmp_path)
    with live(tmp_path) as run:
        run.send(line("Order", "a", 1))
        run.expect("order a")
        (tmp_path / "out.jsonl").unlink()
        run.send(line("Order", "b", 2))
        run.expect("order b")
        second = correlator(tmp_path, "run", "app.toml", input=line("Order", "x", 1), status=1)
        assert "out.jsonl is in use by another run" in second.stderr
        run.finish()
    assert notes(tmp_path) == ["order b"]
    assert run.log().count("out.jsonl was deleted") == 1


def test_rotation_goes_on_through_kills(tmp_path):
    shop(tmp_path, FOLLOWED, interval="1h")
    source, out, errors = (tmp_path / n for n in ("in.jsonl", "out.jsonl", "state/errors.jsonl"))
    append(source, line("Order", "a", 1), "{bad one\n")
    with live(tmp_path) as run:
        run.expect("order a")
        run.until(lambda: size_of(errors))
        out.unlink()
        errors.write_bytes(b"")
        append(source, line("Order", "b", 2))
        run.expect("order b")
        append(source, line("Order", "c", 3))
        run.expect("order c")  # which no snapshot has
    (tmp_path / "out.jsonl.1.gz").write_bytes(gzip.compress(out.read_bytes()))
    out.write_bytes(b"")
    append(source, "{bad two\n", line("Order", "d", 4))
    with live(tmp_path) as run:
        run.expect("order d")
        run.stop(status=3)
    assert notes(tmp_path) == ["order d"]
    assert [row["text"] for row in rows(errors)] == ["{bad two"]


def test_a_run_that_cannot_give_the_former_output_again_keeps_it(tmp_path):
    shop(tmp_path, FOLLOWED)
    (tmp_path / "out.jsonl").write_text("yesterday\n")
    append(tmp_path / "in.jsonl", line("Order", "a", 1))
    with listening(tmp_path, "app.toml") as run:
        assert wait_until(lambda: notes(tmp_path) == ["order a"], run.process)
    assert [each.read_text() for each in tmp_path.glob("out.jsonl.2*")] == ["yesterday\n"]


def test_an_output_that_is_gone_is_refused_until_it_is_forgotten(tmp_path):
    shop(tmp_path, 'path = "in.jsonl"', interval="1h")
    append(tmp_path / "in.jsonl", line("Order", "a", 1))
    correlator(tmp_path, "run", "app.toml")
    (tmp_path / "out.jsonl").unlink()
    append(tmp_path / "in.jsonl", line("Order", "b", 2))
    assert "forget-output STATE out" in correlator(tmp_path, "run", "app.toml", status=1).stderr
    assert not (tmp_path / "out.jsonl").exists()
    correlator(tmp_path, "state", "forget-output", "state", "out")
    correlator(tmp_path, "run", "app.toml")
    assert notes(tmp_path) == ["order b"]
