import time

import pytest

from correlator import ConfigError, Monitor
from correlator.testing import Harness

NOON = 1_719_835_200  # 2024-07-01 12:00 UTC


class Idle(Monitor):
    pass


def plugin(**settings):
    return Harness(Idle, plugins={"time_format": settings}).plugin("time_format")


@pytest.fixture(autouse=True)
def machine_far_from_utc(monkeypatch):
    monkeypatch.setenv("TZ", "XXX-9")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("pattern", "zone", "text"),
    [
        (None, None, "2024-07-01T12:00:00+00:00"),
        (None, "Europe/Berlin", "2024-07-01T14:00:00+02:00"),
        ("%d/%m/%Y %H:%M", None, "01/07/2024 12:00"),
        ("%d/%m/%Y %H:%M", "-03:30", "01/07/2024 08:30"),
    ],
)
def test_a_time_goes_to_text_and_back(pattern, zone, text):
    times = plugin()
    assert (times.format(NOON, pattern, zone), times.parse(text, pattern, zone)) == (text, NOON)


def test_the_config_gives_defaults_and_an_offset_in_the_text_wins():
    times = plugin(zone="America/New_York", pattern="%Y-%m-%d %H:%M")
    assert (times.format(NOON), times.local(NOON).hour) == ("2024-07-01 08:00", 8)
    assert times.parse("2024-07-01 08:00") == times.parse("2024-07-01 12Z", "%Y-%m-%d %H%z") == NOON
    assert times.format(NOON + 0.5, "%s %%s %Z") == f"{NOON} %s EDT"


@pytest.mark.parametrize(
    ("text", "problem", "earlier", "later"),
    [
        ("2024-03-31 02:30", "does not exist", "01:30+0100", "03:30+0200"),
        ("2024-10-27 02:30", "happens twice", "02:30+0200", "02:30+0100"),
    ],
)
def test_a_change_of_the_clocks_needs_a_choice(text, problem, earlier, later):
    times = plugin(zone="Europe/Berlin")
    with pytest.raises(ValueError, match=f"{problem} in Europe/Berlin"):
        times.parse(text)
    assert times.format(times.parse(text, ambiguous="earlier"), "%H:%M%z") == earlier
    chosen = plugin(zone="Europe/Berlin", ambiguous="later").parse(text)
    assert times.format(chosen, "%H:%M%z") == later


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda times: times.parse("01/02/2024"), "only one way"),
        (lambda times: times.parse("12:00"), "not a whole date"),
        (lambda times: times.parse("x", "%Y"), "does not match"),
        (lambda times: times.parse("2024 CET", "%Y %Z"), "does not match"),
        (lambda times: times.parse("Mar 2", "%b %d"), "no year"),
        (lambda times: times.parse("2024-01-01", ambiguous="late"), "did you mean 'later'"),
        (lambda times: times.format(0, zone="Mars/Olympus"), "unknown zone"),
        (lambda times: times.format(1e18), "not within the years"),
    ],
)
def test_mistakes_raise_value_errors(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(plugin())


@pytest.mark.parametrize("settings", [{"zone": "Berlin"}, {"pattern": "yyyy"}, {"zones": "UTC"}])
def test_a_wrong_setting_is_refused_at_the_start(settings):
    with pytest.raises(ConfigError, match=r"plugins\.time_format"):
        plugin(**settings)
