"""Errors that are alike take a few lines of the log, and none is lost."""

import pytest

from correlator.contexts.coordinating import error_log
from correlator.runtime.events import Failure
from support.running import correlator, rows, write

MONITORS = """
from correlator import Event, Monitor, on

class Sale(Event):
    units: int

class Prices(Monitor):
    @on(Sale)
    def price(self, sale):
        return {}[f"shop {sale.units}"] if sale.units else 1 / 0
"""


@pytest.mark.parametrize("state", [True, False])
def test_many_errors_are_a_few_lines_and_a_count(tmp_path, state):
    units = [*range(1, 1001), *(f"no. {n}" for n in range(1000)), 0]
    sales = [{"type": "Sale", "time": time, "units": each} for time, each in enumerate(units)]
    write(tmp_path, monitors_py=MONITORS, in_jsonl=sales)
    command = ["run", "monitors.py", "--input", "in.jsonl", *["--state", "state"] * state]
    log = correlator(tmp_path, *command, status=3, env={"TMPDIR": str(tmp_path)}).stderr
    assert log.count("[error") == 5 + 5 + 1 + 2
    assert log.count("995 more like this one") == 2
    assert "ZeroDivisionError" in log
    [table] = tmp_path.glob("state/errors.jsonl" if state else "correlator-errors-*.jsonl")
    assert len(rows(table)) == (2001 if state else 1990)
    assert state or str(table) in log


def test_a_long_run_gives_the_count_each_minute(monkeypatch, capsys):
    log, clock = error_log.ErrorLog("the error table"), [0.0]
    monkeypatch.setattr(error_log.time, "monotonic", lambda: clock[0])
    log.add([Failure(f"row {n} is bad") for n in range(8)])
    assert "more like" not in capsys.readouterr().err
    clock[0] = 61
    log.add([])
    assert "3 more like this one, which the error table has: row 7" in capsys.readouterr().err
    log.add([Failure("row 8 is bad")])
    assert "row 8 is bad" in capsys.readouterr().err
