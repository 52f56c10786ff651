"""Snapshots on a server: the lease, the fence and the local copy, in one process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from correlator import CorrelatorError, StateError
from correlator.persistence import redis_remote
from correlator.persistence.leased import LeasedSnapshots, Manner
from correlator.persistence.local_copy import LocalCopy
from correlator.persistence.outages import Unavailable
from correlator.persistence.remote import connect
from correlator.persistence.snapshots import Update
from support.running import wait_until


@pytest.fixture
def told():
    return []


@pytest.fixture
def take(told):
    with ExitStack() as stack:

        def take(url, name="default", lease=60, standby=False):
            manner = Manner(standby, lambda: False, told.append)
            return stack.enter_context(closing(LeasedSnapshots(url, name, lease, manner)))

        yield take


def put(store, **rows):
    store.commit({"s": Update([], [(key.encode(), value.encode()) for key, value in rows.items()])})


def held(store):
    return {key.decode(): value.decode() for key, value in store.rows("s")}


def fall_silent(store):
    store._closing.set()


def test_the_next_run_finds_each_commit_and_only_those_of_its_name(store_url, take):
    first, other = take(store_url), take(store_url, "other")
    many = [(n.to_bytes(2), bytes([n % 256]) * 9) for n in range(6000)]
    first.commit({"a": Update([], many), "b": Update([], [(b"\0", b"old"), (b"\0", b"")])})
    first.commit({"a": Update([key for key, _ in many[:5500]], many[:1])})
    put(other, k="v")
    first.close()
    second = take(store_url)
    assert list(second.rows("a")) == many[:1] + many[5500:]
    assert (second.get("b", b"\0"), held(second)) == (b"", {})


def test_a_second_run_is_refused_while_the_first_is_alive(store_url, take):
    first = take(store_url, lease=2)
    with pytest.raises(StateError, match=r"in use by another run \(process \d+ on") as caught:
        take(store_url)
    assert "hunter2" not in str(caught.value)
    put(first, still="mine")


def test_a_run_that_fell_silent_is_fenced_off(store_url, take):
    old = take(store_url, lease=0.2)
    put(old, a="1")
    fall_silent(old)
    new = take(store_url)
    with pytest.raises(StateError, match="has taken over"):
        put(old, a="stale", b="stale")
    old.close()
    put(new, c="3")
    new.close()
    assert held(take(store_url)) == {"a": "1", "c": "3"}


def test_a_commit_whose_reply_is_lost_counts_once(store_url, take, monkeypatch):
    store = take(store_url)
    swap = store._remote.swap

    def losing_the_reply(*arguments):
        monkeypatch.undo()
        swap(*arguments)
        raise Unavailable("the connection broke")

    monkeypatch.setattr(store._remote, "swap", losing_the_reply)
    put(store, a="1")
    put(store, b="2")
    store.close()
    assert held(take(store_url)) == {"a": "1", "b": "2"}


def test_a_redis_that_restarts_empty_is_filled_again(redis, take, told):
    store = take(url := redis.new_url())
    put(store, a="1")
    with ThreadPoolExecutor() as threads:
        with redis.down():
            commit = threads.submit(put, store, b="2")
            wait_until(lambda: told)
        commit.result()
    store.close()
    assert held(take(url)) == {"a": "1", "b": "2"}


def test_a_warm_copy_reads_only_the_changes(redis, take, monkeypatch):
    primary = take(url := redis.new_url())
    put(primary, a="1", b="2")
    with closing(connect(url, "default", None)) as remote, closing(LocalCopy(remote)) as copy:
        copy.catch_up(remote.look().head)
        primary.commit({"s": Update([b"a"], [])})
        put(primary, c="3")
        monkeypatch.delattr(type(remote), "everything")
        copy.catch_up(remote.look().head)
        assert held(copy.snapshots) == {"b": "2", "c": "3"}


def test_a_standby_outlasts_the_loss_of_both_the_primary_and_redis(redis, take, monkeypatch):
    primary, copies = take(url := redis.new_url(), lease=2), []
    put(primary, a="1")
    catch_up = LocalCopy.catch_up
    monkeypatch.setattr(LocalCopy, "catch_up", lambda *a: (catch_up(*a), copies.append(a)))
    with ThreadPoolExecutor() as threads:
        standby = threads.submit(take, url, standby=True)
        wait_until(lambda: copies)
        with redis.down():
            primary.close()
        standby.result().close()
    assert held(take(url)) == {"a": "1"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("hunter2", "wrong", "password"), ("hunter2", "a#b", "%23"), ("/0", "/0?x=1", "option: 'x'")],
)
def test_a_wrong_url_is_not_waited_out(old, new, message, redis, take):
    with pytest.raises(CorrelatorError, match=message):
        take(f"redis://:hunter2@127.0.0.1:{redis.port}/0".replace(old, new), standby=True)


def test_a_commit_may_be_larger_than_a_value_of_redis(redis, take, monkeypatch):
    monkeypatch.setattr(redis_remote, "_LARGEST_CHANGE", 1 << 20)
    primary = take(url := redis.new_url())
    primary._manner = primary._manner._replace(stopping=lambda: True)  # so as not to wait for ever
    server, rows = primary._remote._client, {str(n): "x" * 1000 for n in range(3000)}
    server.config_set("proto-max-bulk-len", "2mb")
    try:
        with closing(connect(url, "default", None)) as remote, closing(LocalCopy(remote)) as copy:
            copy.catch_up(remote.look().head)
            put(primary, **rows)
            copy.catch_up(remote.look().head)
            assert held(copy.snapshots) == rows
        with pytest.raises(Unavailable):  # and one row that is too large is not tried in a loop
            put(primary, large="x" * 3_000_000)
    finally:
        server.config_set("proto-max-bulk-len", "512mb")


def test_a_user_of_redis_needs_no_dangerous_command(redis, take):
    server = take(url := redis.new_url(), "other")._remote._client
    server.execute_command("ACL SETUSER clerk on >hunter2 ~* +@all -@dangerous")
    store = take(url.replace("//", "//clerk"))
    put(store, a="1")
    assert (store.weakness(), held(store)) == (None, {"a": "1"})
