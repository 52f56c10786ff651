"""Mutate, transactions, optimistic rows and the events that tell of them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from correlator import CommitConflict, Event, Monitor, RowChanged, on
from correlator.testing import Harness
from support.running import write


class Step(Event):
    name: str


def test_mutate_returns_the_new_value_and_copies_its_default(table):
    default = []
    for key in "aab":
        last = table.mutate(key, lambda seen: seen.append(1) or seen, default=default)
    assert (last, default, table["a"]) == ([1], [], [1, 1])


def test_a_mutate_that_fails_writes_nothing(table):
    table["k"] = [1]
    with pytest.raises(ZeroDivisionError):
        table.mutate("k", lambda _: table.put("other", 1) or 1 / 0)
    with pytest.raises(TypeError, match="must return the new value"):
        table.mutate("k", lambda seen: seen.append(2))
    assert table == {"k": [1]}


def test_a_transaction_covers_tables_and_sees_its_own_writes(store, table):
    table["a"] = 1
    with pytest.raises(KeyError), store.transaction():
        del table["a"]
        store.table("u")["b"] = 2
        assert (dict(table), dict(store.table("u"))) == ({}, {"b": 2})
        raise KeyError
    assert (table, store.tables()) == ({"a": 1}, ["t"])


def test_an_inner_transaction_rolls_back_alone(store, table):
    with store.transaction():
        table.put("a", 1, ttl=5)
        with pytest.raises(KeyError), store.transaction():
            table.mutate("a", lambda n: n + table.mutate("b", lambda m: m + 1, default=0), ttl=9)
            assert table == {"a": 2, "b": 1}
            raise KeyError
        table["c"] = 3
    assert (table, table.expiry("a")) == ({"a": 1, "c": 3}, 1005)


def test_other_threads_are_outside_a_transaction(store, table):
    with ThreadPoolExecutor(4) as pool:
        with store.transaction():
            table["n"] = 0
            assert pool.submit(table.get, "n").result() is None
        list(pool.map(lambda _: table.mutate("n", lambda n: n + 1), range(2000)))
    assert table["n"] == 2000


def test_the_commits_of_a_stale_row(table):
    table["k"] = 1
    row = table.row("k")
    table["k"], row.value = 2, 10
    with pytest.raises(CommitConflict, match="row 'k' of table t has changed"):
        row.commit()
    assert (row.try_commit(), row.value, table["k"]) == (False, 10, 2)
    assert (row.try_commit_or_refresh(), row.value) == (False, 2)
    for row.value in (3, 4):
        row.commit()
    table["k"] = 5
    row.force_commit()
    assert table["k"] == 4


def test_a_row_that_was_removed_and_put_back_has_changed(table):
    table["k"] = 1
    row = table.row("k")
    del table["k"]
    table["k"] = 1
    assert not row.try_commit()


def test_rows_are_inserted_and_removed_on_condition(table):
    first, second = table.row("k", default=1), table.row("k", default=2)
    assert (first.exists, first.try_commit(), first.exists) == (False, True, True)
    second.remove()
    assert (second.try_commit(), table["k"]) == (False, 1)
    first.remove()
    assert (first.try_commit(), first.exists, "k" in table) == (True, False, False)


def test_several_rows_commit_together_or_not_at_all(store, table):
    a, b = table.row("a", 1), store.table("u").row("b", 2)
    store.table("u")["b"] = 7
    assert (store.try_commit(a, b), "a" in table) == (False, False)
    b.refresh()
    store.commit(a, b)
    assert table["a"] == 1
    with pytest.raises(ValueError, match="two copies"):
        store.commit(a, table.row("a"))


class Keeper(Monitor):
    def on_load(self):
        self.table = self.store.table("t", int)
        self.table.update(calm=1, busy=1)
        self.rows = [self.table.row(key) for key in ("calm", "busy")]
        self.rows[0].value = 2

    @on(Step)
    def step(self, step):
        self.spawn(self.commit)

    def commit(self):
        self.emit(Step(f"{[row.try_commit() for row in self.rows]} {self.table['calm']}"))


def test_a_monitor_may_keep_tables_and_rows_over_a_restart_and_a_spawn():
    harness = Harness(Keeper, plugins={"memstore": {}})
    harness.restart()
    harness.store.table("t")["busy"] = 1
    harness.send(Step("go"))
    assert (harness.emitted, harness.errors) == ([Step("[True, False] 2", time=0)], [])


WATCHED = """
from correlator import Event, Monitor, RowChanged, on

class Go(Event):
    pass

class Writer(Monitor):
    @on(Go)
    def go(self, event):
        table = self.store.table("t")
        table["a"] = (1,)
        with self.store.transaction():
            table["a"] = 2
            table["a"] = 3
            table["brief"] = 0
            del table["brief"]
        del table["a"]
        table.put("k" * 999, 1, ttl=1)
        with self.store.transaction():
            table["never"] = 1
            raise KeyError

class Watcher(Monitor):
    @on(RowChanged, table="t")
    def changed(self, change):
        self.emit(change)
"""


def test_each_commit_announces_its_net_changes(tmp_path):
    app = """
        memstore = {}
        contexts.write = { monitors = ["watched:Writer"] }
        contexts.watch = { monitors = ["watched:Watcher"], inputs = ["memstore"] }
    """
    write(tmp_path, app_toml=app, watched_py=WATCHED)
    harness = Harness.from_app(tmp_path / "app.toml")
    from watched import Go

    harness.send(Go(time=0), Go(time=5))
    assert harness.emitted == [
        RowChanged("t", *change, time=time)
        for time in (0, 5)
        for change in [
            ("a", "insert", None, (1,)),
            ("a", "update", (1,), 3),
            ("a", "remove", 3, None),
            ("k" * 999, "insert", None, 1),
        ]
    ]


def test_nothing_is_announced_if_nobody_reads_the_channel():
    harness = Harness(Keeper, plugins={"memstore": {}})
    assert (harness.store.table("t")["calm"], harness.sent) == (1, {})
