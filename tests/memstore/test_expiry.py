import pytest

from correlator import Event, Monitor, on
from correlator.testing import Harness


class Visit(Event):
    user: str


class Visitors(Monitor):
    def on_load(self):
        table = self.store.table("t")
        table.put("early", 1, ttl="10s")
        table.put("for good", 1, ttl="10s")
        table["for good"] = 2

    @on(Visit)
    def visit(self, visit):
        self.store.table("t").put(visit.user, 1, ttl=10)


def stored_rows(harness):
    return len(list(harness.store._database.rows(b"t\0")))


def test_a_row_is_gone_once_its_age_reaches_the_ttl(harness, table):
    table.put("k", 1, ttl="1m")
    row = table.row("k")
    harness.advance(59.5)
    assert (table["k"], table.expiry("k")) == (1, 1060)
    harness.advance(0.5)
    assert (table.get("k"), len(table), list(table), harness.store.tables()) == (None, 0, [], [])
    assert (row.try_commit(), table.discard("k")) == (False, False)
    assert (table.mutate("k", lambda n: n + 1, default=10), table.expiry("k")) == (11, None)


def test_mutate_and_commit_keep_the_expiry_and_put_drops_it(table):
    table.put("k", 1, ttl=5)
    table.mutate("k", abs)
    table.row("k").commit()
    assert table.expiry("k") == 1005
    table.mutate("k", abs, ttl=7)
    assert table.expiry("k") == 1007
    table["k"] = 2
    assert table.expiry("k") is None
    with pytest.raises(ValueError, match="not a duration"):
        table.put("k", 3, ttl=-1)
    assert table["k"] == 2


def test_a_purge_spares_a_row_that_was_renewed(harness, table):
    for key in ("renewed", "lasting", "gone"):
        table.put(key, 1, ttl=5)
    table.put("renewed", 2, ttl=50)
    table["lasting"] = 3
    harness.advance(10)
    harness.restart()
    assert (harness.store.table("t"), stored_rows(harness)) == ({"lasting": 3, "renewed": 2}, 2)
    harness.advance(40)
    assert harness.store.table("t") == {"lasting": 3}


def test_a_ttl_given_at_load_counts_from_the_first_event():
    harness = Harness(Visitors, plugins={"memstore": {}})
    harness.restart()
    harness.send(Visit("a", time=5000))
    table = harness.store.table("t")
    assert (table.expiry("early"), table.expiry("for good")) == (5010, None)


@pytest.mark.parametrize("start", [-2500, 1.7e9])
def test_expired_rows_do_not_pile_up(start):
    harness = Harness(Visitors, plugins={"memstore": {}})
    for batch in range(0, 5000, 100):
        harness.send(*(Visit(str(n), time=start + n) for n in range(batch, batch + 100)))
        assert stored_rows(harness) < 500
    assert list(harness.store.table("t")) == [*map(str, range(4990, 5000)), "for good"]
