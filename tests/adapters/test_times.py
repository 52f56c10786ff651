import json
import time
from datetime import UTC, datetime

import pytest

from correlator.adapters.schema.times import TimeReader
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
        ("01/31/24 12:00", {}),
        ("31.1.2024 12.00.00", {}),
        ("2024-01-31 13:00:00 CET", {"zone": "Europe/Berlin"}),
        ("2024-01-31 13:00:00 +0100 CET", {"zone": "Europe/Berlin"}),
        ("2024-01-31 12:00:00 UTC", {"zone": "Europe/Berlin"}),
        ("Wed Jan 31 07:00:00 EST 2024", {"zone": "America/New_York"}),
        ("1/31/2024 4:00 AM (PST)", {"zone": "America/Los_Angeles"}),
        ("31 Jan 2024 17:30 IST", {"zone": "Asia/Kolkata"}),
        ("20240131 CET 13", {"zone": "Europe/Berlin", "time_format": "%Y%m%d %Z %H"}),
        ("Jan 31 12:00:00", {"year": 2024}),
        ("0131 12", {"year": 2024, "time_format": "%m%d %H"}),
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


def written(result):
    return [f"{datetime.fromtimestamp(event.time, UTC):%Y-%m-%d %H:%M}" for event in result.events]


@pytest.mark.parametrize(
    "stamps",
    [
        ("03/04/2024", "01/02/2024"),
        ("30/01/24", "31/01/24"),
        ("01/02/2024", "13/1/2024", "1/13/2024"),
    ],
)
def test_a_date_that_no_other_settles_stops_the_run(read, stamps):
    with pytest.raises(ConfigError, match=r"a\.csv:[23]: .* is unclear.*time_format"):
        read(*stamps)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "log"])
@pytest.mark.parametrize(
    ("first", "last", "day"),
    [
        ("01/02/2024", "31/12/2024", "2024-02-01"),
        ("01/02/2024", "12/31/2024", "2024-01-02"),
        ("1-2-24", "12-31-24", "2024-01-02"),
        ("01.02.2024", "12.31.2024", "2024-01-02"),
        ("01.02.2024", "12.12.2024", "2024-02-01"),
    ],
)
def test_any_date_of_a_file_settles_the_others(run, source, suffix, first, last, day):
    stamps = [f"{first} 10:30"] * 5000 + [last]
    lines = [json.dumps({"time": each}) for each in stamps] if suffix == "jsonl" else stamps
    content = "time\n" * (suffix == "csv") + "\n".join(lines)
    settings = {"pattern": "(?P<time>.*)"} if suffix == "log" else {}
    found = written(run(source(f"a.{suffix}", content, **settings), Ping))
    assert found[:-1] == [f"{day} 10:30"] * 5000


def test_on_live_input_earlier_dates_settle_later_ones():
    clock = TimeReader(SourceSettings(path="a.csv", follow=True))
    assert clock.seconds(["31/01/2024 12:00", "01/02/2024 12:00"]) == [NOON, NOON + 86400]


def test_a_dotted_time_of_day_keeps_its_minutes(read):
    assert written(read("2024-01-31 10.30", "1.2.2024 9.05")) == [
        "2024-01-31 10:30",
        "2024-02-01 09:05",
    ]


def test_an_abbreviation_settles_the_hour_that_happens_twice(read):
    stamps = "2024-07-01 13:00 CET", "2024-10-27 02:30 CEST", "2024-10-27 02:10 CET"
    found = read(*stamps, "2024-10-28 02:10 EST", zone="Europe/Berlin")
    assert written(found) == ["2024-07-01 12:00", "2024-10-27 00:30", "2024-10-27 01:10"]
    assert "set the source's zone to one that has EST" in found.failures[0].cause


def test_the_year_is_counted_on_at_new_year(read):
    found = read("31.12. 23:59", "01.01. 00:01", time_format="%d.%m. %H:%M", year=2025)
    assert written(found) == ["2025-12-31 23:59", "2026-01-01 00:01"]
    with pytest.raises(ConfigError, match="no year, and are too far out of order"):
        read("1.1.", "1.5.", "1.9.", "1.1.", time_format="%d.%m.", year=2025)


def test_with_no_year_a_date_is_the_latest_that_it_can_be(read):
    [event] = read("Mar 02 09:00", time_format="%b %d %H:%M").events
    assert -2 <= (time.time() - event.time) / 86400 < 366
    first, *_, last = read("Feb 28", "Feb 29", "Mar 01", time_format="%b %d").events
    assert last.time - first.time == 2 * 86400 and time.time() - last.time < 4 * 366 * 86400


def test_a_time_of_day_is_not_given_a_date_unasked(read):
    with pytest.raises(ConfigError, match="has no year or month"):
        read("09:00", time_format="%H:%M")
    assert written(read("09:00", time_format="%H:%M", year=2026)) == ["2026-01-01 09:00"]
    assert read(0.5, 45322.5, time_format="spreadsheet").failed_lines == [2]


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
    with pytest.raises(ConfigError, match=r'to "%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"$'):
        read("02/04/2026 12:50")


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
