"""A partitioned context gives the results of a single one."""

import random
import re

import pytest

from correlator import DefinitionError
from correlator.testing import Harness
from support.running import correlator, rows, write

SHOP = """
from correlator import (
    Event, Monitor, Session, count, every, match, on, stream, total, wait, within,
)

class Order(Event):
    id: str
    shop: int
    amount: int

class Paid(Event):
    order: str

class Rate(Event):
    value: int

class Opened(Event):
    id: str
    shop: int

class Settled(Event):
    id: str
    shop: int
    amount: int

class Result(Event):
    what: str
    key: str
    value: float

class Orders(Session):
    correlate_by = {Order: "id", Paid: "order"}
    broadcast = [Rate]
    timeout = 40
    order: Order | None = None
    rate: int = 1

    @on(Order)
    def open(self, order):
        self.order = order
        self.send(Opened(order.id, order.shop), "orders")

    @on(Rate)
    def reprice(self, rate):
        self.rate = rate.value

    @on(Paid)
    def pay(self, paid):
        if self.order:
            self.send(Settled(self.key, self.order.shop, self.order.amount * self.rate), "orders")
        self.invalidate()

    def on_timeout(self):
        self.emit(Result("idle", self.key, self.rate))

class Takings(Monitor):
    @on(stream(Settled).by("shop").within(30).aggregate(total("amount"), count()))
    def report(self, settled, amount, number):
        self.emit(Result("takings", str(settled.shop), amount / number))

class Overdue(Monitor):
    opened = match(Opened)

    @on(every(opened) >> (wait(20) & ~match(Settled, id=opened.id)))
    def report(self, opened):
        self.emit(Result("overdue", opened.id, self.now))
"""
APP = """
engine.batch_bytes = {batch}
sources.shop.path = "{path}"

[contexts.orders]
monitors = ["monitors:Orders"]
outputs = ["orders"]
partitions = {partitions}

[contexts.takings]
monitors = ["monitors:Takings"]
inputs = ["orders"]
partition_by = "shop"
partitions = {downstream}

[contexts.overdue]
monitors = ["monitors:Overdue"]
inputs = ["orders"]
"""


def shop_events():
    """Whole seconds, so that events tie with each other and with timers."""
    chance, events = random.Random(3), []
    for number in range(900):
        time, id = chance.randrange(600), f"ord\u00e9r {number}" if number % 7 else f"o{number}"
        fields = {"id": id, "shop": chance.randrange(9), "amount": chance.randrange(99)}
        events.append({"type": "Order", "time": time, **fields})
        if chance.random() < 0.8:
            events.append({"type": "Paid", "time": time + chance.randrange(30), "order": id})
        if number % 40 == 0:
            events.append({"type": "Rate", "time": time, "value": number})
    return events


def run_shop(folder, partitions, batch, path="ordered.jsonl"):
    events = shop_events()
    write(
        folder,
        app_toml=APP.format(
            partitions=partitions, downstream=min(partitions, 2), batch=batch, path=path
        ),
        monitors_py=SHOP,
        shuffled_jsonl=events,
        ordered_jsonl=sorted(events, key=lambda event: event["time"]),
    )
    return correlator(folder, "run", "app.toml", "--drain").stdout


def by_key(output):
    found = {}
    for row in rows(output):
        found.setdefault((row["what"], row["key"]), []).append((row["time"], row["value"]))
    return found


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    return run_shop(tmp_path_factory.mktemp("single"), 1, 1 << 20)


def test_an_absence_downstream_is_reported_at_its_deadline(single):
    events = shop_events()
    paid = {each["order"]: each["time"] for each in events if each["type"] == "Paid"}
    due = {each["id"]: each["time"] + 20 for each in events if each["type"] == "Order"}
    overdue = {row["key"]: row["time"] for row in rows(single) if row["what"] == "overdue"}
    assert overdue == {id: time for id, time in due.items() if paid.get(id, time) >= time}
    assert {what for what, _ in by_key(single)} == {"idle", "takings", "overdue"}


@pytest.mark.parametrize(
    ("partitions", "batch", "path"),
    [
        (1, 300, "ordered.jsonl"),
        (2, 1 << 20, "ordered.jsonl"),
        (2, 700, "shuffled.jsonl"),
        (3, 200, "ordered.jsonl"),
        (8, 9000, "ordered.jsonl"),
    ],
)
def test_keyed_results_depend_on_neither_partitions_nor_batches(
    tmp_path, single, partitions, batch, path
):
    assert by_key(run_shop(tmp_path, partitions, batch, path)) == by_key(single)


def test_two_runs_give_the_same_bytes(tmp_path):
    assert run_shop(tmp_path, 3, 2000) == run_shop(tmp_path, 3, 2000)


HEADER = """
import os
from correlator import *

class Tick(Event):
    symbol: str
    venue: int | float | None = 0

class Halt(Event):
    pass

class Seen(Event):
    symbol: str
    by: int
"""
WHERE = f"""{HEADER}
class Where(Monitor):
    @on(Tick)
    def see(self, tick):
        self.emit(Seen(tick.symbol, os.getpid()))
"""
TICKS = [{"type": "Tick", "time": n, "symbol": f"S{n % 30}", "venue": n % 2} for n in range(120)]


@pytest.mark.parametrize("key", ["symbol", "symbol,venue"])
def test_the_command_line_partitions_by_a_key(tmp_path, key):
    write(tmp_path, monitors_py=WHERE, in_jsonl=TICKS)
    command = f"run monitors.py --input in.jsonl --partitions 3 --partition-by {key}"
    seen = rows(correlator(tmp_path, *command.split()).stdout)
    assert [row["time"] for row in seen] == list(range(120))
    assert len({row["by"] for row in seen}) == 3
    assert len({(row["symbol"], row["by"]) for row in seen}) == 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--partitions 2", "add --partition-by FIELD"),
        ("--partition-by symbol", "needs --partitions"),
        ("--partitions 0", "1 or more"),
        ("--partitions 65 --partition-by symbol", "at most 64 processes"),
        ("--partitions 2 --partition-by symbl", "did you mean 'symbol'"),
    ],
)
def test_the_command_line_explains_mistakes(tmp_path, options, message):
    write(tmp_path, monitors_py=WHERE, in_jsonl=TICKS)
    command = f"run monitors.py --input in.jsonl {options}"
    assert message in correlator(tmp_path, *command.split(), status=2).stderr


@pytest.mark.parametrize("others", [[], [{"type": "Other", "time": 200, "symbol": "S1"}]])
def test_bad_rows_are_reported_once_with_their_lines(tmp_path, others):
    """A row of a strange type keeps the order check from finding the partitions of its batch."""
    ticks = [{**t, "venue": "bad"} if 50 <= t["time"] < 56 else t for t in TICKS] + others
    write(tmp_path, monitors_py=WHERE, in_jsonl=ticks)
    command = "run monitors.py --input in.jsonl --partitions 3 --partition-by symbol"
    result = correlator(tmp_path, *command.split(), status=3)
    assert re.findall(r"in.jsonl:(\d+)", result.stderr) == list(map(str, range(51, 57)))
    assert ("'Other': 1" in result.stderr) == bool(others)
    assert len(rows(result.stdout)) == 114


@pytest.mark.parametrize(
    ("field", "first", "second"),
    [
        ("key: int", lambda n: n - 9, lambda n: n - 9),
        ("key: str", "\u00e9{}".format, "\u00e9{}".format),
        ("key: float", int, float),
        ("key: UUID", "abcdef{:026}".format, "ABCDEF{:026}".format),
        (
            "key: str\n    def __post_init__(self): force_setattr(self, 'key', self.key.lower())",
            "a{}".format,
            "A{}".format,
        ),
    ],
)
def test_a_key_has_one_partition_however_its_batch_is_split(tmp_path, field, first, second):
    monitors = f"""{HEADER}
from uuid import UUID
from msgspec.structs import force_setattr

class Keyed(Event):
    {field}

class Pair(Session):
    correlate_by = "key"

    @on(match(Keyed) >> match(Keyed))
    def both(self, one, other):
        self.emit(Halt())
"""
    events = [{"type": "Keyed", "time": 0, "key": first(n)} for n in range(40)]
    for n in range(40):
        events += [{"type": "Keyed", "time": 1, "key": second(n)}]
        events += [{"type": "Other", "time": 1}] * (n % 2)
    app = 'engine.batch_bytes = 99\ncontexts.c = { monitors = ["monitors:Pair"], partitions = 3 }'
    write(tmp_path, app_toml=app, monitors_py=monitors, in_jsonl=events)
    assert len(rows(correlator(tmp_path, "run", "app.toml", "--input", "in.jsonl").stdout)) == 40


def partitioned(folder, body, settings='partition_by = "symbol"', base="Monitor"):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    app = f'[contexts.main]\nmonitors = ["keyed:M"]\npartitions = 3\n{settings}\n'
    write(folder, app_toml=app, keyed_py=f"{HEADER}\nclass M({base}):\n{lines}")
    harness = Harness.from_app(folder / "app.toml")
    return harness, __import__("keyed")


def listening(pattern):
    return f"first = match(Tick)\n@on({pattern})\ndef act(self, *events): pass"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (listening("every(first) >> match(Tick)"), "not tied to the partition key"),
        (listening("every(first) >> match(Tick, venue=first.venue)"), "symbol=first.symbol"),
        (listening("first >> match(Tick, symbol=first.symbol)"), "not tied"),
        (listening("every(wait(5))"), "not tied"),
        (listening("stream(Tick).within(5).aggregate(count())"), "by()"),
        (listening('stream(Tick).by("venue").within(5).aggregate(count())'), "by()"),
        (listening("Halt"), "add Halt to broadcast"),
        ("def on_load(self): self.listen(wait(5), self.on_end)", "not tied"),
    ],
)
def test_what_would_span_partitions_is_refused_at_load(tmp_path, body, message):
    with pytest.raises(DefinitionError, match="context main has 3 partitions") as caught:
        partitioned(tmp_path, body)
    assert message in str(caught.value)
    assert "keyed.py:" in str(caught.value)


def test_a_session_with_another_key_is_refused(tmp_path):
    with pytest.raises(DefinitionError, match="session key venue but the partition key symbol"):
        partitioned(tmp_path, f'correlate_by = "venue"\n{listening("Tick")}', base="Session")


def test_a_broadcast_reaches_the_matches_of_every_partition(tmp_path):
    body = """first = match(Tick)
@on(every(first) >> match(Halt))
def act(self, tick, halt): self.emit(Seen(tick.symbol, 0))"""
    harness, m = partitioned(tmp_path, body, 'partition_by = "symbol"\nbroadcast = ["Halt"]')
    harness.send(*(m.Tick(symbol) for symbol in "abcdefgh"), m.Halt(), m.Halt())
    assert sorted(seen.symbol for seen in harness.emitted) == list("abcdefgh")


def test_equal_keys_meet_whatever_their_type(tmp_path):
    body = """first = match(Tick)
@on(every(first) >> match(Tick, venue=first.venue))
def act(self, one, other): self.emit(Seen(one.symbol + other.symbol, 0))"""
    harness, m = partitioned(tmp_path, body, 'partition_by = "venue"')
    harness.send(*(m.Tick("a", venue) for venue in range(20)))
    harness.send(*(m.Tick("b", float(venue)) for venue in range(20)), m.Tick("c", None))
    assert [seen.symbol for seen in harness.emitted] == ["ab"] * 20


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("self.route(Tick(other, 1))", "belongs to another partition"),
        ("self.listen(match(Tick, symbol=other), self.act)", "which another partition has"),
        ("self.listen(every(match(Tick, symbol=other)), self.emit)", "which another partition has"),
    ],
)
def test_reaching_for_another_partitions_key_is_an_error(tmp_path, action, message):
    body = f"""@on(Tick, venue=0)
def act(self, tick):
    other = tick.symbol
    {action}
    self.emit(Seen(other, 0))
    for other in "abcdefgh": {action}"""
    harness, m = partitioned(tmp_path, body)
    harness.send(m.Tick("z"))
    assert len(harness.emitted) == 1
    assert [message in error.cause for error in harness.errors] == [True]


@pytest.mark.parametrize("is_broadcast", [False, True])
def test_a_listener_for_all_keys_is_made_in_all_partitions_or_refused(tmp_path, is_broadcast):
    body = f"""@on({"Halt" if is_broadcast else "Tick, venue=9"})
def act(self, event): self.listen(every(match(Tick, venue=1)), self.emit)"""
    harness, m = partitioned(tmp_path, body, 'partition_by = "symbol"\nbroadcast = ["Halt"]')
    harness.send(m.Halt(), m.Tick("z", 9), *(m.Tick(symbol, 1) for symbol in "abcdefgh"))
    assert len(harness.emitted) == 8 * is_broadcast
    refusals = ["would miss the events of the others" in each.cause for each in harness.errors]
    assert refusals == [True] * (not is_broadcast)
