"""`correlator report`, judged by the text of its page."""

import csv
import random
import statistics

import pytest
from lxml import html

from correlator.console.main import main
from correlator.console.report_figures import histogram
from correlator.console.report_page import duration
from support.running import ROOT, SHARED, correlator, needs_shared

LOG = """\
Case ID,Activity,Timestamp
A,Order,2026-01-01 00:00
A,Ship,2026-01-01 06:00
A,Pack,2026-01-01 02:00
B,Order,2026-01-02 00:00
B,Pack,2026-01-02 04:00
B,Ship,2026-01-02 12:00
C,Order,2026-01-01 00:00
C,Pack,2026-01-01 12:00
"""


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Gives the parsed page of a log's text, or of a file."""
    monkeypatch.chdir(tmp_path)

    def run(log, *options, status=0, name="log.csv"):
        if isinstance(log, str):
            (tmp_path / name).write_text(log, encoding="utf-8")
            log = name
        assert main(["report", str(log), "--output", "page.html", *options]) == status
        if status == 2:
            assert not (tmp_path / "page.html").exists()
            return None
        return html.fromstring((tmp_path / "page.html").read_bytes())

    return run


def table(page, title):
    rows = page.xpath("//section[h2=$title]//tbody/tr", title=title)
    return [[cell.text_content() for cell in row] for row in rows]


def tiles(page):
    return [each.text for each in page.xpath("//dd[1]")]


def test_every_figure_of_a_small_log(report):
    page = report(LOG)
    assert tiles(page) == ["3", "1", "9 h", "11.4 h"]
    assert page.xpath("//ol/li[b/text()]/@title") == [
        "1 (50.0%) from 6 h to under 390 min",
        "1 (50.0%) from 12 h",
    ]
    assert table(page, "Time per activity") == [
        ["Pack", "3", "4 h", "6 h", "10.4 h", "60.0%"],
        ["Ship", "2", "6 h", "6 h", "7.6 h", "40.0%"],
        ["Order", "3", *"\N{EN DASH}" * 4],
    ]
    assert [row[:4] for row in table(page, "Time per transition")] == [
        ["Order", "Pack", "3", "4 h"],
        ["Pack", "Ship", "2", "6 h"],
    ]
    assert table(page, "Slowest cases") == [
        ["B", "2026-01-02 00:00", "Ship", "8 h", "3", "12 h"],
        ["A", "2026-01-01 00:00", "Ship", "4 h", "3", "6 h"],
    ]
    assert table(page, "Open cases") == [["C", "2026-01-01 00:00", "Pack", "1 d", "2", "1.5 d"]]


def test_named_ends_replace_the_inferred_ones(report):
    page = report(LOG, "--end", "Pack")
    assert (tiles(page)[1], table(page, "Open cases")) == ("0", [])
    assert "inferred" not in page.text_content()


def test_starts_separate_work_from_waiting_however_they_are_given(report):
    paired = report(
        "case,activity,lifecycle,time\n"
        "A,Cut,start,0\nA,Cut,COMPLETE,60\nA,Sew,schedule,90\nA,Sew,Start,180\nA,Sew,complete,600\n"
    )
    columns = report(
        "case;activity;Start Date;End Date\n"
        "A;Cut;01/01/1970 01:00;01/01/1970 01:01\nA;Sew;01/01/1970 01:03;01/01/1970 01:10\n",
        *("--time-format", "%d/%m/%Y %H:%M", "--zone", "+01:00"),
    )
    for page in (paired, columns):
        assert [row[:4] for row in table(page, "Time per activity")] == [
            ["Sew", "1", "7 min", "9 min"],
            ["Cut", "1", "1 min", "1 min"],
        ]
        assert table(page, "Time per transition")[0][:4] == ["Cut", "Sew", "1", "2 min"]
        assert table(page, "Slowest cases")[0][1::4] == ["1970-01-01 00:00", "10 min"]


def test_other_names_and_a_title_give_the_same(report):
    renamed = "Orders\n\nNr,Step,Day,Hour\n" + LOG.partition("\n")[2].replace(" ", ",")
    page = report(renamed, "--case", "nr", "--activity", "Step", "--time", "Day", "--time", "Hour")
    assert table(page, "Slowest cases") == table(report(LOG), "Slowest cases")


def test_the_ways_to_type_a_name_are_one_activity(report):
    sloppy = report(LOG.replace("B,Pack", "B , PACK. "), "--end", "ship")
    assert table(sloppy, "Time per activity") == table(report(LOG), "Time per activity")


def test_text_from_the_log_stays_text(report):
    text = "</td></style><script>alert(1)</script>&amp;<img src=x onerror='é'>"
    log = f"case,activity,time\n{text},{text},1\n{text},{text},2\nB,b,{text}\n"
    page = report(log, status=3, name="<img src=x>.csv")
    assert table(page, "Slowest cases")[0][::2] == [text, text, "2"]
    assert page.findtext(".//h1") == "<img src=x>.csv"
    assert page.xpath("//script | //img | //link | //*[@src or @href or @onerror]") == []


def test_bad_rows_are_named_and_left_out(report, capsys):
    page = report(LOG + "D,Order,yesterday\n,Order,2026-01-01\n", status=3)
    assert tiles(page)[0] == "3"
    causes = [each.text for each in page.xpath("//details//li")]
    assert causes[0].startswith("Line 10: ") and causes[1] == "Line 11: the row has no case"
    assert "log.csv:11: the row has no case" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        ("", [], "has no events"),
        ("case,activity,time\n", [], "has no events"),
        ("nr,activity,time\n1,a,1\n", [], "give --case one of 'nr', 'activity', 'time'"),
        ("case,activity\n1,a\n", [], "give --time one of"),
        ("case,activity,time\n1,a,01/02/2026\n", [], "--time-format"),
        (LOG, ["--activity", "Activty"], "did you mean 'Activity'"),
        (LOG, ["--case", "Activity"], "each need their own column"),
        (LOG, ["--end", "Shipp"], "did you mean 'Ship'"),
        (LOG, ["--zone", "Nowhere"], "unknown zone"),
        (LOG, ["--output", "log.csv"], "would be overwritten"),
        (LOG, ["--encoding", "ascii7"], "unknown encoding"),
        ("case,activity,time,begun\n1,a,1,\n", ["--start", "begun"], "no event has a 'begun'"),
        (ROOT / "absent.csv", [], "there is no file"),
    ],
)
def test_what_cannot_be_reported_on_gets_a_message(report, capsys, log, options, cause):
    report(log, *options, status=2)
    assert cause in capsys.readouterr().err


def test_a_histogram_counts_each_case_once_in_a_few_bins():
    draw = random.Random(1)
    for _ in range(500):
        scale, shift = 10 ** draw.uniform(-4, 9), draw.choice([0, 0, 0.3, 86400, 1e9])
        sigma = draw.choice([0, 0.01, 1, 4])
        times = sorted(
            shift + scale * draw.lognormvariate(0, sigma) for _ in range(draw.randint(1, 200))
        )
        times[:3] = [time * draw.choice([0, 1]) for time in times[:3]]
        bins = histogram(sorted(times))
        assert sum(each.cases for each in bins) == len(times)
        assert len({each.start for each in bins}) == len(bins) <= 18


@needs_shared
@pytest.mark.parametrize("name", ["08_receipt.xes.gz", "receipt.csv", "roadtraffic100traces.xes"])
def test_real_logs_give_their_known_cycle_times(report, name):
    log = SHARED / "data/process" / name
    with open(f"{log}.durations.csv") as file:
        seconds = {row["case"]: float(row["seconds"]) for row in csv.DictReader(file)}
    every_case = "Create Fine" if "road" in name else "Confirmation of receipt"
    page = report(log, "--end", every_case)
    assert tiles(page)[:3] == [
        f"{len(seconds):,}",
        "0",
        duration(statistics.median(seconds.values())),
    ]
    slowest = table(page, "Slowest cases")
    assert slowest[0][0] == max(seconds, key=seconds.get)
    assert [row[-1] for row in slowest] == [duration(seconds[row[0]]) for row in slowest]


def test_the_command_names_the_page_after_the_log(tmp_path):
    correlator(tmp_path, "report", ROOT / "samples/case_durations/claims.csv")
    assert table(html.fromstring((tmp_path / "claims.report.html").read_bytes()), "Slowest cases")
