"""A run says so when its input or its patterns are nearly what was meant."""

import pytest

from support.running import correlator, rows, write

MONITORS = """from correlator import Event, Monitor, every, match, on, within

class Order(Event):
    order_id: str
    total_due: float = 0

class Echo(Monitor):
    @on({})
    def echo(self, order):
        self.emit(order)
"""


def run(folder, keys, *options, times=(1, 2), pattern="Order", status=0):
    events = [{"type": "Order", "time": time, **keys} for time in times]
    write(folder, echo_py=MONITORS.format(pattern), in_jsonl=events)
    return correlator(folder, "run", "echo.py", "--input", "in.jsonl", *options, status=status)


either_order = pytest.mark.parametrize("times", [(1, 2), (2, 1)])


@either_order
def test_a_missing_key_names_the_one_that_is_like_it(tmp_path, times):
    assert (
        "did you mean 'orderId'?" in run(tmp_path, {"orderId": "a"}, times=times, status=3).stderr
    )


def test_an_unlike_key_is_not_suggested(tmp_path):
    assert "did you mean" not in run(tmp_path, {"customer": "a"}, status=3).stderr


@either_order
def test_a_field_does_not_keep_its_default_for_a_spelling(tmp_path, times):
    refusal = run(tmp_path, {"order_id": "a", "totalDue": 4}, times=times, status=2).stderr
    assert "Order.total_due would keep its default beside 'totalDue'" in refusal


def test_the_key_may_be_renamed(tmp_path):
    rename = "--source", 'rename={"totalDue": "total_due"}'
    result = run(tmp_path, {"order_id": "a", "totalDue": 4}, *rename)
    assert [row["total_due"] for row in rows(result.stdout)] == [4, 4]


def test_an_absence_that_waits_for_nothing_is_pointed_out(tmp_path):
    pattern = "every(match(Order)) >> within(5, ~match(Order))"
    log = run(tmp_path, {"order_id": "a"}, pattern=pattern).stderr
    assert log.count("echo.py:8: Echo.echo: ~ outside & is true at once") == 1
