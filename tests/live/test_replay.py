"""`run --record` and `replay`."""

import os
import random

import pytest

from support.live import Live, append, line, live, notes, shop
from support.running import correlator, hosts_of, kill, size_of, write

RALLY = """
from correlator import Event, Monitor, Session, every, on, wait

class Order(Event):
    id: str

class Ball(Event):
    id: str
    left: int

class Note(Event):
    what: str
    id: str

class Front(Session):
    correlate_by = "id"
    timeout = "30ms"

    @on(Order)
    def serve(self, order):
        self.send(Ball(order.id, 3), "out")

    @on(Ball)
    def hit(self, ball):
        self.emit(Note(f"hit {ball.left}", ball.id))
        if ball.left:
            self.send(Ball(ball.id, ball.left - 1), "out")

    def on_timeout(self):
        self.emit(Note("over", self.key))

class Back(Monitor):
    balls: int = 0

    @on(Ball)
    def hit(self, ball):
        self.balls += 1
        self.send(Ball(ball.id, ball.left), "back")

    @on(every(wait("7ms")))
    def tick(self):
        self.emit(Note("tick", str(self.balls)))

    def on_end(self):
        self.emit(Note("end", str(self.balls)))

    def on_unload(self):
        self.emit(Note("unloaded", str(self.balls)))
"""

RALLY_APP = """
[contexts.front]
monitors = ["monitors:Front"]
inputs = ["", "back"]
outputs = ["out"]
partitions = 2
[contexts.back]
monitors = ["monitors:Back"]
inputs = ["out"]
outputs = ["back"]
[sources.orders]
path = "-"
[sinks.out]
path = "out.jsonl"
"""


def replayed(folder, *arguments, status=0):
    correlator(
        folder, "replay", "app.toml", "tape", "--output", "again.jsonl", *arguments, status=status
    )
    return (folder / "again.jsonl").read_text()


@pytest.mark.parametrize("ending", [Live.finish, Live.stop])
@pytest.mark.parametrize("state", [(), ("--state", "state")])
def test_a_replay_has_the_same_output_across_contexts_timers_and_feedback(tmp_path, state, ending):
    write(tmp_path, monitors_py=RALLY, app_toml=RALLY_APP)
    with live(tmp_path, "--record", "tape", "--drain", *state) as run:
        for number in range(30):
            before = size_of(tmp_path / "out.jsonl")
            run.send(line("Order", str(number)), "not JSON\n" * (number == 9))
            run.until(lambda before=before: size_of(tmp_path / "out.jsonl") > before)
        run.expect("over 29")
        run.send(*(line("Order", f"last {number}") for number in range(50)))
        ending(run, status=3)
    assert replayed(tmp_path, status=3) == (tmp_path / "out.jsonl").read_text()


def test_a_recording_goes_on_through_kills_from_the_state_that_it_began_with(tmp_path):
    shop(tmp_path, 'path = "in.jsonl"\nlateness = 5\nidle_after = "1h"', "50s", interval="20ms")
    path = tmp_path / "in.jsonl"
    append(path, line("Order", "early", 0))
    correlator(tmp_path, "run", "app.toml")
    before = (tmp_path / "out.jsonl").read_text()
    for start in (1, 41, 81):
        with live(tmp_path, "--follow", "--record", "tape") as run:
            for time in range(start, start + 40, 10):
                append(path, line("Order", str(time), time), line("Other", "", time + 6))
                run.expect(f"order {time}")
    assert "unpaid early" in notes(tmp_path)
    assert before + replayed(tmp_path) == (tmp_path / "out.jsonl").read_text()


def test_a_replay_of_edited_code_touches_neither_the_sinks_nor_the_state(tmp_path):
    shop(tmp_path, 'path = "in.jsonl"', interval="1s")
    append(tmp_path / "in.jsonl", line("Payment", "a", 100), line("Order", "a", 0))
    correlator(tmp_path, "run", "app.toml", "--record", "tape")
    (tmp_path / "in.jsonl").unlink()
    kept = {path: path.read_bytes() for path in (tmp_path / "out.jsonl", *tmp_path.glob("state/*"))}
    shop(tmp_path, 'path = "in.jsonl"', deadline="1m", interval="1s")
    assert '"unpaid"' in correlator(tmp_path, "replay", "app.toml", "tape").stdout
    assert {path: path.read_bytes() for path in kept} == kept


def test_a_recording_is_never_overwritten_or_mixed_with_another(tmp_path):
    shop(tmp_path)
    correlator(tmp_path, "run", "app.toml", "--record", "tape", input=line("Order", "a", 1))
    for arguments, problem in [
        (("run", "app.toml", "--record", "tape"), "does not continue"),
        (("run", "app.toml", "--record", "."), "exists already"),
        (("replay", "app.toml", "."), "is not a recording"),
    ]:
        assert problem in correlator(tmp_path, *arguments, input="", status=2).stderr
    assert replayed(tmp_path) == (tmp_path / "out.jsonl").read_text() != ""


def test_after_kills_at_any_moment_the_output_is_that_of_an_unbroken_replay(tmp_path):
    """For a long form, set LIVE_KILLS."""
    app = RALLY_APP.replace('path = "-"', 'path = "in.jsonl"\ngrace = 0.05')
    write(tmp_path, monitors_py=RALLY, app_toml=app + '[persistence]\npath="s"\ninterval="40ms"')
    chance, orders = random.Random(3), 0
    for _ in range(int(os.environ.get("LIVE_KILLS", 2))):
        with live(tmp_path, "--follow", "--record", "tape") as run:
            for kills_a_host in (chance.random() < 0.5, False):
                for _ in range(chance.randint(1, 8)):
                    orders += 1
                    append(tmp_path / "in.jsonl", line("Order", str(orders)))
                    run.expect(f"hit {chance.randint(0, 3)} {orders}")
                if kills_a_host:
                    kill(chance.choice(hosts_of(run.process)))
    correlator(tmp_path, "run", "app.toml", "--record", "tape")
    assert replayed(tmp_path) == (tmp_path / "out.jsonl").read_text()
    assert sum(note.startswith("hit") for note in notes(tmp_path)) == 4 * orders


@pytest.mark.parametrize("table", ["memstore", "plugins.memstore"])
def test_a_replay_leaves_the_kept_store_alone(tmp_path, table):
    shop(tmp_path, 'path = "in.jsonl"', more=f'[{table}]\npath = "kept"')
    count = 'self.store.table("t").mutate("n", lambda n: n + 1, default=0)'
    append(tmp_path / "monitors.py", f"\n    @on(Order)\n    def count(self, _): {count}\n")
    append(tmp_path / "in.jsonl", line("Order", "a", 0))
    correlator(tmp_path, "run", "app.toml", "--record", "tape")
    correlator(tmp_path, "replay", "app.toml", "tape")
    assert correlator(tmp_path, "store", "get", "kept", "t", "n").stdout == "1\n"
