"""Sinks that have a URL, in real runs."""

import json
import os
from subprocess import PIPE
from threading import Event, Thread

import pytest

from correlator.adapters.courier import Courier, Packet
from correlator.adapters.settings import SinkSettings
from correlator.adapters.sinks import Sink
from correlator.persistence.outages import Unavailable
from support.running import correlator, kill_all, rows, started, wait_until, write
from support.servers import count_rows, free_port, query

MONITORS = """
    from correlator import Event, Monitor, on

    class Tick(Event):
        n: int

    class Echo(Monitor):
        @on(Tick)
        def echo(self, tick):
            self.emit(tick)
"""
APP = """
    contexts.main.monitors = ["monitors:Echo"]
    sources.in.path = "ticks.jsonl"
    engine.batch_bytes = 1024
"""
DURABLE = 'persistence = { path = "state", interval = 0.01 }\n'


def make_app(folder, config, numbers):
    write(folder, monitors_py=MONITORS, app_toml=APP + config, ticks_jsonl=ticks(numbers))


def numbers_in(url):
    return [n for (n,) in query(url, "SELECT n FROM tick ORDER BY _id")]


def log_of(folder):
    return (folder / "log.txt").read_text()


def test_a_second_run_adds_to_the_table_beside_the_app(tmp_path):
    make_app(tmp_path, 'sinks.out.url = "sqlite:///out/ticks.db"', [1, 2])
    for _ in range(2):
        correlator(tmp_path.parent, "run", tmp_path / "app.toml")
    assert sorted(numbers_in(f"sqlite:///{tmp_path}/out/ticks.db")) == [1, 1, 2, 2]


def ticks(numbers):
    return "".join(f'{{"type": "Tick", "time": 0, "n": {json.dumps(n)}}}\n' for n in numbers)


def test_kills_lose_and_double_no_row(database, tmp_path):
    config = DURABLE + f'sinks.out.url = "{database}"\n'
    for count in (10_000, 20_000):
        make_app(tmp_path, config + "sources.in.follow = true", range(count))
        with started(tmp_path, "run", "app.toml") as run:
            assert wait_until(lambda n=count: count_rows(database, "tick") > n - 10_000, run)
            kill_all(run)
    make_app(tmp_path, config + "sources.in.follow = true", range(20_001))
    with started(tmp_path, "run", "app.toml") as run:
        assert wait_until(lambda: count_rows(database, "tick WHERE n = 20000"), run)
    assert numbers_in(database) == list(range(20_001))


@pytest.mark.parametrize("persistence", ["", DURABLE], ids=["memory", "file"])
def test_an_outage_is_waited_out(persistence, postgres, tmp_path):
    url = postgres.new_url()
    make_app(tmp_path, persistence + f'sinks.out.url = "{url}"', [])
    with started(tmp_path, "run", "app.toml", "--input", "-", stdin=PIPE, text=True) as run:
        print(ticks(range(500)), file=run.stdin, flush=True)
        assert wait_until(lambda: count_rows(url, "tick") == 500, run)
        with postgres.down():
            print(ticks(range(500, 1000)), file=run.stdin)
            run.stdin.close()
            assert wait_until(lambda: "waiting for it" in log_of(tmp_path), run)
        assert run.wait() == 0
    assert numbers_in(url) == list(range(1000))
    assert "hunter2" not in log_of(tmp_path)


def test_a_stop_during_an_outage_leaves_the_output_for_the_next_run(postgres, tmp_path):
    url = postgres.new_url()
    make_app(tmp_path, DURABLE + f'sinks.out.url = "{url}"', [1])
    correlator(tmp_path, "run", "app.toml")
    make_app(tmp_path, DURABLE + f'sinks.out.url = "{url}"', [1, 2, 3])
    with postgres.down(), started(tmp_path, "run", "app.toml") as run:
        assert wait_until(lambda: "waiting for it" in log_of(tmp_path), run)
        run.terminate()
        assert run.wait() == 0
    assert "the next run delivers it" in log_of(tmp_path)
    correlator(tmp_path, "run", "app.toml")
    assert numbers_in(url) == [1, 2, 3]


@pytest.mark.parametrize("persistence", ["", DURABLE], ids=["memory", "file"])
def test_refused_rows_and_bad_input_reach_an_error_table_in_sql(persistence, tmp_path):
    config = 'sinks.out.url = "sqlite:///a.db"\nerrors.url = "sqlite:///a.db"'
    make_app(tmp_path, persistence + config, [1, "two", 2**70, 4])
    assert "errors=2" in correlator(tmp_path, "run", "app.toml", status=3).stderr
    url = f"sqlite:///{tmp_path}/a.db"
    assert numbers_in(url) == [1, 4]
    bad, refused = query(url, "SELECT line, event FROM errors ORDER BY _id")
    assert bad == (2, None) and str(2**70) in refused[1]


@pytest.mark.parametrize(
    ("sink", "status", "message"),
    [
        ('url = "sqlite:///a.db"\ntabel = "t"', 2, "app.toml:7: sinks.out.tabel: unknown key; did"),
        ('url = "sqlite:///a.db"\ntable = 1', 2, "sinks.out.table: expected str"),
        ('path = "a.jsonl"\ntable = "t"', 2, "sinks.out.table: unknown key"),
        ('url = "sqlit:///a.db"', 2, "unknown scheme 'sqlit'; did you mean 'sqlite'?"),
        ('url = "sqlite://"', 2, "names no file"),
        ('url = "sqlite:///a.db"\npath = "a"', 2, "either a path or a url"),
        ('url = "sqlite:///ticks.jsonl"', 1, "file is not a database"),
        ('url = "postgresql://me:hunter2@127.0.0.1:PORT/db"', 1, "Connection refused"),
        ('url = "postgresql://me:a@hunter2@127.0.0.1:PORT/db"', 2, "write @ as %40"),
    ],
)
def test_a_sink_that_cannot_work_is_named_without_its_password(sink, status, message, tmp_path):
    make_app(tmp_path, "[sinks.out]\n" + sink.replace("PORT", str(free_port())), [1])
    said = correlator(tmp_path, "run", "app.toml", status=status).stderr
    assert message in said and "hunter2" not in said and "Traceback" not in said


def test_another_package_adds_a_scheme(tmp_path):
    plugin = """
        from correlator.adapters.sinks import Sink

        class Notes(Sink):
            class Options(Sink.Options):
                file: str

            def connect(self):
                self.file = open(self.options.file, "ab")

            def send(self, delivery):
                for number, record in enumerate(delivery.records, delivery.first):
                    self.file.write(b"[%d, %b]\\n" % (number, self.message(record)))
                self.file.flush()
                return {}

            def close(self):
                self.file.close()
    """
    make_app(tmp_path, 'sinks.out = { url = "notes://", file = "notes.jsonl" }', [5, 6])
    (info := tmp_path / "site/notes-1.dist-info").mkdir(parents=True)
    write(info, entry_points_txt="[correlator.sinks]\nnotes = notes:Notes")
    (info / "METADATA").write_text("Name: notes\nVersion: 1\n")
    write(info.parent, notes_py=plugin)
    correlator(tmp_path, "run", "app.toml", env={"PYTHONPATH": os.fspath(info.parent)})
    assert [(n, tick["n"]) for n, tick in rows(tmp_path / "notes.jsonl")] == [(1, 5), (2, 6)]


def test_a_sink_that_is_down_holds_its_writer_back():
    up, tries, got = Event(), [], []

    class Flaky(Sink):
        connect = close = lambda self: None

        def send(self, delivery):
            tries.append(delivery)
            if not up.is_set():
                raise Unavailable("away")
            got.extend(enumerate(delivery.records, delivery.first))
            return {}

    def write_all():
        for n in range(1, 101):
            courier.wait(25, lambda: False)
            courier.add(Packet("out", "run", n, b"%09d\n" % n))
            added.append(n)
        courier.wait(0, lambda: False)

    added, courier = [], Courier(Flaky(SinkSettings(url="flaky://")), print)
    courier.start(must_connect=True)
    (writer := Thread(target=write_all)).start()
    wait_until(lambda: len(tries) >= 3 and len(added) >= 3)
    assert added == [1, 2, 3]
    up.set()
    writer.join()
    courier.close()
    assert got == [(n, b"%09d\n" % n) for n in range(1, 101)]
