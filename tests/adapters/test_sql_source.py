from contextlib import closing, contextmanager

import psycopg
import pytest

from correlator import ConfigError, StateError
from correlator.adapters.live.transport import make_transport
from correlator.adapters.settings import SourceSettings
from correlator.adapters.sql import polling, source
from correlator.persistence.outages import Unavailable
from support.brokers import opened
from support.live import line, live, notes, shop
from support.running import correlator, kill_all, rows, started, wait_until, write
from support.servers import count_rows, query

MONITORS = """
    from datetime import datetime
    from decimal import Decimal
    from correlator import Event, Monitor, on

    class Order(Event):
        id: str
        price: float
        fee: Decimal
        paid: bool
        note: str | None = None

    class Echo(Monitor):
        @on(Order)
        def echo(self, order):
            self.emit(order)
"""
ORDERS = "orders (id INT PRIMARY KEY, time TIMESTAMP, price NUMERIC, fee NUMERIC, paid BOOLEAN)"


class Poller:
    """Each poll is by a new transport, from the position that the last one gave."""

    def __init__(self, url, **options):
        self.settings, self.positions = SourceSettings(url=url, follow=False, options=options), {}

    def poll(self, most=None):
        found = []
        with closing(make_transport(self.settings)) as transport:
            transport.check(self.positions)
            transport.open(self.positions)
            while most is None or len(found) < most:
                try:
                    received = transport.read(0)
                except EOFError:
                    break
                if received:
                    found += rows(received.data)
                    self.positions = {"": received.position}
        return found

    def names(self, most=None):
        return sorted(row["name"] for row in self.poll(most))


def test_rows_that_share_a_cursor_value_are_each_read_once(database, monkeypatch):
    monkeypatch.setattr(polling, "_PAGE_ROWS", 4)
    monkeypatch.setattr(source, "_MESSAGE_BYTES", 60)
    query(database, "CREATE TABLE t (day DATE, name TEXT)")
    days = [1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 3]
    values = ", ".join(f"('2024-01-0{day}', '{n:02}')" for n, day in enumerate(days))
    query(database, f"INSERT INTO t VALUES {values}")
    poller = Poller(database, table="t", cursor="day")
    assert sorted(poller.names(most=5) + poller.names()) == [f"{n:02}" for n in range(14)]
    query(database, "INSERT INTO t VALUES ('2024-01-03', '13'), ('2024-01-03', 'x')")
    assert poller.names() == ["13", "x"]
    assert poller.names() == []


def test_a_change_to_the_last_row_is_not_a_new_row(database):
    query(database, "CREATE TABLE t (id INT, name TEXT)")
    query(database, "INSERT INTO t VALUES (1, 'a1'), (2, 'b'), (3, 'a3')")
    poller = Poller(database, query="SELECT * FROM t WHERE name LIKE 'a%' -- some;", cursor="id")
    assert poller.names() == ["a1", "a3"]
    query(database, "UPDATE t SET name = 'again' WHERE id = 3")
    assert poller.names() == []
    poller.settings.options["cursor"] = "name"
    with pytest.raises(StateError, match="by the cursor id"):
        poller.poll()


def test_a_cursor_that_is_no_column_is_refused(database):
    query(database, "CREATE TABLE t (id INT)")
    with pytest.raises(ConfigError, match="'ID' is not a column; did you mean 'id'"):
        Poller(database, table="t", cursor="ID").poll()


@contextmanager
def open_transaction(url, statement):
    with psycopg.connect(url) as connection:
        connection.execute(statement)
        yield connection


@pytest.mark.parametrize("cursor", ["id", "at"])
def test_a_row_that_commits_after_a_later_one_is_not_passed_over(cursor, postgres, monkeypatch):
    monkeypatch.setattr(source, "_PATIENCE_SECONDS", 0)
    url, slow = postgres.new_url(), "INSERT INTO t (name) VALUES ('slow')"
    query(url, "CREATE TABLE t (id SERIAL, at TIMESTAMPTZ DEFAULT now(), name TEXT)")
    poller = Poller(url, query="SELECT * FROM t", cursor=cursor)
    with open_transaction(url, slow if cursor == "id" else "SELECT 1") as connection:
        query(url, "INSERT INTO t (name) VALUES ('quick')")
        with pytest.raises(Unavailable, match=f"process {connection.info.backend_pid}"):
            poller.poll()
        if cursor == "at":
            connection.execute(slow)
    assert [row["name"] for row in poller.poll()] == ["slow", "quick"]


def make_app(folder, url, more=""):
    app = f"""
        contexts.main.monitors = ["monitors:Echo"]
        persistence = {{ path = "state", interval = 0.05 }}
        [sources.erp]
        url = "{url}"
        table = "orders"
        cursor = "id"
        {more}
    """
    write(folder, monitors_py=MONITORS, app_toml=app)
    query(url, f"CREATE TABLE {ORDERS}")


def add_orders(url, *numbers):
    values = ", ".join(f"({n}, '2003-01-25 02:33:00', 10, 0.1, true)" for n in numbers)
    query(url, f"INSERT INTO orders VALUES {values}")


def test_a_table_is_read_once_to_its_end_and_later_from_there(database, tmp_path):
    make_app(tmp_path, database, "follow = false")
    add_orders(database, 1)
    [order] = rows(correlator(tmp_path, "run", "app.toml").stdout)
    fields = {"id": "1", "price": 10, "fee": "0.1", "paid": True, "note": None}
    assert order == {"type": "Order", "time": 1043461980, **fields, "_id": 1}
    add_orders(database, 2, 3)
    assert [each["id"] for each in rows(correlator(tmp_path, "run", "app.toml").stdout)] == [
        "2",
        "3",
    ]


def test_polling_goes_on_through_a_kill_and_an_outage(postgres, tmp_path):
    url, out = postgres.new_url(), f"sqlite:///{tmp_path}/out.db"
    make_app(tmp_path, url, "poll = 0.02")
    with started(tmp_path, "run", "app.toml", "--output", out) as run:
        add_orders(url, 1, 2)
        assert wait_until(lambda: count_rows(out, '"order"') >= 2, run)
        add_orders(url, 3)
        kill_all(run)
    with started(tmp_path, "run", "app.toml", "--output", out) as run:
        assert wait_until(lambda: count_rows(out, '"order"') >= 3, run)
        with postgres.down():
            assert wait_until(lambda: "trying again" in (tmp_path / "log.txt").read_text(), run)
        add_orders(url, 4)
        assert wait_until(lambda: count_rows(out, '"order"') >= 4, run)
    assert query(out, 'SELECT id FROM "order" ORDER BY _id') == [(n,) for n in "1234"]
    assert "hunter2" not in (tmp_path / "log.txt").read_text()


def test_a_table_that_fits_no_class_is_refused_with_its_cursor_unmoved(tmp_path):
    make_app(tmp_path, url := f"sqlite:///{tmp_path}/erp.db", "follow = false")
    add_orders(url, 1, 2)
    query(url, "ALTER TABLE orders RENAME price TO cost")
    assert "Order needs 'price'" in correlator(tmp_path, "run", "app.toml", status=2).stderr
    query(url, "ALTER TABLE orders RENAME cost TO price")
    assert len(rows(correlator(tmp_path, "run", "app.toml").stdout)) == 2


def test_a_table_that_is_read_once_runs_on_the_times_of_its_rows(tmp_path):
    make_app(tmp_path, url := f"sqlite:///{tmp_path}/erp.db")
    add_orders(url, 1)
    write(tmp_path, monitors_py=MONITORS.replace("emit(order)", "publish('now', self.now)"))
    command = ["run", "monitors.py", "--input", url]
    for setting in "table=orders", "cursor=id", "follow=false":
        command += ["--source", setting]
    assert [row["value"] for row in rows(correlator(tmp_path, *command).stdout)] == [1043461980]


@pytest.mark.parametrize("clock", ["wall", "event"])
def test_an_absence_is_reported_but_not_while_its_row_waits_for_the_next_poll(tmp_path, clock):
    url = f"sqlite:///{tmp_path}/erp.db"
    keys = f'table = "t"\ncursor = "n"\npoll = 1\nclock = "{clock}"\nidle_after = 0.05'
    shop(tmp_path, f'url = "{url}"', "0.7s", more=keys)
    query(url, "CREATE TABLE t (n INT, type TEXT, id TEXT, time REAL)")
    query(url, "INSERT INTO t VALUES (1, 'Order', 'a', 50), (2, 'Order', 'b', 50)")
    with live(tmp_path) as run:
        run.expect("order b")
        query(url, "INSERT INTO t VALUES (3, 'Payment', 'a', 50.1)")
        run.expect("unpaid b")
        run.stop()
    assert notes(tmp_path) == ["order a", "order b", "payment a", "unpaid b"]
    first, *_, last = rows(tmp_path / "out.jsonl")
    assert last["time"] - first["time"] == pytest.approx(0.7, abs=1e-5)


def test_text_that_is_not_utf8_costs_only_its_row(tmp_path):
    make_app(tmp_path, url := f"sqlite:///{tmp_path}/erp.db", "follow = false")
    add_orders(url, 1, 2, 3)
    query(url, "ALTER TABLE orders ADD note TEXT")
    query(url, "UPDATE orders SET note = CAST(x'4bf66c6e' AS TEXT) WHERE id = 2")
    result = correlator(tmp_path, "run", "app.toml", status=3)
    assert [row["id"] for row in rows(result.stdout)] == ["1", "3"]
    assert "UTF-8" in result.stderr


def test_a_date_that_python_cannot_hold_comes_as_its_text(postgres):
    query(url := postgres.new_url(), "CREATE TABLE t (id INT, a DATE, b TIMESTAMP, c TIMESTAMPTZ)")
    query(url, "INSERT INTO t VALUES (1, '10000-01-01', '-infinity', 'infinity')")
    query(url, "INSERT INTO t VALUES (2, '2024-01-02', '2024-01-02 03:04', NULL)")
    assert [list(row.values()) for row in Poller(url, table="t", cursor="id").poll()] == [
        [1, "10000-01-01", "-infinity", "infinity"],
        [2, "2024-01-02", "2024-01-02T03:04:00", None],
    ]


def test_the_positions_of_a_bulk_load_take_no_more_room_than_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_MESSAGE_BYTES", 1000)
    url = f"sqlite:///{tmp_path}/erp.db"
    numbers = "WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 9000)"
    query(url, f"CREATE TABLE t AS {numbers} SELECT n, '2024-01-02' AS day FROM r")
    with opened(url, table="t", cursor="day") as transport:
        found = list(iter(lambda: transport.read(0), None))
    assert sum(len(rows(each.data)) for each in found) == 9000
    assert sum(len(each.position[2]) for each in found) < 2 * sum(len(each.data) for each in found)


def test_the_wait_for_a_poll_holds_up_neither_other_input_nor_a_stop(tmp_path):
    url = f"sqlite:///{tmp_path}/erp.db"
    shop(tmp_path, more=f'[sources.erp]\nurl = "{url}"\ntable = "t"\ncursor = "n"\npoll = "1h"')
    query(url, "CREATE TABLE t AS SELECT 1 AS n, 'Order' AS type, 'a' AS id")
    with live(tmp_path) as run:
        run.expect("order a")
        for name in "bc":
            run.send(line("Order", name))
            run.expect(f"order {name}")
        run.stop()
