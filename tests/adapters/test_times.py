import time

import pytest

from correlator.adapters.decoding.times import TimeReader
from correlator.adapters.settings import SourceSettings
from correlator.runtime.errors import ConfigError
from correlator.runtime.events import Event

NOON = 1706702400  # 2024-01-31 12:00 UTC


class Ping(Event, tag="times.Ping"):
    pass


@pytest.fixture(autouse=True)
def machine_in_new_york(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def read(run, source):
    def read(*stamps, **settings):
        content = "time\n" + "".join(f'"{stamp}"\n' for stamp in stamps)
        return run(source("a.csv", content, **settings), Ping)

    return read


@pytest.mark.parametrize(
    ("stamp", "settings"),
    [
        (NOON, {}),
        (NOON * 1000, {"time_format": "milliseconds"}),
        (NOON * 10**9, {"time_format": "nanoseconds"}),
        ("2024-01-31T12:00:00", {}),
        ("2024-01-31 12:00:00.000Z", {}),
        ("2024-01-31T13:00+01:00", {"zone": "Asia/Tokyo"}),
        ("2024-01-31 13:00", {"zone": "Europe/Berlin"}),
        ("2024-01-31 14:00", {"zone": "+02:00"}),
        ("2024/01/31 12:00", {}),
        ("31.01.2024 12:00:00", {}),
        ("1/31/2024 12:00 PM", {}),
        ("Wed, 31 Jan 2024 12:00:00 GMT", {}),
        ("Jan 31 2024 14:00:00 GMT+0200", {}),
        ("31/Jan/2024:13:00:00 +0100", {}),
        ("45322.5", {"time_format": "spreadsheet"}),
        ("20240131120000", {"time_format": "%Y%m%d%H%M%S"}),
    ],
)
def test_spellings_of_one_moment(read, stamp, settings):
    assert read(stamp, **settings).events == [Ping(time=NOON)]


def test_spellings_may_be_mixed(read):
    result = read("2024-01-31T12:00:00Z", "2024-01-31T12:00:00", NOON)
    assert result.events == [Ping(time=NOON)] * 3


def test_columns_are_joined(run, source):
    content = "Date,Time\n2024-01-31,12:00\n2024-01-31,12:01\n"
    result = run(source("a.csv", content, time=["date", "time"]), Ping)
    assert result.events == [Ping(time=NOON), Ping(time=NOON + 60)]
    with pytest.raises(ConfigError, match=r"lacks a year, month or day; .* time = \["):
        run(source("a.csv", content), Ping)
    with pytest.raises(ConfigError, match="no column 'Dat' for the time; did you mean 'Date'"):
        run(source("a.csv", content, time="Dat"), Ping)


@pytest.mark.parametrize("stamp", ["01/02/2024", "31/01/24", "1.2.2024 10:00"])
def test_an_ambiguous_date_stops_the_run(read, stamp):
    with pytest.raises(ConfigError, match=rf"a\.csv:3: .*'{stamp}'.*time_format"):
        read("31/01/2024", stamp)


@pytest.mark.parametrize(("stamp", "form"), [(45322.5, "spreadsheet"), (20240131, "%Y%m%d")])
def test_dates_that_look_like_seconds_need_a_format(read, stamp, form):
    with pytest.raises(ConfigError, match=f'time_format = "{form}"'):
        read(stamp)
    assert read(stamp, time_format="seconds").events == [Ping(time=stamp)]


def test_milliseconds_are_never_taken_for_seconds(run, source):
    content = f'{{"type":"times.Ping","time":{NOON}000}}\n' * 2
    with pytest.raises(ConfigError, match=r"out of range; .*milliseconds"):
        run(source("a.jsonl", content), Ping)


@pytest.mark.parametrize(
    "stamp", ["nan", "inf", NOON * 1000, "2024-02-30", "12:00", "31 Jan 2024 12:00 EST", "9" * 5000]
)
def test_an_unreadable_time_fails_its_row(read, stamp):
    result = read(1, stamp, 2)
    assert (result.events, result.failed_lines) == ([Ping(time=1), Ping(time=2)], [3])


def test_an_ambiguous_date_is_offered_the_patterns_that_fit_it(read):
    with pytest.raises(ConfigError, match=r'to "%d.%m.%Y %H:%M" or "%m.%d.%Y %H:%M"$'):
        read("02.04.2026 12:50")


@pytest.mark.parametrize("clock", ["%H:%M %p", "%I:%M"])
def test_a_pattern_that_would_lose_the_afternoon_is_refused(clock):
    with pytest.raises(ValueError, match="needs %I and %p"):
        TimeReader(SourceSettings(time_format=f"%Y-%m-%d {clock}"))


# At 03:00 the clocks go back to 02:00. The first 02:00 is midnight in UTC.
AUTUMN = [f"2024-10-27 {clock}" for clock in ("01:50", "02:40", "02:39", "02:10", "03:00")]
MIDNIGHT = 1729987200


@pytest.mark.parametrize("form", [None, "%Y-%m-%d %H:%M"])
@pytest.mark.parametrize(
    ("choice", "minutes"),
    [
        ("in order", [-10, 39, 40, 70, 120]),
        ("earlier", [-10, 10, 39, 40, 120]),
        ("later", [-10, 70, 99, 100, 120]),
    ],
)
def test_an_hour_that_happens_twice_is_read_as_told(read, form, choice, minutes):
    found = read(*AUTUMN, zone="Europe/Berlin", ambiguous=choice, time_format=form)
    assert [(event.time - MIDNIGHT) / 60 for event in found.events] == minutes


def test_an_hour_that_happens_twice_stops_a_file_but_not_live_input(read):
    with pytest.raises(ConfigError, match=r'a\.csv:3: .* happens twice .* "in order"'):
        read(*AUTUMN, zone="Europe/Berlin")
    clock = TimeReader(SourceSettings(path="a.csv", follow=True, zone="Europe/Berlin"))
    assert [(time - MIDNIGHT) / 60 for time in clock.seconds(AUTUMN)] == [-10, 40, 39, 70, 120]
