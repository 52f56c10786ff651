import enum
import json
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from correlator import ConfigError, Event, Failure, Metric, field
from correlator.adapters.settings import SinkSettings
from correlator.adapters.sinks import Delivery, make_sink
from correlator.runtime.errors import CorrelatorError
from support.servers import query


class Side(enum.Enum):
    BUY = "buy"


class Order(Event):
    size: int
    note: str | None = None


class HTTPOrderFilled(Event):
    price: float
    side: Side
    paid: bool
    fee: Decimal
    day: date
    at: datetime
    tags: list[str]
    odd: str = field(name="50% 'odd': name")


def send(url, events, run="a", first=1, **options):
    with closing(make_sink(SinkSettings(url=url, options=options))) as sink:
        sink.connect()
        return sink.send(Delivery(run, first, sink.encoder()(events).splitlines(keepends=True)))


def as_json(value):
    return json.loads(value) if isinstance(value, str) else value


def test_each_type_gets_a_table_with_its_own_columns(database):
    at, text = datetime(2003, 1, 25, 2, 33, tzinfo=UTC), "'); DROP TABLE metrics; --\t\\N\n"
    fee = Decimal("0.12345678901234567890123")
    filled = HTTPOrderFilled(100, Side.BUY, True, fee, at.date(), at, ["x"], text, time=2)
    events = [Metric("CycleTime", 1.5, {"id": "221"}, time=1), filled, Order(3, time=3)]
    assert send(database, events) == {}
    [(*metric, labels)] = query(database, "SELECT * FROM metrics")
    assert (metric, as_json(labels)) == (["a", 1, "Metric", 1, "CycleTime", 1.5], {"id": "221"})
    assert query(database, 'SELECT * FROM "order"') == [("a", 3, "Order", 3, 3, None)]
    [row] = query(database, "SELECT * FROM http_order_filled")
    assert row[3:7] == (2, 100, "buy", True) and type(row[4]) is float
    assert (Decimal(row[7]), str(row[8])) == (fee, "2003-01-25")
    assert datetime.fromisoformat(str(row[9])) == at
    assert (as_json(row[10]), row[11]) == (["x"], text)


def test_rows_that_are_sent_again_are_dropped_and_those_of_another_run_are_not(database):
    orders = [Order(n, time=n) for n in range(1, 7)]
    send(database, orders[:4])
    send(database, orders[2:], first=3)
    send(database, orders[:2], run="b")
    found = query(database, 'SELECT _run, _id, size FROM "order" ORDER BY 1, 2')
    assert found == [*(("a", n, n) for n in range(1, 7)), ("b", 1, 1), ("b", 2, 2)]


def test_one_table_gains_the_columns_of_each_type(database):
    send(database, [Order(3, time=1), Metric("m", 2, time=2)], table="All % out")
    name = '"All % out"' if database.startswith("sqlite") else '"All %% out"'
    found = query(database, f"SELECT type, size, value FROM {name} ORDER BY _id")
    assert found == [("Order", 3, None), ("Metric", None, 2)]


def test_a_refused_row_does_not_hold_back_the_others(database):
    columns = "_run TEXT, _id BIGINT, size BIGINT CHECK (size <> 4), UNIQUE (_run, _id)"
    query(database, f"CREATE TABLE mine ({columns})")
    sizes = [1, 2**70, 3, 4, 5, {"a": 1}, 7]
    refused = send(database, [Order(size, time=0) for size in sizes], table="mine")
    assert list(refused) == [2, 4, 6]
    assert all("the table mine refused the row" in cause for cause in refused.values())
    assert query(database, "SELECT size FROM mine ORDER BY _id") == [(1,), (3,), (5,), (7,)]


def test_an_error_that_quotes_a_zero_byte_is_stored(database):
    assert send(database, [Failure("bad", text="a\0b", event={"k": "\0"}, time=0)]) == {}
    assert query(database, "SELECT text FROM errors") == [("a\ufffdb",)]


def test_a_table_with_no_id_is_refused_and_left_alone(database):
    query(database, "CREATE TABLE metrics (name TEXT)")
    with pytest.raises(ConfigError, match="add _run TEXT and _id BIGINT"):
        send(database, [Metric("m", 1, time=0)])
    query(database, "INSERT INTO metrics VALUES ('one column still')")


class Visit(Event):
    at: datetime | None


def test_a_datetime_with_no_offset_is_utc_whatever_the_servers_zone(postgres, monkeypatch):
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    url, at = postgres.new_url(), datetime(2003, 1, 25, 2, 33, tzinfo=UTC)
    given = [at.replace(tzinfo=None), at, at.astimezone(timezone(timedelta(hours=-5))), None]
    assert send(url, [Visit(each, time=1) for each in given]) == {}
    assert query(url, "SELECT at FROM visit ORDER BY _id") == [(at,)] * 3 + [(None,)]


class Ticket(Event):
    kind: str = field(name="Type")
    long: int = field(name="é" * 40)


def test_names_that_the_database_folds_or_cuts_do_not_stop_the_sink(database):
    for run in "ab":
        assert send(database, [Ticket("bug", 7, time=1)], run) == {}
    found = query(database, f'SELECT "Type", "{"é" * 40}" FROM ticket')
    assert found == [("bug", 7)] * 2


class Customer(Event):
    size: int


SIZES = "_run TEXT, _id BIGINT, size BIGINT"


def sizes_in(url, table='"order"'):
    return [size for (size,) in query(url, f"SELECT size FROM {table} ORDER BY _id")]


@pytest.mark.parametrize("when", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_only_the_row_that_breaks_a_foreign_key_is_refused(postgres, when):
    query(url := postgres.new_url(), f"CREATE TABLE customer ({SIZES} PRIMARY KEY)")
    query(url, f'CREATE TABLE "order" ({SIZES} REFERENCES customer {when})')
    events = [Order(1, time=0), Order(99, time=0)]  # the first comes before its customer
    events += [kind(n, time=0) for n in range(1, 21) for kind in (Customer, Order)]
    for _ in range(2):
        refused = send(url, events)
        assert list(refused) == [2] and "foreign key" in refused[2]
        assert sizes_in(url) == [1, *range(1, 21)]


def test_a_trigger_that_raises_at_the_commit_costs_only_its_row(postgres):
    query(url := postgres.new_url(), f'CREATE TABLE "order" ({SIZES})')
    body = "BEGIN RAISE insufficient_privilege; END"
    query(url, f"CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
    when = "INITIALLY DEFERRED FOR EACH ROW WHEN (new.size = 2) EXECUTE FUNCTION no()"
    query(url, f'CREATE CONSTRAINT TRIGGER no AFTER INSERT ON "order" {when}')
    assert list(send(url, [Order(n, time=0) for n in (1, 2, 3)])) == [2]
    assert sizes_in(url) == [1, 3]


def test_a_check_that_fails_or_rolls_everything_back_costs_only_its_row(tmp_path):
    url, note = f"sqlite:///{tmp_path}/out.db", "note TEXT CHECK (json_extract(note, '$') <> 0)"
    query(url, f'CREATE TABLE "order" ({SIZES} UNIQUE ON CONFLICT ROLLBACK, {note})')
    orders = [Order(1, time=0), Order(1, time=0), Order(2, "{", time=0), Order(3, time=0)]
    assert list(send(url, orders)) == [2, 3]
    assert sizes_in(url) == [1, 3]


def test_row_level_security_refuses_rows_and_a_missing_right_ends_the_run(postgres):
    send(url := postgres.new_url(), [Order(1, time=0)])
    query(url, 'CREATE ROLE clerk LOGIN; GRANT SELECT ON "order" TO clerk')
    clerks, orders = url.replace("tester", "clerk"), [Order(n, "5%", time=0) for n in (1, 2, 3, 4)]
    with pytest.raises(CorrelatorError, match="permission denied"):
        send(clerks, orders)
    query(url, 'GRANT INSERT ON "order" TO clerk; ALTER TABLE "order" ENABLE ROW LEVEL SECURITY')
    query(url, 'CREATE POLICY most ON "order" USING (true) WITH CHECK (size <> 3)')
    refused = send(clerks, orders)
    assert list(refused) == [3] and "row-level security" in refused[3]
    assert sizes_in(url) == [1, 2, 4]


class Box(Event):
    xmin: int
    first: int = field(name="x" * 70 + "a")
    second: int = field(name="x" * 70 + "A")


def test_a_name_that_is_reserved_or_taken_gets_a_column_of_its_own(database):
    for run in "ab":
        assert send(database, [Box(1, 2, 3, time=0)], run) == {}
    assert [row[4:] for row in query(database, "SELECT * FROM box")] == [(1, 2, 3)] * 2
    name = "xmin" if database.startswith("sqlite") else "xmin_"
    assert query(database, f"SELECT max({name}) FROM box") == [(1,)]


def test_a_class_with_more_fields_than_a_table_can_have_holds_up_no_other(database):
    fields = {f"f{n}": int for n in range(2001)}
    wide = type(Event)("Wide", (Event,), {"__annotations__": fields, "__module__": __name__})
    refused = send(database, [wide(*range(2001), time=0), Order(1, time=0)])
    assert list(refused) == [1] and "Wide fits no table" in refused[1]
    assert sizes_in(database) == [1]


@pytest.mark.parametrize("scheme", ["mysql+pymysql", "mariadb"])
def test_mysql_is_refused_by_name(scheme):
    with pytest.raises(ConfigError, match="MySQL and MariaDB are not supported"):
        send(f"{scheme}://127.0.0.1/shop", [])
