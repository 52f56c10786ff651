import random
from contextlib import closing, contextmanager
from hashlib import blake2b

import msgpack
import psycopg
import pytest

from correlator import ConfigError, StateError
from correlator.adapters.live.transport import make_transport
from correlator.adapters.settings import SourceSettings
from correlator.adapters.sql import polling, position, source
from correlator.persistence.outages import Unavailable
from support.brokers import opened, read_rows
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
                    self.positions = {"": msgpack.unpackb(msgpack.packb(received.position))}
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


def test_a_transaction_that_has_only_taken_its_id_is_waited_for(postgres, monkeypatch):
    monkeypatch.setattr(source, "_PATIENCE_SECONDS", 0)
    query(url := postgres.new_url(), "CREATE TABLE t (id SERIAL, name TEXT); CREATE SEQUENCE other")
    poller = Poller(url, table="t", cursor="id")
    with open_transaction(url, "SELECT nextval('other')"):
        with open_transaction(url, "SELECT nextval('t_id_seq')") as connection:
            query(url, "INSERT INTO t (name) VALUES ('quick')")
            with pytest.raises(Unavailable, match=f"process {connection.info.backend_pid}"):
                poller.poll()
            connection.execute("INSERT INTO t VALUES (1, 'slow')")
        assert [row["name"] for row in poller.poll()] == ["slow", "quick"]


@pytest.mark.parametrize(
    "table",
    [
        "CREATE TABLE t (name TEXT, id INT GENERATED ALWAYS AS IDENTITY (CACHE 20))",
        "CREATE SEQUENCE t_id_seq CYCLE; CREATE TABLE t (id INT DEFAULT nextval('t_id_seq'))",
    ],
    ids=["cached", "cycling"],
)
def test_a_sequence_that_numbers_out_of_order_is_refused_with_its_remedy(postgres, table):
    query(url := postgres.new_url(), table)
    options = {"query": "SELECT 1 AS one, id AS n FROM t", "cursor": "n"}
    remedy = "ALTER SEQUENCE t_id_seq CACHE 1 NO CYCLE"
    with pytest.raises(ConfigError, match=remedy), opened(url, **options):
        pass
    assert Poller(url, **options).poll() == []  # to read it just once is safe
    query(url, remedy)
    with opened(url, **options) as transport:
        assert transport.read(0) is None


@pytest.fixture
def short_memory(monkeypatch):
    for module in position, source:
        monkeypatch.setattr(module, "RECENT_ROWS", 4)
    monkeypatch.setattr(polling, "_PAGE_ROWS", 6)
    monkeypatch.setattr(source, "_GAPS_PER_STATEMENT", 2)


def insert(url, *values):
    query(url, f"INSERT INTO t VALUES {', '.join(map(str, values))}".replace("None", "NULL"))


def test_ids_are_each_read_once_in_whatever_order_they_come(database, short_memory):
    query(database, "CREATE TABLE t (id BIGINT PRIMARY KEY, name TEXT)")
    poller, numbers = (
        Poller(database, table="t", cursor="id"),
        random.Random(1).sample(range(70), 60),
    )
    for start in range(0, 60, 10):
        insert(database, *[(n, f"{n:02}") for n in numbers[start : start + 10]])
        found = poller.names(most=1) + poller.names()
        assert sorted(found) == sorted(f"{n:02}" for n in numbers[start : start + 10])


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_a_time_from_the_writers_clock_may_be_behind_the_last(database, key, short_memory):
    query(database, f"CREATE TABLE t (at TIMESTAMP, name TEXT {key}, state TEXT)")
    poller = Poller(database, table="t", cursor="at")
    for step in range(1, 6):
        at = [f"2024-01-01 00:00:{10 * step + n}" for n in range(4)]
        insert(database, (at[0], f"a{step}", ""), (at[2], f"b{step}", ""), (at[3], f"c{step}", ""))
        assert poller.names() == [f"a{step}", f"b{step}", f"c{step}"]
        query(database, "UPDATE t SET state = 'done'" + " WHERE name < 'b'" * (not key))
        insert(database, (at[1], f"between{step}", ""), (at[2], f"beside{step}", ""))
        assert poller.names() == [f"beside{step}", f"between{step}"]
    assert len(poller.positions[""][2]) <= 3 * 4 * 16


@pytest.mark.parametrize("rows", [{"table": "t"}, {"query": "SELECT n AS id, name FROM t"}])
def test_a_row_that_sqlite_gives_a_used_id_is_read(tmp_path, rows, short_memory):
    url, key = f"sqlite:///{tmp_path}/erp.db", "id" if "table" in rows else "n"
    query(url, f"CREATE TABLE t ({key} INTEGER PRIMARY KEY, name TEXT)")
    poller, names = Poller(url, cursor="id", **rows), (f"{n:03}" for n in range(1000))
    everything = 99
    for deleted, added in (0, 20), (1, 1), (3, 1), (1, 0), (0, 9), (2, 5), (everything, 2), (2, 30):
        query(url, f"DELETE FROM t WHERE {key} > (SELECT max({key}) FROM t) - {deleted}")
        new = [next(names) for _ in range(added)]
        for name in new:
            insert(url, (None, name))
        assert poller.names() == new
    query(url, f"UPDATE t SET name = 'other' WHERE {key} > 10")
    with pytest.raises(StateError, match="Declare the cursor with AUTOINCREMENT"):
        poller.poll()


@pytest.mark.parametrize(("key", "time"), [("", "time"), ("AUTOINCREMENT", "other")])
def test_an_update_is_known_from_a_used_id_by_its_time_or_by_autoincrement(tmp_path, key, time):
    url = f"sqlite:///{tmp_path}/erp.db"
    query(url, f"CREATE TABLE t (id INTEGER PRIMARY KEY {key}, {time} REAL, name TEXT)")
    insert(url, (None, 1.5, "a"), (None, 2.5, "b"))
    poller = Poller(url, table="t", cursor="id")
    assert poller.names() == ["a", "b"]
    query(url, "UPDATE t SET name = 'paid'")
    assert poller.names() == []
    query(url, "DELETE FROM t WHERE id = 2")
    insert(url, (None, 3.5, "paid"))
    assert poller.names() == ["paid"]


@pytest.mark.parametrize("count", [2, 12])
def test_a_table_whose_numbering_is_reset_is_read_from_its_start(postgres, count, short_memory):
    query(url := postgres.new_url(), "CREATE TABLE t (id SERIAL PRIMARY KEY, time FLOAT)")
    poller, fill = Poller(url, table="t", cursor="id"), "INSERT INTO t (time) SELECT random() FROM"
    query(url, f"{fill} generate_series(1, 10)")
    assert len(poller.poll()) == 10
    query(url, "DELETE FROM t WHERE id > 3")
    assert poller.poll() == []
    query(url, f"TRUNCATE t RESTART IDENTITY; {fill} generate_series(1, {count})")
    assert [row["id"] for row in poller.poll()] == list(range(1, count + 1))


@pytest.mark.parametrize("cursor", ["id", "day"])
def test_a_change_of_columns_neither_stops_it_nor_doubles_a_row(database, cursor):
    query(database, "CREATE TABLE t (id INTEGER PRIMARY KEY, day DATE, name TEXT, old TEXT)")
    options = {"query": "SELECT * FROM t", "cursor": cursor, "poll": 0.001}
    changes = ["ADD new TEXT DEFAULT 'x'", "RENAME old TO older", "DROP older"]
    with opened(database, **options) as transport:
        for n in range(12):  # psycopg would prepare a statement at its sixth use
            if n > 8:
                query(database, f"ALTER TABLE t {changes.pop(0)}")
                assert read_rows(transport, 0)[0] + read_rows(transport, 0)[0] == []
            query(database, f"INSERT INTO t (id, day, name) VALUES ({n}, '2024-01-02', 'a')")
            assert [row["id"] for row in read_rows(transport, 1)[0]] == [n]


def test_the_styles_of_the_database_do_not_change_what_is_read(postgres):
    url = postgres.new_url()
    styles = "DateStyle = 'German, DMY'", "IntervalStyle = iso_8601", "extra_float_digits = -9"
    for style in (*styles, "TimeZone = 'Europe/Berlin'"):
        query(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {style}")
    query(url, "CREATE TABLE t (at TIMESTAMPTZ, took INTERVAL, size FLOAT)")
    insert(url, ("2024-02-01 03:04Z", "90 s", 0.123456789))
    poller = Poller(url, query="SELECT * FROM t WHERE at > '31.01.2024'", cursor="at")
    assert poller.poll() == [
        {"at": "2024-02-01T04:04:00+01:00", "took": "PT90S", "size": 0.123456789}
    ]
    assert poller.poll() == []


@pytest.mark.parametrize(("cursor", "value"), [("id", 12), ("day", "2024-01-12")])
def test_a_position_of_the_first_release_goes_on(database, cursor, value, short_memory):
    query(database, "CREATE TABLE t (id INTEGER PRIMARY KEY, day DATE, name TEXT)")
    insert(database, *[(n, f"2024-01-{n:02}", "old") for n in range(1, 13)])
    insert(database, (13, "2024-01-12", "same day"), (14, "2024-01-13", "next day"))
    poller = Poller(database, table="t", cursor=cursor)
    digest = blake2b(b'{"id":12,"day":"2024-01-12","name":"old"}', digest_size=8).digest()
    poller.positions = {"": [cursor, value, digest]}
    query(database, "ALTER TABLE t ADD note TEXT")
    assert poller.names() == ["next day", "same day"]
    assert poller.names() == []


def test_rows_that_came_during_a_long_poll_are_read_before_any_silence(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_STALE_SECONDS", 0)
    query(url := f"sqlite:///{tmp_path}/erp.db", "CREATE TABLE t AS SELECT 1 AS n")
    with opened(url, table="t", cursor="n", poll="1h") as transport:
        assert transport.read(0).data == b'{"n":1}'
        insert(url, "(2)")
        assert [each.data for each in iter(lambda: transport.read(0), None)] == [b'{"n":2}']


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
