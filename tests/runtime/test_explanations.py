"""Each way in which a pattern can match, miss or stay open is explained."""

from correlator import (
    Event,
    Monitor,
    Session,
    above,
    count,
    every,
    match,
    on,
    one_of,
    repeat,
    stream,
    wait,
    within,
)
from correlator.testing import Harness


class Order(Event):
    id: str
    amount: float = 0


class Payment(Event):
    id: str
    amount: float = 0


order = match(Order)
payment = match(Payment, id=order.id)


def watching(pattern):
    class Watch(Monitor):
        @on(pattern)
        def act(self, *events):
            pass

    return Watch


def explained(pattern, *events, then=0):
    harness = Harness(watching(pattern), explain=True)
    harness.send(*events)
    harness.restart()
    harness.advance(then)
    assert harness.errors == []
    return harness.explain()


def events_of(explanation):
    return [seen.event for seen in explanation.events]


def test_a_match_names_its_events():
    events = [Order("a", time=1), Order("b", time=2), Payment("a", time=3)]
    found, waiting = explained(every(order) >> payment, *events)
    assert (found.outcome, events_of(found)) == ("match", [events[0], events[2]])
    assert (waiting.outcome, events_of(waiting)) == ("open", [events[1]])
    assert "waits for Payment with id 'b'" in str(waiting)
    assert "payment = match(Payment, id=order.id)" in str(waiting)


def test_a_not_names_the_event_that_ended_the_absence():
    events = [Order("a", time=1), Payment("a", time=3)]
    [miss] = explained(every(order) >> (wait(10) & ~payment), *events)
    assert (miss.outcome, miss.cause) == ("miss", "a ~ ended it:")
    assert [seen.event for seen in miss.ended_by] == events[1:]
    assert "waited for the time 11 s" in str(miss)


def test_a_deadline_names_the_closest_event_and_its_condition():
    enough = match(Payment, id=order.id, amount=above(order.amount))
    payments = [Payment("a", amount, time=2) for amount in (10, 49, 20)]
    harness = Harness(watching(order >> within(10, enough)), explain=True)
    harness.send(Order("a", 50, time=1), *payments, Payment("b", 50, time=3))
    harness.send(Payment("a", 60, time=15))
    [miss] = harness.explain()
    [awaited] = miss.awaited
    assert (awaited.refused, awaited.closest.event) == (3, payments[1])
    assert awaited.failed == ["amount is 49, not above 50"]
    assert awaited.too_late.event == Payment("a", 60, time=15)
    assert miss.cause == "the deadline of within() passed at 11 s"


def test_a_conjunction_and_a_repeat_show_how_far_they_got():
    events = [Order("a", time=1), Payment("x", time=2)]
    [miss] = explained(within(10, order & repeat(3, match(Payment))), *events, then=20)
    assert sorted(events_of(miss), key=lambda event: event.time) == events
    assert miss.awaited[0].what == "2 more of Payment"


def test_a_deadline_inside_a_not_is_no_miss():
    pattern = order >> (wait(10) & ~within(5, payment))
    assert [each.outcome for each in explained(pattern, Order("a", time=0), then=20)] == ["match"]


def test_a_listener_that_never_matched_says_what_it_refused():
    def large(order):
        return order.amount > 100

    class Watch(Monitor):
        @on(Order, large, id=one_of("a", "b"))
        def act(self, order):
            pass

    harness = Harness(Watch, explain=True)
    harness.send(Order("a", 5))
    [waiting] = harness.explain()
    assert "with id one of ['a', 'b'], the predicate large true" in str(waiting)
    assert waiting.awaited[0].failed == ["the predicate large is false"]


def test_a_session_is_named_by_its_key_and_its_end_is_a_cause():
    class Sale(Session):
        correlate_by = "id"
        timeout = 10

        @on(Order, amount=above(0))
        def ordered(self, order):
            self.listen(match(Payment) >> match(Payment), self.twice)

        def twice(self, first, second):
            pass

    harness = Harness(Sale, explain=True)
    harness.send(Order("a", 5, time=0), Order("b", -1, time=0), Payment("a", time=1))
    harness.advance(20)
    found, miss, waiting = harness.explain()
    assert (found.outcome, found.action, found.key) == ("match", "ordered", "a")
    assert (miss.action, miss.key, miss.cause) == ("twice", "a", "its instance ended")
    assert "self.listen(match(Payment)" in str(miss)
    assert waiting.awaited[0].failed == ["amount is -1, not above 0"]


def test_a_stream_shows_its_rows():
    orders = [Order("a", time=1), Order("a", time=2)]
    found = explained(stream(Order).within(10).aggregate(count()), *orders)
    assert [events_of(each) for each in found] == [[orders[0], 1], [orders[1], 2]]


def test_listeners_that_share_an_action_are_told_apart_by_their_arguments():
    class Rules(Monitor):
        def on_load(self):
            for name, limit in ("low", 5), ("high", 50):
                self.listen(every(match(Order, amount=above(limit))), self.hit, name, limit)

        def hit(self, name, limit, order):
            pass

    harness = Harness(Rules, explain=True)
    harness.send(Order("a", 10))
    assert [str(each).partition(" (")[0] for each in harness.explain()] == [
        "match: Rules.hit('low', 5)",
        "open: Rules.hit('high', 50)",
    ]
