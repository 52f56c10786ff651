"""Which stamps of a file are set aside, and which gaps are real."""

import time

import pytest

from correlator.adapters.ordering.wild_stamps import Spread
from correlator.adapters.settings import SourceSettings
from support.live import append, line, notes, shop
from support.running import correlator

DAY = 86400.0
YEAR = 365 * DAY
NOW = float(int(time.time()))
WEEK = [NOW - 30 * DAY + n * 600 for n in range(1000)]


def wild(times, latest=None, **settings):
    spread = Spread([SourceSettings(**settings)], latest)
    for start in range(0, len(times), 300):
        spread.add(times[start : start + 300])
    plausible = spread.plausible()
    return [each for each in times if plausible and plausible.problem(each)]


@pytest.mark.parametrize(
    "usual, strays",
    [
        (WEEK, [0.0]),
        (WEEK[:2], [0.0] * 50),
        (WEEK, [float(n) for n in range(500)]),
        (WEEK, [-70 * YEAR, NOW + 36 * YEAR]),
        (WEEK[:1], [NOW + 36 * YEAR]),
        (WEEK, [NOW + 90 * DAY]),
        (WEEK, [30 * YEAR]),
        ([each + 100 * YEAR for each in WEEK], [0.0, NOW + 900 * YEAR]),
        ([1.0, 2.0, 3.0], [NOW]),
    ],
)
def test_wild_stamps_are_told_from_the_rest(usual, strays):
    assert wild(usual[:1] + strays + usual[1:]) == strays


@pytest.mark.parametrize(
    "times",
    [
        [NOW - 12 * YEAR, NOW],
        [each - 25 * YEAR for each in WEEK] + WEEK,
        [n * YEAR for n in range(-50, 50)],
        [each + 100 * YEAR for each in WEEK],
        [NOW + n * 50 * DAY for n in range(-5, 5)],
        [NOW, NOW + 2 * DAY],
        [0.0, 5.0],
    ],
)
def test_real_gaps_and_shifted_dates_are_not_wild(times):
    assert wild(times) == []


def test_earlier_input_counts_and_the_limits_can_be_raised():
    far = [NOW + 36 * YEAR, NOW + 36 * YEAR + 1]
    assert wild(far, latest=NOW) == far
    assert wild(far, latest=NOW, max_gap="20000d", max_ahead="20000d") == []
    assert wild([0.0, NOW], max_gap="40000d") == []


@pytest.mark.parametrize("wild_time", [0, NOW + 36 * YEAR])
def test_a_wild_row_goes_to_the_error_table_and_leaves_the_saved_clock_alone(tmp_path, wild_time):
    shop(tmp_path, 'path = "in.jsonl"', interval="1s")
    start, path = NOW - 30 * DAY, tmp_path / "in.jsonl"
    append(path, line("Order", "a", start), line("Payment", "x", wild_time))
    done = correlator(tmp_path, "run", "app.toml", status=3)
    assert "in.jsonl:2" in done.stderr and "stands alone" in done.stderr
    append(path, line("Payment", "y", NOW + 40 * YEAR))
    correlator(tmp_path, "run", "app.toml", status=3)
    append(path, line("Payment", "a", start + 60), line("Order", "b", start + 70))
    append(path, line("Payment", "z", start + DAY))
    correlator(tmp_path, "run", "app.toml")
    assert notes(tmp_path) == ["order a", "payment a", "order b", "unpaid b", "payment z"]


def test_input_from_before_the_end_of_a_drain_is_refused_and_later_input_is_taken(tmp_path):
    shop(tmp_path, 'path = "in.jsonl"', interval="1s")
    path = tmp_path / "in.jsonl"
    append(path, line("Order", "a", 10))
    correlator(tmp_path, "run", "app.toml", "--drain")
    append(path, line("Order", "b", 3610))
    correlator(tmp_path, "run", "app.toml", "--drain")
    append(path, line("Payment", "b", 3700))
    done = correlator(tmp_path, "run", "app.toml", status=2)
    assert "--drain moved the saved clock" in done.stderr
    assert notes(tmp_path) == ["order a", "unpaid a", "order b", "unpaid b"]
