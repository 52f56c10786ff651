"""Keys, values, scans and typed rows."""

import enum
import subprocess
import sys
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from correlator import Event, Monitor, on
from correlator.testing import Harness


class Account(msgspec.Struct):
    balance: int
    owner: str = "nobody"


@dataclass
class Tally:
    count: int = 0
    seen: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Point:
    x: float


class Colour(enum.IntEnum):
    RED = 1


class Ping(Event):
    pass


def test_a_table_reads_like_a_dict(store, table):
    assert not table
    table.update({"b": 2, "a": 1}, c=None)
    assert (table["a"], table.get("z"), table.get("z", 5), table.get("c", 5)) == (1, None, 5, None)
    assert list(table.items()) == [("a", 1), ("b", 2), ("c", None)]
    assert (list(table.values()), len(table), "c" in table) == ([1, 2, None], 3, True)
    assert (table.setdefault("a", 9), table.setdefault("d", 4)) == (1, 4)
    assert (table.add("a", 9), table.add("e", 5)) == (False, True)
    assert (table.pop("e"), table.pop("e", 0), table.popitem()) == (5, 0, ("a", 1))
    assert (table.discard("d"), table.discard("d")) == (True, False)
    del table["c"]
    for missing in (table.__getitem__, table.__delitem__, table.pop, table.expiry):
        with pytest.raises(KeyError):
            missing("c")
    assert table == {"b": 2}
    store.table("t2")["b"] = 3
    assert store.tables() == ["t", "t2"]
    table.clear()
    assert store.tables() == ["t2"]


@pytest.mark.parametrize(
    "value",
    [
        *(True, -0.0, 2**100, "\ud800", b"\0", (1, [2]), ["flat", "x", {}], {}, {1: 2}),
        *({"a": 1.0}, {"a": (1,)}, {(1, 2): {3}}, Counter("aab"), deque([1], 3), Colour.RED),
        *(Decimal("1.10"), datetime(2020, 1, 1, tzinfo=UTC), Ping(time=1.0)),
        *(Account(1), Account(Decimal(1)), Tally(1, ["a"]), Point(1.5)),
    ],
    ids=ascii,
)
def test_values_come_back_exactly(harness, value):
    harness.store.table("t")["k"] = value
    harness.restart()
    assert repr(harness.store.table("t")["k"]) == repr(value)


def test_what_is_read_or_written_is_a_copy(table):
    table["k"] = value = {"a": 1}
    value["a"] = table["k"]["a"] = 2
    assert table["k"] == {"a": 1}


def test_mistakes_are_named(store, table):
    for value in (object(), lambda: 0, table.row("k")):
        with pytest.raises(TypeError, match="row 'k' of table t cannot be stored"):
            table["k"] = value
    for use in (table.get, table.__contains__, lambda key: table.put(key, 1)):
        with pytest.raises(TypeError, match=r"key is text, not int; write str\(7\)"):
            use(7)
    for name in ("", "a\0b", "n" * 101, 5):
        with pytest.raises(ValueError, match="table"):
            store.table(name)
    assert not table


KEYS = st.tuples(
    st.sampled_from([0, 360, 361, 362, 363, 5000]), st.text("ak\0é\U0001f600", max_size=4)
).map(lambda parts: "k" * parts[0] + parts[1])


@settings(max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(KEYS | st.just("\udc80"), st.integers()), KEYS)
def test_any_key_is_kept_and_scanned_in_order(harness, rows, prefix):
    harness.store.table("t").clear()
    for key, value in rows.items():
        harness.store.table("t").put(key, value, ttl=5)
    harness.restart()
    table = harness.store.table("t")
    assert {key: table[key] for key in rows} == rows
    assert list(table.scan(prefix)) == sorted(r for r in rows.items() if r[0].startswith(prefix))


def test_a_scan_is_safe_under_change(table):
    table.update({f"{n:04}": n for n in range(1000)})
    seen = []
    for key, value in table.items():
        seen.append(value)
        del table[key], table[f"{int(key) + 1:04}"]
        if f"{int(key) + 2:04}" in table:
            table[f"{int(key) + 2:04}"] *= -1
    assert seen == [-n for n in range(0, 1000, 2)]
    assert not table


def test_a_prefix_limits_mutate_all_and_clear(table):
    table.update({"a/1": 1, "a/2": 2, "b/1": 3})
    table.mutate_all(lambda n: n * 10, prefix="a/")
    assert table == {"a/1": 10, "a/2": 20, "b/1": 3}
    table.clear(prefix="a/")
    assert table == {"b/1": 3}


def test_a_typed_table_holds_only_its_class(store):
    accounts = store.table("accounts", Account)
    accounts["a"] = {"balance": 5}
    assert accounts.mutate("a", lambda a: Account(a.balance + 1)) == Account(6)
    with pytest.raises(TypeError, match="row 'b' of table accounts must fit Account"):
        accounts["b"] = "six"
    store.table("accounts").update(text={"balance": "7", "owner": "x"}, wrong={"owner": "x"})
    assert accounts["text"] == Account(7, "x")
    with pytest.raises(TypeError, match=r"row 'wrong' .* does not fit Account: .*balance"):
        accounts["wrong"]
    store.table("lists", list[int])["k"] = [1]
    assert store.table("lists", list[int])["k"] == [1]


def test_rows_survive_a_change_of_their_class(store, table):
    @dataclass
    class Renamed:
        balance: int
        limit: int = 50

    table["a"] = Account(5)
    assert store.table("t", Renamed)["a"] == Renamed(5, 50)


def test_the_store_grows_by_itself(table):
    for number in range(40):
        table[str(number)] = bytes(1 << 20)
    assert sum(map(len, table.values())) == 40 << 20


def test_using_it_without_opting_in_says_how():
    class Forgetful(Monitor):
        @on(Ping)
        def read(self, ping):
            self.store.table("t")

    harness = Harness(Forgetful)
    harness.send(Ping())
    assert "[memstore]" in harness.errors[0].cause


def test_importing_the_package_does_not_import_lmdb():
    code = "import correlator, sys; sys.exit('lmdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("kind", [list[int], tuple[int, ...] | None, dict[str, list[Any]] | list])
def test_a_monitor_may_keep_a_table_of_a_generic_kind(kind):
    class Keeper(Monitor):
        def on_load(self):
            self.table = self.store.table("t", kind)

        @on(Ping)
        def put(self, ping):
            self.table["k"] = 5

    harness = Harness(Keeper, plugins={"memstore": {}})
    harness.restart()
    harness.send(Ping())
    [failure] = harness.errors
    assert "must fit" in failure.cause and str(kind).partition("[")[0] in failure.cause
