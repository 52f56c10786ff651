"""The same stamped events give the same alerts, however they arrive."""

import json
import random
import runpy
from contextlib import ExitStack

import pandas
import pytest

from correlator import Correlator
from support.brokers import post, wait_for_log
from support.live import append, live
from support.running import correlator, rows, wait_until, write
from support.tables import Table

MONITORS = """
from correlator import Event, Monitor, count, every, match, on, stream, wait, within

class Placed(Event):
    id: str

class Paid(Event):
    id: str

class Found(Event):
    what: str
    id: str

class Rules(Monitor):
    placed = match(Placed)
    paid = match(Paid, id=placed.id)

    @on(Placed, Paid)
    def seen(self, event):
        self.emit(Found("seen", event.id))

    @on(every(placed) >> within("35m", paid))
    def sequence(self, placed, paid):
        self.emit(Found("sequence", placed.id))

    @on(every(placed) >> (wait("45m") & ~paid))
    def absence(self, placed):
        self.emit(Found("absence", placed.id))

    @on(stream(Placed).by("id").within("55m").aggregate(count()))
    def sliding(self, placed, n):
        self.emit(Found(f"sliding {n}", placed.id))

    @on(stream(Paid).tumbling("1h").aggregate(count()))
    def tumbling(self, window, n):
        self.emit(Found(f"tumbling {n}", ""))
"""

START = 1_772_442_000 + 60
STEPS = ["backlog", "pause", "kill", "outage", "stop"]


def events_of(chance):
    """Ten minutes apart, so that the seconds of a pause move no edge."""
    kinds = [chance.choice(["Placed", "Paid"]) for _ in range(150)]
    return [
        {"type": kind, "id": chance.choice("abcd"), "time": START + 600 * n}
        for n, kind in enumerate(kinds)
    ]


def interleaved(chance, events):
    """As three producers write them: each in its own order, and each behind by its own delay."""
    delays = [0, 1500, 7000]
    return sorted(events, key=lambda event: event["time"] + chance.choice(delays))


def lines(events):
    return [json.dumps(event) + "\n" for event in events]


class Way:
    """`store` leaves a backlog for a run that is away, if it can; `send` gives it to one."""

    server = None

    def store(self, events):
        self.send(None, events)
        return True


class Pipe(Way):
    source = 'path = "-"'

    def __init__(self, request, folder):
        pass

    def store(self, events):
        return False

    def send(self, run, events):
        run.send(*lines(events))


class Http(Pipe):
    source = 'url = "http://127.0.0.1:0"\ngrace = 0.1'

    def send(self, run, events):
        port = int(wait_for_log(run, r"listening on http://127.0.0.1:(\d+)"))
        assert post(port, "".join(lines(events)))[0] == 202


class Followed(Way):
    source = 'path = "in.jsonl"\nfollow = true'

    def __init__(self, request, folder):
        self.path = folder / "in.jsonl"

    def send(self, run, events):
        append(self.path, *lines(events))


class Sql(Way):
    def __init__(self, request, folder):
        self.server = request.getfixturevalue("postgres")
        self.table = Table(self.server)
        self.source = self.table.source

    def send(self, run, events):
        self.table.insert(events)


class Mqtt(Way):
    def __init__(self, request, folder):
        self.server = request.getfixturevalue("mosquitto")
        self.source = f'url = "{self.server.url}"\ntopic = "shop"\nclient_id = "rules"'
        with self.server.client("rules") as client:
            granted = []
            client.on_subscribe = lambda *_: granted.append(True)
            client.subscribe("shop", 1)
            wait_until(lambda: granted)

    def send(self, run, events):
        messages = ["".join(lines(events))] if run else lines(events)
        self.server.publish(*[("shop", each) for each in messages])


class Kafka(Way):
    def __init__(self, request, folder):
        self.cluster, self.chance = request.getfixturevalue("kafka"), random.Random(0)
        self.topic = self.cluster.new_topic(3)
        self.source = f'url = "{self.cluster.url}"\ntopic = "{self.topic}"'

    def send(self, run, events):
        for message in ["".join(lines(events))] if run else lines(events):
            self.cluster.publish(self.topic, message, partition=self.chance.randrange(3))


def app(folder, source, state=""):
    write(folder, rules_py=MONITORS)
    (folder / "app.toml").write_text(
        f'contexts.main.monitors = ["rules:Rules"]\nsinks.out.path = "out.jsonl"\n{state}\n'
        f"[sources.shop]\n{source}\n"
    )


def found(folder):
    path = folder / "out.jsonl"
    text = path.read_text().rpartition("\n")[0] if path.exists() else ""
    return [(row["time"], row["what"], row["id"]) for row in rows(text)]


def from_a_file(folder, events):
    folder.mkdir()
    app(folder, 'path = "in.jsonl"')
    append(folder / "in.jsonl", *lines(events))
    correlator(folder, "run", "app.toml")
    expected = found(folder)
    assert {what.split()[0] for _, what, _ in expected} >= {"sequence", "absence", "tumbling"}
    return expected


@pytest.mark.parametrize("seed, kind", list(enumerate([Pipe, Followed, Sql, Http, Mqtt, Kafka])))
def test_a_live_source_gives_what_the_file_gives(request, tmp_path, seed, kind):
    chance = random.Random(seed)
    events, way = events_of(chance), kind(request, tmp_path)
    expected = from_a_file(tmp_path / "file", events)
    app(tmp_path, way.source, 'persistence.path = "state"')
    cuts = [0, *sorted(chance.sample(range(10, len(events), 10), len(STEPS) - 1)), len(events)]
    steps, run = [STEPS[0], *chance.sample(STEPS[1:], len(STEPS) - 1)], None
    with ExitStack() as running:
        for step, start, end in zip(steps, cuts, cuts[1:], strict=False):
            part, is_stored = interleaved(chance, events[start:end]), False
            if step == "outage" and way.server is not None:
                with way.server.down():
                    wait_for_log(run, "cannot read")
            elif step != "pause":
                if step == "stop":
                    run.stop()
                running.close()
                (tmp_path / "log.txt").unlink(missing_ok=True)
                is_stored = way.store(part)
                run = running.enter_context(live(tmp_path))
            if not is_stored:
                way.send(run, part)
            run.until(lambda: (events[end - 1]["time"], "seen") in [e[:2] for e in found(tmp_path)])  # noqa: B023
        run.stop()
    assert found(tmp_path) == expected


@pytest.mark.parametrize("seed", range(3))
def test_a_shuffled_file_and_dataframes_give_what_the_sorted_file_gives(tmp_path, seed):
    chance = random.Random(seed)
    events = events_of(chance)
    expected = from_a_file(tmp_path / "file", events)
    chance.shuffle(events)
    assert from_a_file(tmp_path / "shuffled", events) == expected
    classes, alerts = runpy.run_path(str(tmp_path / "file/rules.py")), []
    frame = pandas.DataFrame(events)
    frame["time"] += (shift := seed * 3650 * 86400)
    with Correlator(classes["Rules"]) as inside:
        inside.subscribe(alerts.append)
        inside.send(frame)
    assert [(each.time - shift, each.what, each.id) for each in alerts] == expected
