import math

import msgspec
import pytest

from correlator import Event
from correlator.adapters.formats.reader import Progress
from correlator.adapters.live.decoder import LiveDecoder
from correlator.adapters.schema.kinds import Chooser
from correlator.adapters.settings import SourceSettings
from correlator.runtime.events import EventTypes
from support.live import append, live, notes, shop


class Order(Event):
    id: str


def element(kind, id, time):
    return f"<{kind}>\n<id>{id}</id><time>{time}</time></{kind}>"


def decoder(progress=None, **settings):
    source = SourceSettings(path="-", format="xml", **settings)
    chooser = Chooser(source, EventTypes([Order]), [Order], None)
    return LiveDecoder(source, chooser, progress or Progress(), pytest.fail)


def ids(piece):
    return [msgspec.msgpack.decode(record, type=Order).id for record in piece.records]


@pytest.mark.parametrize("tag", ["Order", "row"])
@pytest.mark.parametrize("root", [("", ""), ('<s:all xmlns:s="urn:s">', "</s:all>")])
def test_a_stream_can_restart_after_any_byte(tag, root):
    tag = f"s:{tag}" if root[0] else tag
    items = [element(tag, id, 1) for id in ("é", "b", "x & y", "c")]
    text = f'<?xml version="1.0" encoding="latin-1"?>{root[0]}{"".join(items)}{root[1]}'
    saved, found, failures = msgspec.msgpack.encode(Progress()), [], []
    for byte in text.encode("latin-1"):
        restarted = decoder(msgspec.msgpack.decode(saved, type=Progress))
        piece = restarted.stream(bytes([byte]), False, 10, math.inf)
        saved = msgspec.msgpack.encode(restarted.progress)
        found += ids(piece)
        failures += piece.failures
    assert (found, [failure.line for failure in failures]) == (["é", "b", "c"], [4])


def test_an_unclosed_event_does_not_hold_up_a_stream():
    stream = decoder()
    text = f"{element('Order', 'a', 1)}\n<Order><id>\n{element('Order', 'b', 2)}"
    piece = stream.stream(text.encode(), False, 10, math.inf)
    assert (ids(piece), len(piece.failures)) == (["a", "b"], 1)


def test_each_message_stands_alone():
    one = element("row", "a", 1)
    messages = [
        (b"<all/>", [], 0),
        (one[:-9].encode(), [], 1),
        (one.encode(), ["a"], 0),
        (b'{"id": "a"}', [], 1),
        (f"<all>{one}{one}</all>".encode(), ["a", "a"], 0),
        (f"<all>{one}".encode(), ["a"], 1),
        (f'<!DOCTYPE row [<!ENTITY a "b">]>{element("row", "&a;", 1)}'.encode(), [], 2),
        (one.encode("utf-16"), ["a"], 0),
        (one.encode(), ["a"], 0),
    ]
    receiver = decoder()
    for data, expected, failures in messages:
        piece = receiver.message(data, 10, math.inf)
        assert (ids(piece), len(piece.failures)) == (expected, failures), data


def test_a_pipe_gives_each_event_as_its_end_tag_comes(tmp_path):
    shop(tmp_path, 'path = "-"\nformat = "xml"')
    with live(tmp_path) as run:
        run.send("<shop>", element("Order", "a", 1))
        run.expect("order a")
        run.send(element("Order", "b", 4000), "</shop>")
        run.finish()
    assert notes(tmp_path) == ["order a", "unpaid a", "order b"]


def test_a_followed_file_goes_on_after_a_kill_in_the_middle_of_an_event(tmp_path):
    shop(tmp_path, 'path = "in.xml"\nfollow = true', interval=0.05)
    second = element("Payment", "a", 2)
    append(tmp_path / "in.xml", "<shop>", element("Order", "a", 1), second[:15])
    with live(tmp_path) as run:
        run.expect("order a")
    append(tmp_path / "in.xml", second[15:])
    with live(tmp_path) as run:
        run.expect("payment a")
        run.stop()
    assert notes(tmp_path) == ["order a", "payment a"]
