"""A timer that is made at run time needs a clock, as a declared one does."""

import pytest

from support.running import correlator, rows, write

MONITORS = """
    from correlator import Event, Monitor, count, match, on, stream, wait, within

    class Job(Event):
        id: int

    class Watch(Monitor):
        @on(Job, id=1)
        def begin(self, job):
            self.listen(PATTERN, self.note)

        def note(self, *row):
            self.emit(Job(0))
"""
APP = 'contexts.main.monitors = ["monitors:Watch"]\nsources.in.path = "in.jsonl"\n'
JOBS = [{"type": "Job", "id": n} for n in (1, 2)]


@pytest.mark.parametrize(
    "pattern", ["wait(5)", "within(5, match(Job))", "stream(Job).within(5).aggregate(count())"]
)
def test_it_is_refused_on_a_file_with_no_times(pattern, tmp_path):
    write(tmp_path, monitors_py=MONITORS.replace("PATTERN", pattern), app_toml=APP, in_jsonl=JOBS)
    run = correlator(tmp_path, "run", "app.toml", "--output", "-", status=2)
    assert "Watch in context main has timers" in run.stderr and not run.stdout


def test_unless_the_source_says_that_it_has_none(tmp_path):
    app = APP + "sources.in.time = false"
    write(tmp_path, monitors_py=MONITORS.replace("PATTERN", "wait(5)"), app_toml=app, in_jsonl=JOBS)
    run = correlator(tmp_path, "run", "app.toml", "--output", "-", "--drain")
    assert rows(run.stdout) == [{"type": "Job", "id": 0, "time": 5}]
