"""A file that is decoded in stretches gives what it gives in one piece."""

import json
import random

import msgspec
import pytest

from correlator.adapters.files import stretches
from correlator.adapters.formats.reader import PIECE
from correlator.runtime.errors import ConfigError
from correlator.runtime.events import Event
from support.running import correlator, rows, write

ROWS = 3000
PADDING = "x" * 90


class Step(Event, tag="stretches.Step"):
    n: int
    note: str


class Helper:
    def __init__(self):
        self.results = []

    def __call__(self, jobs):
        for job in jobs:
            self.results.append(stretches.run_job(job))
            yield self.results[-1]

    @property
    def gave_up(self):
        return msgspec.msgpack.encode(None) in self.results


@pytest.fixture(autouse=True)
def small_stretches(monkeypatch):
    monkeypatch.setattr(stretches, "_STRETCH_BYTES", PIECE)


def lines(layout):
    """Out of order, with equal times, and with a bad number in every 700 rows."""
    rng = random.Random(1)
    numbers = (n if n % 700 != 699 else "bad" for n in range(ROWS))
    return [layout(rng.randrange(1, 500), n) for n in numbers]


def csv_lines(end="\n", note=PADDING):
    return [f"time,n,note{end}", *lines(lambda time, n: f"{time},{n},{note}{end}")]


FILES = {
    "a.csv": (csv_lines(), {}),
    "crlf.csv": (csv_lines("\r\n"), {"rename": {"note": "note"}}),
    "cr.csv": (csv_lines("\r"), {}),
    "a.jsonl": (lines(lambda t, n: json.dumps({"time": t, "n": n, "note": PADDING}) + "\n"), {}),
    "a.log": (
        lines(lambda time, n: f"{time} {n} a\r{PADDING}\n"),
        {"pattern": r"(?P<time>\d+) (?P<n>\d+) (?P<note>.*)"},
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_batches_failures_and_positions_are_the_same(run, source, name):
    settings, helper = source(name, "".join(FILES[name][0]), **FILES[name][1]), Helper()
    shared, alone = run(settings, Step, helper=helper), run(settings, Step)
    assert len(helper.results) > 3 and not helper.gave_up
    assert shared.failed_lines == [n + name.endswith(".csv") for n in (700, 1400, 2100, 2800)]
    assert len(shared.events) == ROWS - 4
    assert shared == alone


def test_a_cell_that_spans_two_stretches_is_read_whole(run, source):
    note, helper = "\n".join(["1,2,inner"] * 10), Helper()
    settings = source("a.csv", "".join(csv_lines(note=f'"{note}"')))
    shared = run(settings, Step, helper=helper)
    assert helper.gave_up
    assert {event.note for event in shared.events} == {note}
    assert shared == run(settings, Step)


def test_a_refusal_in_a_later_stretch_names_its_line(run, source):
    settings = source("a.csv", "".join([*csv_lines(), '7,"1,234",x\n']))
    with pytest.raises(ConfigError, match=rf"a\.csv:{ROWS + 2}: '1,234' could have"):
        run(settings, Step, helper=Helper())


def test_a_process_with_other_classes_does_not_help(run, source):
    settings, helper, later = source("a.csv", "".join(csv_lines())), Helper(), []

    def after_an_import(jobs):
        jobs = list(jobs)
        later.append(type(Step)("Later", (Step,), {"__module__": __name__}))
        return helper(jobs)

    assert run(settings, Step, helper=after_an_import) == run(settings, Step)
    assert helper.gave_up


MONITORS = """
    import os
    from correlator import Event, Monitor, on

    class Step(Event):
        n: int

        def __post_init__(self):
            if self.n < 2000 and not hasattr(Echo, "has_begun"):
                open(f"{os.getpid()}.pid", "w").close()

    class Echo(Monitor):
        @on(Step)
        def echo(self, step):
            Echo.has_begun = True
            self.emit(step)
"""


def test_an_idle_host_decodes_part_of_a_large_file(tmp_path):
    body = "".join(f"{ROWS - n},{n},{'x' * 8000}\n" for n in range(ROWS))
    write(tmp_path, monitors_py=MONITORS, steps_csv=f"time,n,note\n{body}")
    found = rows(correlator(tmp_path, "run", "monitors.py", "--input", "steps.csv").stdout)
    assert [row["n"] for row in found] == list(reversed(range(ROWS)))
    assert len(list(tmp_path.glob("*.pid"))) == 2
