"""Each pattern operator and its corners, by example."""

from datetime import UTC, datetime, timedelta

import pytest

from correlator import Monitor, above, at, every, match, on, repeat, wait, within
from correlator.testing import Harness
from support.letters import A, B, C, D, Note, notes, run, stream, timed_notes, watcher

a, b, c, d = match(A), match(B), match(C), match(D)

UNTIMED = {
    "a template fires once": (a, "B1 A1 A2", ["A1"]),
    "then keeps the order": (a >> b, "B1 A1 A2 B2 B3", ["A1 B2"]),
    "then needs a second event": (a >> a, "A1 A2", ["A1 A2"]),
    "then starts its right side each time": (every(a) >> b, "A1 A2 B1 B2", ["A1 B1", "A2 B1"]),
    "and takes any order": (a & b, "B1 B2 A1 A2", ["A1 B1"]),
    "one event serves both sides of and": (a & match(A, n=1), "A1", ["A1 A1"]),
    "and fires once per combination": (
        every(a) & every(b),
        "A1 B1 A2 B2",
        ["A1 B1", "A2 B1", "A1 B2", "A2 B2"],
    ),
    "an operand of and stays true": (every(a) & b, "B1 A1 B2 A2", ["A1 B1", "A2 B1"]),
    "not lets and fire": (a & ~b, "A1 B1", ["A1"]),
    "not ends and for good": (every(a) & ~b, "A1 A2 B1 A3", ["A1", "A2"]),
    "not ends the whole chain": (a & ~c & b, "A1 C1 B1", []),
    "brackets do not split a chain": ((a & ~c) & b, "A1 C1 B1", []),
    "not wins a tie": (a & ~match(A, n=1), "A1 A2", []),
    "not wins a tie from the left": (~match(B, n=1) & (a >> b), "A1 B1 B2", []),
    "not waits for its whole pattern": (every(a) & ~(b >> c), "B1 A1 C1 A2", ["A1"]),
    "or passes None for the other side": (a | (b >> c), "B1 C1 A1", ["- B1 C1"]),
    "the left side of or takes a tie": (match(A, n=1) | a, "A1 A2", ["A1 -"]),
    "the left side takes each tie": (every(match(A, n=1)) | every(a), "A1 A2", ["A1 -", "- A2"]),
    "or lasts while the side can fire": (every(a) | b, "A1 A2 B1 A3", ["A1 -", "A2 -", "- B1"]),
    "or outlives a side that fails": ((a & ~c) | b, "C1 A1 B1", ["- B1"]),
    "xor fires for one side": (a ^ b, "B1 A1", ["- B1"]),
    "xor ends on a tie": (a ^ match(A, n=1), "A1 A2", []),
    "xor ends at the second side": (every(a) ^ b, "A1 A2 B1 A3", ["A1 -", "A2 -"]),
    "a chain of xor is exactly one": (a ^ a ^ a, "A1", []),
    "not alone is true at once": (~a, "", [""]),
    "not after then is true at once": (a >> ~b, "A1 B1", ["A1"]),
    "a conjunction of nots is true once": (~a & ~b, "A1 B1", [""]),
    "every does not overlap": (every(a >> b), "A1 A2 B1 B2 A3 B3", ["A1 B1", "A3 B3"]),
    "a fresh copy misses the event that fired": (every(a >> a), "A1 A2 A3 A4", ["A1 A2", "A3 A4"]),
    "every restarts on failure": (every((a >> b) & ~c), "A1 C1 B1 A2 B2", ["A2 B2"]),
    "a fresh copy misses the event that failed": (every(a & ~match(A, n=1)), "A1 A2", ["A2"]),
    "every inside every multiplies": (
        every(every(a)),
        "A1 A2 A3",
        ["A1"] + ["A2"] * 2 + ["A3"] * 4,
    ),
    "repeat passes a list": (repeat(3, a) >> b, "A1 A2 B1 A3 A4 B2", ["[A1 A2 A3] B2"]),
    "repeat of one is still a list": (repeat(1, a), "A1", ["[A1]"]),
    "every repeat starts a new list": (every(repeat(2, a)), "A1 A2 A3 A4", ["[A1 A2]", "[A3 A4]"]),
    "a repeat not taken is None": (repeat(2, a) | b, "A1 B1", ["- B1"]),
    "a reference to a repeat means its last event": (
        repeat(2, a) >> match(B, n=a.n),
        "A1 A2 B1 B2",
        ["[A1 A2] B2"],
    ),
    "a reference means the latest match": (a >> a >> match(B, n=a.n), "A1 A2 B1 B2", ["A1 A2 B2"]),
    "each partial match has its own values": (
        every(a) >> match(B, n=above(a.n * 2)),
        "A5 A1 B3 B11",
        ["A1 B3", "A5 B11"],
    ),
    "then binds tighter than and": (a >> b & c >> d, "C1 A1 D1 B1", ["A1 B1 C1 D1"]),
    "and binds tighter than or": (a | b & c, "A1", ["A1 - -"]),
}


@pytest.mark.parametrize("restarts", [False, True], ids=["straight", "restarting"])
@pytest.mark.parametrize("name", UNTIMED)
def test_untimed(name, restarts):
    pattern, events, expected = UNTIMED[name]
    assert notes(play(pattern, events, restarts)) == expected


absence = every(a) >> (wait(10) & ~match(B, n=a.n))

TIMED = {
    "within in time": (a >> within(5, b), "A1@10 B1@14.9", [("A1 B1", 14.9)]),
    "within is strict": (a >> within(5, b), "A1@10 B1@15", []),
    "within counts from its start": (within(5, a >> b), "C1@0 A1@4 B1@6", []),
    "within ends all inside it": (within(5, every(a)), "A1@0 A2@4 A3@5", [("A1", 0), ("A2", 4)]),
    "every restarts at a deadline": (
        every(within(5, a >> b)),
        "A1@0 B1@5 A2@6 B2@9",
        [("A2 B2", 9)],
    ),
    "within zero is never true": (a >> within(0, b), "A1 B1", []),
    "a deadline beats a wait": (within(5, wait(5)), "A1", []),
    "a deadline beats a later wait": (within(5, wait(2) >> wait(3)), "A1", []),
    "a shorter wait is in time": (within(5, wait(4)), "A1", [("", 4)]),
    "wait counts from its start": (a >> wait(5), "C1@0 A1@3", [("A1", 8)]),
    "an early timer counts from the first event": (wait(5), "A1@1000", [("", 1005)]),
    "nothing is watched during a wait": (a >> wait(5) >> b, "A1 B1@4 B2@5", [("A1 B2", 5)]),
    "wait zero runs before the next event": (a >> wait(0) >> b, "A1 B1", [("A1 B1", 0)]),
    "every wait does not drift": (every(wait(30)), "A1@0 A2@7", [("", 30), ("", 60), ("", 90)]),
    "absence": (absence, "A1@0 A2@1 A3@2 B2@5 B3@12", [("A1", 10), ("A3", 12)]),
    "operands start left to right": (wait(5) & ~wait(5), "A1", [("", 5)]),
    "so a not on the left comes first": (~wait(5) & wait(5), "A1", []),
    "or with a timeout": (every(a) >> (b | wait(5)), "A1 B1@1 A2", [("A1 B1", 1), ("A2 -", 6)]),
}


@pytest.mark.parametrize("restarts", [False, True], ids=["straight", "restarting"])
@pytest.mark.parametrize("name", TIMED)
def test_timed(name, restarts):
    pattern, events, expected = TIMED[name]
    harness = play(pattern, events, restarts)
    harness.advance(100)
    assert timed_notes(harness) == expected


def play(pattern, events, restarts):
    harness = Harness(watcher(pattern))
    for event in stream(events):
        if restarts:
            harness.restart()
        harness.send(event)
    if restarts:
        harness.restart()
    return harness


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [
        (1.5, 1.5),
        (timedelta(minutes=2), 120),
        ("250ms", 0.25),
        ("45s", 45),
        ("5m", 300),
        ("1h30m", 5400),
        ("30d", 2_592_000),
        ("1w", 604_800),
    ],
)
def test_forms_of_a_duration(duration, seconds):
    assert timed_notes(run(watcher(wait(duration)), "A1", then="60d")) == [("", seconds)]


def test_a_duration_may_come_from_an_earlier_match():
    harness = run(watcher(every(a) >> wait(a.n * 2)), "A5 A1", then=60)
    assert timed_notes(harness) == [("A1", 2), ("A5", 10)]


def cron_times(pattern, start, span):
    harness = Harness(watcher(pattern))
    harness.send(A(time=datetime.fromisoformat(f"{start}Z").timestamp()))
    harness.advance(span)
    return [f"{datetime.fromtimestamp(time, UTC):%a %H:%M}" for _, time in timed_notes(harness)]


def test_at_is_true_at_the_next_cron_time():
    assert cron_times(at("0 9 * * 1-5"), "2024-03-08T09:00", "14d") == ["Mon 09:00"]


def test_at_follows_its_zone_into_summer_time():
    pattern = every(at("0 9 * * *", tz="America/New_York"))
    assert cron_times(pattern, "2024-03-09T00:00", "2d") == ["Sat 14:00", "Sun 13:00"]


def test_at_fires_once_in_the_hour_that_a_zone_repeats():
    pattern = every(at("30 2 * * *", tz="Europe/Berlin"))
    assert cron_times(pattern, "2024-10-26T12:00", "2d") == ["Sun 00:30", "Mon 01:30"]


def test_at_fires_after_the_hour_that_a_zone_skips():
    pattern = every(at("30 2 * * *", tz="Europe/Berlin"))
    assert cron_times(pattern, "2024-03-30T12:00", "2d") == ["Sun 01:00", "Mon 00:30"]


def test_an_action_cannot_spoil_the_list_of_another_firing():
    class Spoiler(Monitor):
        @on(repeat(2, a) >> every(b))
        def fire(self, several, last):
            self.emit(Note(len(several)))
            several.clear()

    assert notes(run(Spoiler, "A1 A2 B1 B2")) == [2, 2]


def test_a_long_chain():
    pattern = a
    for _ in range(199):
        pattern >>= a
    assert notes(run(watcher(pattern), "A1 " * 200)) == [" ".join(["A1"] * 200)]
