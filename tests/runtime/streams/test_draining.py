"""`--drain` closes the batches that are unfinished."""

from support.running import correlator, rows, write

MONITORS = """
    from correlator import Event, Monitor, Session, count, on, stream, total

    class Ping(Event):
        key: str

    class Got(Event):
        by: str
        n: int

    class Batches(Monitor):
        pairs = stream(Ping).batch(2).aggregate(count())

        @on(stream(Ping).by("key").batch(2).aggregate(count()))
        def keyed(self, batch, n):
            self.emit(Got(batch.key, n))

        @on(stream(Ping).batch(3, every=2).aggregate(count()))
        def hopping(self, batch, n):
            self.emit(Got("hopping", n))

        @on(pairs.gap(10).aggregate(total(lambda batch, n: n)))
        def into_a_window(self, window, n):
            self.emit(Got("window", n))

        @on(stream(Ping).tumbling(2).aggregate(count()).batch(9).aggregate(count()))
        def from_a_window(self, batch, n):
            self.emit(Got("periods", n))

        @on(pairs)
        def pass_on(self, batch, n):
            self.send(Got("pairs", n), "pairs")

    class Visit(Session):
        correlate_by = "key"
        timeout = 60

        @on(stream(Ping).batch(9).aggregate(count()))
        def done(self, batch, n):
            self.emit(Got(f"session {self.key}", n))

    class Downstream(Monitor):
        @on(stream(Got).batch(9).aggregate(total("n")))
        def done(self, batch, n):
            self.emit(Got("downstream", n))

    class Endless(Monitor):
        @on(stream(Ping).batch(9).aggregate(count()))
        def again(self, batch, n):
            self.route(Ping("again"))
"""
APP = """
    contexts.main = { monitors = ["monitors:Batches", "monitors:Visit"], outputs = ["pairs"] }
    contexts.next = { monitors = ["monitors:Downstream"], inputs = ["pairs"] }
    contexts.endless.monitors = ["monitors:Endless"]
    sources.in.path = "in.jsonl"
    sinks.out.path = "out.jsonl"
"""


def counts(folder, *arguments):
    pings = [{"type": "Ping", "key": key, "time": time} for time, key in enumerate("aabab")]
    write(folder, monitors_py=MONITORS, app_toml=APP, in_jsonl=pings)
    correlator(folder, "run", "app.toml", *arguments)
    found = {}
    for row in rows(folder / "out.jsonl"):
        found.setdefault(row["by"], []).append(row["n"])
    return found


def test_every_row_comes_out(tmp_path):
    assert counts(tmp_path, "--drain", "--state", "state") == {
        "a": [2, 1],
        "b": [2],
        "hopping": [2, 3, 2],
        "window": [4, 1],
        "periods": [3],
        "session a": [3],
        "session b": [2],
        "downstream": [5],
    }


def test_without_it_they_stay_open(tmp_path):
    assert counts(tmp_path) == {"a": [2], "b": [2], "hopping": [2, 3]}
