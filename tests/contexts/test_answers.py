"""On event time, an answer to slow work comes before any timer."""

import pytest

from support.live import live
from support.running import correlator, rows, size_of, write

MONITORS = """
    import threading, time
    from correlator import Event, Monitor, Plugin, Session, count, every, match, on, stream, wait

    class Order(Event):
        id: int

    class Quote(Event):
        id: int

    class Note(Event):
        what: str
        id: int

    class Rates(Plugin):
        together = threading.Barrier(2)

        def fetch(self, id):
            self.meet()  # returns only if two calls overlap
            time.sleep(0.01)
            return Quote(id)

        def meet(self):
            self.together.wait(30)

        def hang(self):
            threading.Event().wait()

    class Ask(Session):
        correlate_by = "id"

        @on(Order)
        def ask(self, order):
            rates = self.plugin("rates")
            rates.host.submit(rates.fetch, order.id)
            rates.host.submit(rates.meet)

        @on(Quote)
        def forward(self, quote):
            self.send(quote, "quotes")

    class Watch(Monitor):
        order = match(Order)

        @on(every(order) >> (wait(5) & ~match(Quote, id=order.id)))
        def missed(self, order):
            self.emit(Note("missed", order.id))

        @on(Quote)
        def quoted(self, quote):
            self.emit(Note("quoted", quote.id))

    class Linger(Session):
        correlate_by = "id"

        @on(Order)
        def ask(self, order):
            self.plugin("rates").host.submit(Quote, order.id)
            self.listen(wait(61), self.lapse)

        def lapse(self):
            pass

        @on(Quote)
        def quoted(self, quote):
            self.emit(Note("quoted", quote.id))

    class Recent(Monitor):
        @on(stream(Order).within(0.5).aggregate(count()))
        def counted(self, order, number):
            pass

    class Hang(Monitor):
        @on(Order)
        def ask(self, order):
            rates = self.plugin("rates")
            rates.host.submit(rates.hang)
            self.listen(wait(0.01), self.emit, Note("timed out", order.id))
"""
PLUGIN = 'plugins.rates.class = "monitors:Rates"\nsinks.out.path = "out.jsonl"\n'
ONE = 'contexts.main = { monitors = ["monitors:Ask", "monitors:Watch"], outputs = ["quotes"]%s }\n'
TWO = """
contexts.ask = { monitors = ["monitors:Ask"], outputs = ["quotes"] }
contexts.watch = { monitors = ["monitors:Watch"], inputs = ["", "quotes"] }
"""
ORDERS = [{"type": "Order", "id": n, "time": 1000 + 2 * n} for n in range(20)]


def notes(folder):
    return sorted((row["what"], row["id"]) for row in rows(folder / "out.jsonl"))


@pytest.mark.parametrize(
    "app",
    [ONE % "", ONE % ', partitions = 2, partition_by = "id"', TWO],
    ids=["one context", "partitions", "downstream"],
)
def test_on_a_file(app, tmp_path):
    write(tmp_path, monitors_py=MONITORS, app_toml=PLUGIN + app, in_jsonl=ORDERS)
    correlator(tmp_path, "run", "app.toml", "--input", "in.jsonl", "--drain")
    assert notes(tmp_path) == [("quoted", n) for n in range(20)]


def test_on_a_pipe(tmp_path):
    write(tmp_path, monitors_py=MONITORS, app_toml=PLUGIN + ONE % "", in_jsonl=ORDERS)
    text = (tmp_path / "in.jsonl").read_text()
    correlator(tmp_path, "run", "app.toml", "--input", "-", "--drain", input=text)
    assert notes(tmp_path) == [("quoted", n) for n in range(20)]


@pytest.mark.parametrize(
    "monitors, in_memory",
    [(["monitors:Linger"], 4), (["monitors:Linger", "monitors:Recent"], 1000)],
    ids=["sessions are fetched", "a window is swept"],
)
def test_the_upkeep_of_memory_does_not_move_an_answer(monitors, in_memory, tmp_path):
    app = f"""contexts.main.monitors = {monitors}
        persistence = {{ path = "state", sessions_in_memory = {in_memory} }}
        engine.batch_bytes = 50
    """
    orders = [{"type": "Order", "id": n, "time": 1000 + 2 * n} for n in range(40)]
    write(tmp_path, monitors_py=MONITORS, app_toml=PLUGIN + app, in_jsonl=orders)
    correlator(tmp_path, "run", "app.toml", "--input", "in.jsonl")
    times = {row["id"]: row["time"] for row in rows(tmp_path / "out.jsonl")}
    # From order 30 on, an older session has a timer between each order and the next.
    assert [times[n] for n in range(30, 40)] == [order["time"] for order in orders[30:]]


def test_on_the_wall_clock_a_timer_does_not_wait(tmp_path):
    app = 'contexts.main.monitors = ["monitors:Hang"]\nsources.in.path = "-"'
    write(tmp_path, monitors_py=MONITORS, app_toml=PLUGIN + app)
    with live(tmp_path) as run:
        run.send('{"type": "Order", "id": 1}\n')
        run.until(lambda: size_of(tmp_path / "out.jsonl"))
    assert notes(tmp_path) == [("timed out", 1)]
