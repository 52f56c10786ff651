"""On event time, partitions that are ahead wait in the broker."""

import math
from contextlib import closing
from types import SimpleNamespace

from correlator import Event
from correlator.adapters.live import inlet as inlets
from correlator.adapters.live.receiver import Receiver
from correlator.adapters.live.transport import make_transport
from correlator.adapters.live.turns import Hold, Turn
from correlator.adapters.schema.blocks import BlockDecoder
from correlator.adapters.settings import SourceSettings
from correlator.runtime.events import EventTypes
from support.live import line, live, logged_turns, notes, shop
from support.running import wait_until


class Order(Event):
    id: str


def test_a_skewed_backlog_is_merged_in_order_with_few_rows_held(tmp_path, kafka):
    """Four partitions begin where the other four end, and one of those has the last payment."""
    topic, each = kafka.new_topic(9), 25_000
    for partition in range(8):
        times = range(partition // 4 * 4 * each + partition % 4, 8 * each, 4)[:each]
        lines = [line("Other" if at % 50 else "Order", str(at), at) for at in times]
        lines += [line("Payment", "0", 4 * each)] if partition == 3 else []
        kafka.publish(topic, *lines, partition=partition)
    source = f'url = "{kafka.url}"\ntopic = "{topic}"\nclock = "event"\nidle_after = 0.05'
    shop(tmp_path, source, f"{8 * each}s", interval="1h")
    with live(tmp_path) as run:
        run.expect(f"order {8 * each - 50}")
        run.until(lambda: sum(turn.rows for turn in logged_turns(tmp_path)) > 8 * each)
        turns = logged_turns(tmp_path)
    orders = [note for note in notes(tmp_path) if note != "payment 0"]
    assert orders == [f"order {at}" for at in range(0, 8 * each, 50)]
    assert sum(turn.late for turn in turns) == 0
    held = most = 0
    for turn in turns:
        held += turn.rows - turn.released
        most = max(most, held)
    assert most < 45_000


def test_a_paused_partition_is_not_idle_and_goes_on_where_it_was(kafka, monkeypatch):
    """The slow one falls silent, so that only its being idle lets the fast one be read."""
    monkeypatch.setattr(inlets, "_PARKED_BYTES", 100_000)
    monkeypatch.setattr("correlator.adapters.live.receiver._AHEAD_BYTES", 100_000)
    topic, count, types = kafka.new_topic(2), 40_000, EventTypes([Order])
    options = {"topic": topic, "client": {"fetch.wait.max.ms": 10}}
    source = SourceSettings(url=kafka.url, clock="event", idle_after="1h", options=options)
    transport, hold, times = make_transport(source), Hold(), []
    transport.log = SimpleNamespace(info=lambda *_, **__: None)
    receiver = Receiver("in", transport, lambda: None)
    inlet = inlets.Inlet("in", receiver, types, [Order], None, print)

    def step():
        assert receiver.error is None
        clock, turn = times[-1] if times else None, Turn(0)
        inlet.take(turn, inlets.Moment(clock, math.inf, False, 1 << 16, len(hold.heap) > 1000))
        bound, drift = inlet.reach()
        for block in hold.decide(turn, bound if bound < math.inf else drift, clock).blocks:
            times.extend(event.time for event in BlockDecoder(types).decode(block).events)
        assert turn.late == 0
        assert len(hold.heap) + sum(p.parked_bytes for p in inlet._parking.values()) / 100 < 15_000

    with closing(SimpleNamespace(close=receiver.stop)):
        inlet.start({}, False, 0)
        kafka.publish(topic, line("Order", "slow", 0), partition=0)
        wait_until(lambda: step() or len(inlet._partitions) == 2)
        kafka.publish(topic, line("Order", "slow", 1), partition=0)
        kafka.publish(topic, *[line("Order", "f" * 50, 2 + n) for n in range(count)], partition=1)
        wait_until(lambda: step() or (transport._backlog.paused and not receiver.waiting))
        paused_at = receiver.empty_at
        wait_until(lambda: step() or receiver.empty_at > paused_at + 0.1)
        assert times[-1] == 1
        inlet._idle_after = 0.001
        wait_until(lambda: step() or len(times) == count + 2)
    assert times == list(range(count + 2))
