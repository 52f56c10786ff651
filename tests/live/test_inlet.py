"""Decoding and the clock rules, with no thread and no real time."""

import json
import math
import random
from types import SimpleNamespace

import pytest

from correlator import ConfigError, Event
from correlator.adapters.live import decoder, hold
from correlator.adapters.live.inlet import Inlet, Moment
from correlator.adapters.live.receiver import Arrival, Receiver, Resumed
from correlator.adapters.live.transport import Received, Transport
from correlator.adapters.live.turns import Turn
from correlator.adapters.ordering import clocks
from correlator.adapters.schema.blocks import BlockDecoder
from correlator.adapters.settings import SourceSettings
from correlator.contexts.feeds.live_state import LiveState, decode_turn, encode, read_state
from correlator.runtime.events import EventTypes

NOW = 100_000_000.0


class Sale(Event):
    item: str
    count: int = 1


class Stream(Transport):
    is_stream = True


class Unthreaded(Receiver):
    def start(self, positions, recovering, was_down):
        pass


class Bench:
    """Does what the feed does, and checks that the logged turns give the same batches."""

    now = NOW

    def __init__(self, transport=Stream, **settings):
        self._transport = transport(SourceSettings(**{"path": "in.jsonl", **settings}), None)
        self._types = EventTypes([Sale])
        self.state, self._twin, self.clock = LiveState(), LiveState(), None
        self.delivered, self.failures, self.warnings, self.late = [], [], [], 0
        self.is_crowded, self.batches, Bench.now = False, 0, NOW
        self.restart()

    def restart(self):
        self.state = read_state(self.state.position())
        self.receiver = Unthreaded("in", self._transport, lambda: None)
        self.inlet = Inlet("in", self.receiver, self._types, [Sale], None, self.warnings.append)
        self.inlet.start(self.state.places.get("in", {}), False, False)

    def put(self, data, at=None, backlog=False, **more):
        data, Bench.now = data.encode() if isinstance(data, str) else data, at or self.now
        arrival = Arrival(Received(data, **more), self.now, backlog, self.receiver.empty_at)
        self.receiver.waiting.append(arrival)

    def give(self, data, ceiling=math.inf, **more):
        """Unless it is a backlog, the source is then empty for long enough to show that."""
        self.put(data, **more)
        self.receiver.has_ended = more.get("ends", False)
        self.run(ceiling)
        if not more.get("backlog"):
            self.receiver.empty_at, Bench.now = self.now, self.now + 0.25
            self.run(ceiling)

    def idle_until(self, at):
        self.receiver.empty_at = Bench.now = at
        self.run()

    def horizon(self, ceiling=math.inf):
        reach, overflow = self.inlet.reach(ceiling), self.state.hold.overflow()
        limit = min(reach.bound, reach.drift, max(reach.sorted_to, overflow))
        return math.inf if self.inlet.is_done() else limit

    def run(self, ceiling=math.inf):
        hold = self.state.hold
        while self.inlet.has_work() or hold.has_ready(self.horizon(ceiling)):
            turn = Turn(0)
            floor = max(hold.last_in_order, -math.inf if self.clock is None else self.clock)
            moment = Moment(self.clock, ceiling, floor, not hold.count, 1 << 17, self.is_crowded)
            self.inlet.take(turn, moment)
            batch = hold.decide(turn, self.horizon(ceiling), self.clock, self._types)
            if turn.is_empty and self.is_crowded:
                return
            assert batch == self._twin.hold.repeat(decode_turn(encode(turn)), self.clock)
            self.state.note(turn)
            self.inlet.clock.answer()
            self.failures += turn.failures
            self.late += turn.late
            self.batches += turn.takes_batch
            for block in batch.blocks:
                decoded = BlockDecoder(self._types).decode(block)
                self.failures += decoded.failures
                clocks = decoded.clocks or [turn.stamp or each.time for each in decoded.events]
                clocks = [max(each, self.clock or -math.inf) for each in clocks]
                self.delivered += zip(decoded.events, clocks, strict=True)
            self.clock = self.clock if batch.closing is None else batch.closing

    @property
    def items(self):
        return "".join(event.item for event, _ in self.delivered)

    @property
    def errors(self):
        return sorted((failure.line, failure.cause) for failure in self.failures)


@pytest.fixture(autouse=True)
def virtual_time(monkeypatch):
    fake = SimpleNamespace(time=lambda: Bench.now, clock_gettime=lambda _: Bench.now)
    monkeypatch.setattr(clocks, "time", fake)
    monkeypatch.setattr(clocks, "_ORIGIN", 0.0)
    monkeypatch.setattr(decoder, "time", fake)


def sales(**times):
    rows = ({"type": "Sale", "item": item, "time": time} for item, time in times.items())
    return "".join(json.dumps(row) + "\n" for row in rows)


JSON_LINES = (
    "\ufeff" + sales(a=1, é=2) + "\n{broken\n" + '{"item": "b", "time": 3}\r\n' + sales(c=4)[:-1]
)
CSV = (
    "\ufeffDaily sales\r\n\r\nTime;Item;Count\r\n1;a;1\r\n2;é;1\r\n\r\n2;x;many\r\n"
    '3;"b\r\n;b\r\n";1\r\n4;c;1'
)
INDENTED = "".join(
    json.dumps(json.loads(row), indent=2) + "\n" for row in sales(a=1, b=2).split("\n")[:2]
)


@pytest.mark.parametrize(
    "settings, data, items, bad_lines",
    [
        ({}, JSON_LINES.encode(), "aébc", [4]),
        ({"format": "csv"}, CSV.encode(), "aéb\r\n;b\r\nc", [7]),
        ({"format": "csv", "encoding": "cp1252"}, CSV[1:].encode("cp1252"), "aéb\r\n;b\r\nc", [7]),
        ({"format": "csv"}, CSV[1:].encode("cp1252"), "ab\r\n;b\r\nc", [5, 7]),
        ({"format": "csv"}, b"time,item\r1,a\r2,b\r", "ab", []),
        ({}, INDENTED.encode(), "ab", []),
        ({}, b'[{"item": "a", "time": 1},\n {"item": "b", "time": 2}]\n', "ab", []),
    ],
)
def test_a_stream_gives_the_same_rows_wherever_it_is_cut_or_restarted(
    settings, data, items, bad_lines
):
    for seed in range(25):
        chance, bench, start = random.Random(seed), Bench(**settings), 0
        while start < len(data):
            end = start + chance.choice([1, 1, 3, 10, 40, 1000])
            bench.give(data[start:end], position=end, begins=start == 0)
            start = end
            if chance.random() < 0.2:
                bench.restart()
                start = bench.state.places["in"][""].position if bench.state.places else 0
        bench.give(b"", ends=True)
        assert (bench.items, [line for line, _ in bench.errors]) == (items, bad_lines), seed


def test_half_a_row_that_a_new_stream_cuts_off_is_an_error_and_no_event():
    bench = Bench(format="csv")
    bench.give("time,item,count\n1,a,100\n2,b,10", begins=True)
    bench.give("item,time\nc,3\n", begins=True)
    assert bench.items == "ac"
    assert bench.errors == [(3, "the input was cut off before this row was whole")]


def test_a_stray_quote_holds_up_the_next_rows_only_until_the_source_is_idle():
    bench = Bench(format="csv")
    bench.give('time,item\n1,a\n2,"b\n3,c\n')
    assert bench.items == "a"
    bench.idle_until(NOW + 1)
    assert bench.items == "ac"
    assert [line for line, _ in bench.errors] == [3]


def test_a_line_over_the_limit_is_dropped_as_it_comes(monkeypatch):
    monkeypatch.setattr("correlator.adapters.formats.reader.Reader.limit", 1000)
    bench = Bench()
    for data in [sales(a=1), *["x" * 600] * 5, "\n" + sales(b=2) + "{\n"]:
        bench.give(data)
        assert len(bench.state.position()) < 1500
    assert bench.items == "ab"
    assert [line for line, _ in bench.errors] == [2, 4]


def test_a_bad_first_row_does_not_refuse_a_stream_but_a_hundred_do():
    bench = Bench()
    bench.give('{"other": 1, "time": 1}\n')
    assert "fit no input type" in bench.warnings[0]
    bench.give(sales(a=2))
    assert (bench.items, len(bench.errors)) == ("a", 1)
    with pytest.raises(ConfigError, match="fit no input type"):
        Bench().give('{"other": 1, "time": 1}\n' * 100)


def test_a_bad_message_costs_only_itself():
    bench = Bench(Transport, clock="event")
    for data in ['{"other": 1}', sales(a=1).strip(), b"\xff", "[{", f"[{sales(b=2)},{sales(c=3)}]"]:
        bench.give(data)
    for data in (sales(d=4), '{"item": "half', sales(e=5)):
        bench.put(data)
    bench.run()
    bench.idle_until(NOW + 10)
    assert (bench.items, len(bench.errors)) == ("abcde", 4)


def test_each_csv_message_has_its_own_header():
    bench = Bench(Transport, format="csv", clock="event")
    bench.give("time,item\n1,a")
    bench.give("item;time\nb;2\n")
    assert bench.items == "ab"


@pytest.mark.parametrize("size", [1, 7, 200])
@pytest.mark.parametrize("disorder", [0, 8, 1000])
def test_a_backlog_is_sorted_however_it_is_cut_or_restarted(size, disorder):
    chance, bench = random.Random(disorder), Bench()
    times = [n + chance.randint(0, disorder) * (n > 50) for n in range(200)]
    lines = [sales(**{f"{n},": time}) for n, time in enumerate(times)]
    for start in range(0, 200, size):
        bench.give("".join(lines[start : start + size]), backlog=True)
        bench.restart()
    assert not bench.delivered
    bench.idle_until(NOW + 0.5)
    order = sorted(range(200), key=times.__getitem__)
    assert bench.delivered == [(Sale(f"{n},", time=times[n]), times[n]) for n in order]
    assert not bench.late
    if not disorder:  # they were never taken apart
        assert bench.batches == -(-200 // size)


def test_a_backlog_beyond_the_limit_goes_on_and_is_sorted_within_it(monkeypatch):
    monkeypatch.setattr(hold, "MOST_BYTES", 20_000)
    monkeypatch.setattr(hold, "_MOST_ROWS", 10)
    chance, bench = random.Random(1), Bench()
    for n in range(1000):
        bench.give(sales(x=n + chance.randint(0, 40)), backlog=True)
        assert bench.state.hold.count < 200
    assert len(bench.delivered) > 800 and not bench.late


def test_a_bad_row_among_those_that_wait_as_they_came_keeps_its_line():
    bench = Bench()
    bad = '{"type": "Sale", "item": 5, "time": 2}\n{"type": "Other", "time": 3}\n'
    bench.give(sales(a=1) + bad + sales(c=4), backlog=True)
    bench.give(sales(b=2))
    assert (bench.items, [line for line, _ in bench.errors]) == ("abc", [2])


def test_history_from_a_slow_producer_is_sorted_but_not_kept_for_long():
    bench = Bench()
    for n in range(100):
        bench.receiver.empty_at = NOW + n / 10
        bench.put(sales(x=n * 100 + n % 2 * -150), at=NOW + n / 10)
        bench.run()
    assert 70 < len(bench.delivered) < 90 and not bench.late


def test_a_prompt_source_is_not_kept_waiting():
    bench = Bench()
    bench.idle_until(NOW + 1)
    for n in range(2, 5):
        bench.put(sales(x=NOW + n - 0.001), at=NOW + n)
        bench.run()
        assert len(bench.delivered) == n - 1


def test_live_rows_are_sorted_within_lateness_and_are_late_beyond_it():
    bench = Bench(lateness=3)
    for item, age in zip("bacxd", [0, 2, 0, 8, 0], strict=True):
        bench.give(sales(**{item: bench.now + 0.9 - age}), at=bench.now + 1)
    bench.give("", ends=True)
    assert (bench.items, bench.late) == ("axbcd", 1)


def test_silence_is_trusted_less_after_a_late_delivery_and_more_again_in_time():
    bench = Bench()
    bench.give(sales(a=NOW))
    bench.idle_until(NOW + 4)
    assert bench.horizon() == NOW + 4
    bench.give(sales(b=NOW + 1, c=NOW + 4))
    bench.idle_until(NOW + 14)
    assert bench.horizon() == pytest.approx(NOW + 14 - 4.5 * 2 ** (-10 / 60), abs=1e-3)
    bench.give(sales(d=NOW + 3600), at=NOW + 3600)
    bench.idle_until(NOW + 3610)
    assert bench.horizon() == pytest.approx(NOW + 3610, abs=0.01)


def test_the_allowance_has_a_bound_and_survives_a_restart():
    bench = Bench()
    bench.give(sales(a=NOW))
    bench.idle_until(NOW + 86400)
    bench.give(sales(b=NOW + 1, c=NOW + 86400))
    bench.restart()
    bench.idle_until(NOW + 90000)
    assert bench.horizon() == pytest.approx(NOW + 90000 - 900 / 2, abs=0.1)


def test_a_fast_clock_does_not_take_the_clock_past_the_present():
    bench = Bench()
    bench.give(sales(a=NOW, b=NOW + 300))
    bench.give(sales(c=NOW + 1), at=NOW + 1)
    assert [clock for _, clock in bench.delivered] == [NOW, NOW, NOW + 1]
    assert (bench.delivered[1][0].time, bench.late) == (NOW + 300, 0)


def test_stamps_that_race_into_the_future_keep_their_spacing():
    bench = Bench()
    bench.give(sales(a=NOW - 1, c=NOW + 120, b=NOW + 60))
    bench.idle_until(NOW + 100)
    assert bench.items == "ab"
    bench.give("", ends=True)
    assert [clock - NOW for _, clock in bench.delivered] == [-1, 60, 120]


def test_uploads_of_history_are_sorted_as_one_however_long_they_take():
    bench = Bench(Transport)
    for upload in range(8):
        rows = "".join(sales(x=n * 8 + 7 - upload) for n in range(500))
        bench.give(rows, at=NOW + upload * 0.9)
    bench.idle_until(NOW + 10)
    assert [event.time for event, _ in bench.delivered] == list(range(4000))


def test_a_step_of_the_machine_is_followed_only_once_it_has_lasted(monkeypatch):
    Bench.now, clock = NOW, clocks.WallClock()
    monkeypatch.setattr(clocks.time, "time", lambda: Bench.now + 7200)
    assert clock.now() == NOW
    Bench.now += 59
    assert clock.now() == NOW + 59
    Bench.now += 1
    assert clock.now() == NOW + 7260


def test_a_live_stamp_of_zero_is_an_error_beside_real_ones():
    Bench.now = now = 1_800_000_000.0
    bench = Bench()
    bench.give(sales(x=0, a=now - 1), at=now)
    bench.give(sales(y=0))
    assert (bench.items, [line for line, _ in bench.errors]) == ("a", [1, 3])


def test_event_time_goes_on_at_the_pace_of_the_wall_once_the_source_is_idle():
    bench = Bench(idle_after=2, lateness=5)
    bench.give(sales(a=100))
    bench.idle_until(NOW + 1.9)
    assert (bench.horizon(), bench.items) == (95, "")
    bench.idle_until(NOW + 4)
    assert (bench.horizon(), bench.items) == (99, "")
    bench.idle_until(NOW + 60)
    assert (bench.horizon(), bench.items) == (155, "a")


def test_the_clock_does_not_pass_input_that_is_waiting():
    bench = Bench()
    bench.give(sales(a=100))
    bench.put(sales(b=101), at=NOW + 1)
    bench.receiver.empty_at = NOW + 3600
    assert bench.horizon() == 100


def test_time_that_passed_in_an_outage_counts_after_its_backlog():
    bench = Bench()
    bench.give(sales(a=NOW))
    bench.restart()
    bench.give(sales(b=NOW + 10), at=NOW + 3600, backlog=True)
    bench.idle_until(NOW + 3605)
    assert bench.horizon() == NOW + 3605


def test_a_stamp_from_the_future_is_an_error_and_does_not_move_the_clock():
    bench = Bench(max_ahead="1m")
    bench.give(sales(a=NOW, b=NOW + 61))
    bench.give(sales(c=NOW + 1), at=NOW + 2)
    assert (bench.items, bench.late, bench.clock) == ("ac", 0, NOW + 1)
    [(line, cause)] = bench.errors
    assert line == 2 and "max_ahead" in cause


def test_the_slowest_partition_holds_the_clock_until_it_is_idle():
    bench = Bench(Transport, clock="event")
    bench.give(b"", partition="slow")
    bench.give(sales(b=2, d=4), partition="fast")
    assert bench.items == ""
    bench.give(sales(a=1, c=3), partition="slow")
    assert bench.items == "abc"
    bench.give(sales(e=5), partition="fast", at=NOW + 2)
    assert (bench.items, bench.late) == ("abcde", 0)


def test_a_paused_partition_holds_the_clock_until_it_has_been_read_again(monkeypatch):
    monkeypatch.setattr("correlator.adapters.live.inlet._PARKED_BYTES", 0)
    bench = Bench(type("Pausing", (Transport,), {"can_pause": True}), clock="event")
    bench.give(sales(a=1), partition="slow")
    bench.give(sales(b=2), partition="fast")
    bench.is_crowded = True
    bench.give(sales(c=3), partition="fast")
    assert (bench.items, bench.state.hold.count) == ("a", 1)
    bench.idle_until(NOW + 60)
    assert (bench.items, bench.horizon()) == ("abc", 3)
    bench.receiver.waiting.append(Arrival(Resumed("fast"), NOW + 60, True))
    bench.idle_until(NOW + 60.5)
    assert bench.horizon() == 3
    bench.idle_until(NOW + 61)
    assert bench.horizon() == 63.5


def test_on_the_wall_clock_an_event_keeps_its_time_or_gets_that_of_its_arrival():
    timed, untimed = Bench(clock="wall"), Bench()
    timed.give(sales(a=9, b=5))
    untimed.give('{"item": "a"}\n', at=NOW + 1)
    assert timed.delivered == [(Sale("a", time=9), NOW), (Sale("b", time=5), NOW)]
    assert untimed.delivered == [(Sale("a", time=NOW + 1), NOW + 1)]


def test_on_the_wall_clock_a_backlog_stays_before_the_next_timer():
    bench = Bench(clock="wall")
    bench.give(sales(a=1), at=NOW + 60, backlog=True, ceiling=NOW + 5)
    assert bench.horizon(NOW + 5) == NOW + 5
    bench.idle_until(NOW + 61)
    assert bench.horizon() == NOW + 61


def test_one_row_with_a_time_puts_a_source_on_event_time():
    bench = Bench(Transport, path="", url="queue://")
    bench.give('{"item": "a"}')
    assert bench.inlet.on_wall_clock
    bench.give(sales(b=NOW + 1, c=NOW + 2), at=NOW + 3)
    bench.give('{"item": "d"}', at=NOW + 4)
    bench.restart()
    assert not bench.inlet.on_wall_clock
    assert [clock - NOW for _, clock in bench.delivered] == [0, 1, 2, 3]


def test_event_time_needs_times():
    with pytest.raises(ConfigError, match='has clock = "event", but no column'):
        Bench(clock="event").give('{"item": "a"}\n', ends=True)
