"""A transport that a user has installed, with acknowledgements, positions and outages."""

import pytest

from support.live import line, live, logged_turns, notes, shop
from support.running import correlator, write

SPOOL = """
from pathlib import Path
from correlator.adapters.live.transport import Received, Transport

class Spool(Transport):
    class Options(Transport.Options):
        folder: str

    def open(self, positions):
        self.folder, self.next = Path(self.options.folder), positions.get("", 0)

    def read(self, timeout):
        if (self.folder / "down").exists():
            raise ConnectionError(f"no route to {self.source.url}, with hunter2")
        path = self.folder / str(self.next)
        if not path.exists():
            self.closing.wait(timeout)
        if not path.exists():
            return None
        self.next += 1
        return Received(path.read_bytes(), self.next, acknowledge=path.with_suffix(".ack").touch)
"""

SOURCE = 'url = "spool://me:hunter2@here"\nfolder = "spool"\ngrace = 0.05'


@pytest.fixture
def env(tmp_path):
    about = tmp_path / "site/spool-1.dist-info"
    about.mkdir(parents=True)
    (tmp_path / "spool").mkdir()
    write(about, entry_points_txt="[correlator.sources]\nspool = spool_source:Spool\n")
    (about / "METADATA").write_text("Name: spool\nVersion: 1\n")
    write(about.parent, spool_source_py=SPOOL)
    return {"PYTHONPATH": str(about.parent)}


def post(folder, number, text):
    (folder / "draft").write_text(text)
    (folder / "draft").rename(folder / "spool" / str(number))


def test_what_was_acknowledged_outlasts_a_kill_and_is_not_read_again(tmp_path, env):
    shop(tmp_path, SOURCE, interval="10h")
    with live(tmp_path, env=env) as run:
        post(tmp_path, 0, line("Order", "a"))
        run.until((tmp_path / "spool/0.ack").exists)
    assert sum(turn.rows for turn in logged_turns(tmp_path)) == 1
    post(tmp_path, 0, line("Order", "changed"))
    post(tmp_path, 1, "no JSON")
    post(tmp_path, 2, line("Order", "b"))
    with live(tmp_path, env=env) as run:
        run.expect("order b")
        run.stop(status=3)
    assert notes(tmp_path) == ["order a", "order b"]


def test_an_outage_is_an_event_and_timers_go_on_after_the_grace(tmp_path, env):
    shop(tmp_path, SOURCE, deadline="500ms")
    post(tmp_path, 0, line("Order", "a"))
    with live(tmp_path, env=env) as run:
        run.expect("order a")
        (tmp_path / "spool/down").touch()
        run.expect("SourceDown shop")
        run.expect("unpaid a")
        post(tmp_path, 1, line("Payment", "b"))
        (tmp_path / "spool/down").unlink()
        run.expect("payment b")
        run.stop()
        assert "no route to spool://here" in run.log() and "hunter2" not in run.log()
    assert notes(tmp_path)[3:] == ["SourceUp shop", "payment b"]


@pytest.mark.parametrize(
    "source, problem",
    [
        (SOURCE + '\nfoldr = "x"', "app.toml:10: sources.shop.foldr: unknown key; did you mean"),
        ('url = "spool://here"', "needs the key folder"),
        ('url = "spol://here"', "did you mean 'spool'"),
        ('channel = ""', "either a path or a url"),
        ('path = "a.csv.gz"\nfollow = true', "cannot be followed"),
        ('path = "-"\nlateness = "soon"', "lateness: 'soon' is not a duration"),
    ],
)
def test_wrong_settings_are_named(tmp_path, env, source, problem):
    shop(tmp_path, source)
    assert problem in correlator(tmp_path, "check", "app.toml", env=env, status=2).stderr
