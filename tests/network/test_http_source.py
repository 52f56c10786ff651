import gzip
import ssl
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.request import Request, urlopen

import pytest

from correlator.adapters.live.transport import RECEIPT_BYTES, RECEIPTS_KEPT
from correlator.adapters.live.turns import Turn
from correlator.contexts.feeds.receipts import Receipts
from correlator.runtime.errors import ConfigError
from support.brokers import opened, post
from support.running import wait_until

URL = "http://127.0.0.1:0"


def port_of(source):
    return int(source.lines[0].rpartition(":")[2].partition("/")[0])


@pytest.fixture
def later():
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit


@pytest.fixture(scope="module")
def small():
    with opened(f"{URL}/events", max_bytes=100) as source:
        yield source


@pytest.mark.parametrize(
    ("status", "request_"),
    [
        (403, {"Origin": "https://shop.example"}),
        (403, {"Origin": "null"}),
        (403, {"Sec_Fetch_Site": "same-origin"}),
        (403, {"Host": "rebound.example:80"}),
        (404, {"path": "/other"}),
        (405, {"method": "GET"}),
        (413, {"body": b"x" * 101}),
        (413, {"body": b"", "Content_Length": str(10**12)}),
        (413, {"body": [b"x" * 60, b"x" * 60]}),
        (413, {"body": gzip.compress(b"x" * 10_000), "Content_Encoding": "gzip"}),
        (400, {"body": gzip.compress(b"x")[:-4], "Content_Encoding": "gzip"}),
        (415, {"Content_Encoding": "br"}),
    ],
)
def test_what_is_refused_never_reaches_the_engine(small, status, request_):
    answer = post(port_of(small), **{"body": b"{}", "path": "/events", **request_})
    assert (answer[0], list(answer[1])) == (status, ["error"])
    assert small.read(0) is None


def test_the_answer_waits_for_the_log_and_a_key_is_taken_once(later):
    with opened(URL) as source:
        port, zipped = port_of(source), {"Content_Encoding": "gzip", "Idempotency_Key": "k"}
        first = later(post, port, gzip.compress(b"one"), **zipped)
        received = source.read(60)
        second = later(post, port, b"one", Idempotency_Key="k")
        assert received.data == b"one"
        assert source.read(0.05) is None and not (first.done() or second.done())
        received.acknowledge()
        assert first.result() == (202, {"accepted": True, "repeated": False})
        assert second.result() == (202, {"accepted": True, "repeated": True})
        assert post(port, b"two", Idempotency_Key="k")[0] == 422
        assert source.read(0) is None


def test_back_pressure_is_429_and_a_stop_is_503(later, monkeypatch):
    monkeypatch.setattr("correlator.adapters.http.source._LONGEST_WAIT", 0)
    with opened(URL) as source:
        first = later(post, port_of(source), b"one")
        received = source.read(60)
        assert post(port_of(source), b"two", Idempotency_Key="k")[0] == 429
        received.acknowledge()
        assert first.result()[0] == 202
        again = later(post, port_of(source), b"two", Idempotency_Key="k")
        assert source.read(60).data == b"two"
    assert again.result()[0] == 503


def test_the_bytes_that_wait_are_bounded(later, monkeypatch):
    monkeypatch.setattr("correlator.adapters.http.source._HELD_BYTES", 10)
    with opened(URL) as source:
        later(post, port_of(source), b"x" * 6)
        wait_until(lambda: source.read(0.01))
        assert post(port_of(source), b"x" * 6)[0] == 429


def test_a_token_and_tls(tls, later):
    with opened("https://127.0.0.1:0", token="s3", certificate=str(tls / "server.pem")) as source:
        context = ssl.create_default_context(cafile=tls / "ca.pem")

        def send(token):
            headers = {"Authorization": f"Bearer {token}", "Host": "events.example"}
            request = Request(f"https://127.0.0.1:{port_of(source)}", b"one", headers)
            return urlopen(request, context=context).status

        with pytest.raises(OSError, match="401"):
            send("s4")
        answer = later(send, "s3")
        source.read(60).acknowledge()
        assert answer.result() == 202


def test_a_snapshot_writes_only_the_new_receipts_and_keeps_the_last():
    stored, count = {}, RECEIPTS_KEPT + 1050
    snapshots = SimpleNamespace(rows=lambda _: stored.items())
    given = [n.to_bytes(RECEIPT_BYTES) for n in range(count)]
    for part in given[:5], given[5:-300], given[-300:-1], given[-1:]:
        receipts = Receipts(snapshots)
        receipts.note(Turn(0, receipts={"web": b"".join(part), "web2": part[0]}))
        [update] = receipts.cut().values()
        stored = {key: row for key, row in stored.items() if key not in update.delete}
        stored |= update.put
    assert len(update.put) == 2
    assert Receipts(snapshots).of("web") == b"".join(given[1000:])


def test_a_port_in_use_is_named(small):
    url = f"http://127.0.0.1:{port_of(small)}"
    with pytest.raises(ConfigError, match="Address already in use"), opened(url):
        pass
