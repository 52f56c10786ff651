"""`correlator run` and `correlator check`, as a user at a shell meets them."""

import fcntl
import gzip
import os
import pty
import shutil
import struct
import subprocess
import termios
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from support.running import COMMAND, correlator, rows, write

MONITORS = """
    from correlator import Event, Monitor, above, every, match, on, param, wait

    class Reading(Event):
        sensor: str
        value: float

    class High(Event):
        sensor: str

    class Limits(Monitor):
        ceiling = param(10.0)

        @on(Reading, value=above(ceiling))
        def high(self, reading):
            self.emit(High(reading.sensor))
"""
READINGS = [
    {"type": "Reading", "time": 1, "sensor": "a", "value": 5},
    {"type": "Reading", "time": 2, "sensor": "b", "value": 50},
]
HIGH = [{"type": "High", "sensor": "b", "time": 2.0}]
APP = """
    [contexts.main]
    monitors = ["monitors:Limits"]

    [sources.plant]
    path = "in.jsonl"
"""


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, monitors_py=MONITORS, in_jsonl=READINGS, app_toml=APP)
    return tmp_path


def test_events_go_to_standard_output_and_the_summary_to_standard_error(folder):
    write(folder, in_jsonl=[*READINGS, {"type": "Hum", "time": 3}])
    result = correlator(folder, "run", "monitors.py", "--input", "in.jsonl")
    assert rows(result.stdout) == HIGH
    assert "'Hum': 1" in result.stderr
    assert all(part in result.stderr for part in ("finished", "emitted=1", "errors=0"))


def test_paths_are_relative_to_the_config_and_may_come_from_the_environment(folder):
    write(folder, app_toml=APP + '[sinks.out]\npath = "out/${NAME}.jsonl"')
    (folder / "elsewhere").mkdir()
    correlator(folder / "elsewhere", "run", "../app.toml", env={"NAME": "high"})
    assert rows(folder / "out/high.jsonl") == HIGH


def test_csv_and_gzip_in_and_out(folder):
    table = "time,sensor,value\n1970-01-01T00:00:02Z,b,50\n1970-01-01T00:00:01Z,a,5\n"
    (folder / "in.csv.gz").write_bytes(gzip.compress(table.encode()))
    correlator(folder, "run", "app.toml", "--input", "in.csv.gz", "--output", "out.csv.gz")
    written = gzip.decompress((folder / "out.csv.gz").read_bytes()).decode()
    assert written.splitlines() == ["type,time,sensor", "High,2.0,b"]


def test_a_print_in_an_action_stays_out_of_the_events(folder):
    write(folder, monitors_py=MONITORS + '            print("seen")\n')
    result = correlator(folder, "run", "app.toml")
    assert rows(result.stdout) == HIGH
    assert "seen" in result.stderr


def test_a_bad_row_is_named_and_the_others_are_processed(folder):
    write(folder, in_jsonl=[READINGS[0], {**READINGS[0], "value": "much"}, READINGS[1]])
    result = correlator(folder, "run", "app.toml", status=3)
    assert rows(result.stdout) == HIGH
    assert "in.jsonl:2" in result.stderr and "value" in result.stderr


def test_the_error_table_is_a_sink(folder):
    write(folder, monitors_py=MONITORS + "            1 / 0\n")
    write(folder, app_toml=APP + '[errors]\npath = "failed.jsonl"')
    correlator(folder, "run", "app.toml", status=3)
    [entry] = rows(folder / "failed.jsonl")
    assert (entry["monitor"], entry["event"]["sensor"]) == ("Limits", "b")
    assert "ZeroDivisionError" in entry["cause"] and "monitors.py" in entry["traceback"]


def test_an_absence_at_the_end_is_reported_only_with_drain(folder):
    silence = """
        @on(every(match(Reading, sensor="a")) >> wait("1h"))
        def later(self, reading):
            self.emit(High("later"))
    """
    write(folder, monitors_py=MONITORS + silence)
    result = correlator(folder, "run", "app.toml")
    assert rows(result.stdout) == HIGH and "open_timers=1" in result.stderr
    drained = rows(correlator(folder, "run", "app.toml", "--drain").stdout)
    assert drained == [*HIGH, {"type": "High", "sensor": "later", "time": 3601.0}]


def test_a_listener_made_by_a_timer_sees_the_event_that_moved_the_clock(folder):
    late = """
        @on(wait(10))
        def begin(self):
            self.listen(match(Reading, sensor="a"), self.high)
    """
    readings = [{**READINGS[0], "time": time} for time in (1, 2, 3, 20, 21)]
    write(folder, monitors_py=MONITORS + late, in_jsonl=readings)
    assert [row["time"] for row in rows(correlator(folder, "run", "app.toml").stdout)] == [20]


def test_a_finished_run_does_nothing_again_until_rows_are_appended(folder):
    command = ("run", "app.toml", "--output", "out.jsonl", "--state", "state")
    correlator(folder, *command)
    assert "nothing to do" in correlator(folder, *command).stderr
    write(folder, in_jsonl=[*READINGS, {**READINGS[1], "time": 9}])
    correlator(folder, *command)
    assert rows(folder / "out.jsonl") == [*HIGH, {**HIGH[0], "time": 9.0}]


def test_an_attribute_that_cannot_be_saved_is_named_at_the_snapshot(folder):
    write(folder, monitors_py=MONITORS + "            self.source = iter([])\n")
    result = correlator(folder, "run", "app.toml", "--state", "state", status=1)
    assert "Limits" in result.stderr and "source" in result.stderr


@pytest.mark.parametrize("name", ["runtime", "persistence", "json", "select"])
def test_a_module_of_the_user_may_have_any_name(folder, name):
    (folder / "monitors.py").rename(folder / f"{name}.py")
    assert rows(correlator(folder, "run", f"{name}.py", "--input", "in.jsonl").stdout) == HIGH


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("monitors =", "monitor =", ["app.toml:3", "unknown key", "'monitors'"]),
        (":Limits", ":Limit", ["app.toml:3", "Limit", "'Limits'"]),
        ('"monitors:', '"monitor:', ["app.toml:3", "no module 'monitor'"]),
        ('"monitors:Limits"', '{class="monitors:Limits", params={celing=1}}', ["'ceiling'"]),
        ("in.jsonl", "absent.jsonl", ["absent.jsonl"]),
        ("in.jsonl", "${ABSENT}", ["app.toml:6", "ABSENT is not set"]),
        ("[sources.plant]", "[sources.plant", ["app.toml", "line 5"]),
        ("[sources.plant]", '[sources.plant]\nchannel = "x"', ["app.toml:6", "no context reads"]),
        ("[sources.plant]", '[sinks.o]\npath="in.jsonl"\n[sources.plant]', ["overwritten"]),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(folder, old, new, said):
    write(folder, app_toml=APP.replace(old, new))
    result = correlator(folder, "run", "app.toml", status=2)
    assert all(part in result.stderr for part in said), result.stderr
    assert "Traceback" not in result.stderr and not result.stdout


def test_a_refused_run_leaves_an_earlier_output_alone(folder):
    write(folder, out_jsonl=HIGH, monitors_py=MONITORS.replace("value=above", "valu=above"))
    result = correlator(folder, "run", "app.toml", "--output", "out.jsonl", status=2)
    assert "monitors.py:14" in result.stderr and "'value'" in result.stderr
    assert rows(folder / "out.jsonl") == HIGH


def test_check_lists_each_listener_and_points_out_a_useless_not(folder):
    once = """
        @on(match(Reading) >> ~match(High))
        def once(self, reading):
            pass
    """
    write(folder, monitors_py=MONITORS + once)
    shown = correlator(folder, "check", "app.toml").stdout
    assert "high: repeats, on Reading" in shown and "once: fires once" in shown
    assert "warning: monitors.py:18: Limits.once: ~ outside &" in shown


def test_progress_is_shown_on_a_terminal(folder):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command = [*COMMAND, "run", "app.toml", "--output", "out.jsonl"]
    subprocess.run(command, cwd=folder, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # the end of a terminal's output
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    assert b"running:" in shown and b"%|" in shown
    assert "%|" not in correlator(folder, "run", "app.toml").stderr


def test_speed_paces_the_files_and_changes_no_result(folder):
    write(folder, in_jsonl=[*READINGS, {**READINGS[1], "time": 3601}])
    began = time.monotonic()
    paced = correlator(folder, "run", "app.toml", "--speed", 3600).stdout
    assert time.monotonic() - began >= 1
    assert paced == correlator(folder, "run", "app.toml").stdout


def test_a_source_and_a_parameter_are_set_with_no_config(folder):
    (folder / "in.csv").write_bytes("At;Sensor;Value\n02.01.1970 01:00;Köln;7,5\n".encode("cp1252"))
    command = ["run", "monitors.py", "--input", "in.csv"]
    assert "--source KEY=VALUE" in correlator(folder, *command, status=2).stderr
    assert "--source zon: unknown key; did you mean 'zone'" in (
        correlator(folder, *command, "--source", "zon=UTC", status=2).stderr
    )
    assert "did you mean 'ceiling'" in (
        correlator(folder, *command, "--param", "celing=7", status=2).stderr
    )
    for setting in "encoding=cp1252", "time=At", "time_format=%d.%m.%Y %H:%M", "zone=+01:00":
        command += ["--source", setting]
    result = correlator(folder, *command, "--param", "ceiling=7")
    assert rows(result.stdout) == [{"type": "High", "sensor": "Köln", "time": 86400}]


def test_input_takes_all_the_files_that_the_shell_found(folder):
    write(folder, more_jsonl=READINGS)
    command = ["run", "monitors.py", "--input", "in.jsonl", "more.jsonl"]
    assert rows(correlator(folder, *command).stdout) == HIGH * 2
    assert "usage: correlator run" in correlator(folder, *command, "--zone", status=2).stderr


def test_a_type_that_is_spelled_otherwise_gets_its_tag_suggested(folder):
    write(folder, in_jsonl=[{**READINGS[1], "type": "READING"}])
    assert 'class Reading(Event, tag="READING")' in correlator(folder, "run", "app.toml").stderr


def test_a_traceback_is_logged_once_and_each_failure_has_a_line(folder):
    broken = MONITORS.replace("High(reading.sensor)", "{}[reading.sensor]")
    write(folder, monitors_py=broken, in_jsonl=[{**READINGS[1], "sensor": s} for s in "xyz"])
    log = correlator(folder, "run", "app.toml", status=3).stderr
    assert (log.count("Traceback"), log.count("[error] KeyError")) == (1, 3)


@pytest.mark.parametrize(
    ("settings", "time"),
    [
        (["zone=Europe/Berlin"], '"time":"1970-01-01T01:00:02+01:00"'),
        (["format=csv", "time_format=%Y-%m-%d %H:%M:%S"], "High,1970-01-01 00:00:02,b"),
        (["format=xml", "zone=UTC"], "1970-01-01T00:00:02+00:00"),
    ],
)
def test_a_sink_writes_times_as_dates(folder, settings, time):
    options = [f"--sink={each}" for each in settings]
    assert time in correlator(folder, "run", "app.toml", *options).stdout


def test_times_that_cannot_be_written_are_refused_at_the_start(folder):
    for options, cause in [
        (["--sink=zone=Berlin"], "unknown zone"),
        (["--sink=zone=UTC", "--output=out.evt"], "are for a path in JSON Lines"),
    ]:
        assert cause in correlator(folder, "run", "app.toml", *options, status=2).stderr


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no /dev/shm")
def test_an_input_in_shared_memory_is_not_overwritten(folder):
    with TemporaryDirectory(dir="/dev/shm") as memory:
        file = shutil.copy(folder / "in.jsonl", memory)
        said = correlator(folder, "run", "app.toml", "--input", file, "--output", file, status=2)
        assert "is an input too" in said.stderr and rows(Path(file)) == READINGS


def test_a_link_to_a_file_of_the_same_folder_does_not_double_it(folder):
    (folder / "current.jsonl").symlink_to("in.jsonl")
    assert rows(correlator(folder, "run", "app.toml", "--input", "*.jsonl").stdout) == HIGH


def test_an_events_text_in_an_exception_cannot_drive_the_terminal_or_forge_a_log_entry(folder):
    action = """
            try:
                raise ValueError(reading.sensor)
            except ValueError:
                self.log.exception("caught")
                raise
    """
    monitors = MONITORS.replace("self.emit(High(reading.sensor))", action)
    write(folder, monitors_py=monitors, in_jsonl=[{**READINGS[1], "sensor": "\x1b[2J\nforged"}])
    for command in "run", "explain":
        result = correlator(folder, command, "app.toml", status=3)
        said = result.stdout + result.stderr
        assert "forged" in said and "\x1b" not in said and "\nforged" not in said


def test_an_unknown_log_level_is_refused_before_the_run(folder):
    said = correlator(folder, "run", "app.toml", env={"CORRELATOR_LOG_LEVEL": "warnin"}, status=2)
    assert "did you mean 'warning'" in said.stderr and not said.stdout


def test_files_that_a_monitor_leaves_open_get_all_that_it_wrote(tmp_path):
    write(
        tmp_path,
        in_jsonl=READINGS,
        keeping_py="""
        import csv, gzip
        from correlator import Event, Monitor, on

        of_module = open("module.txt", "a")

        class Reading(Event):
            sensor: str

        class Keeping(Monitor):
            def on_load(self):
                self.table = csv.writer(open("table.txt", "w"), lineterminator="\\n")
                self.packed = gzip.open("packed.gz", "wt")

            @on(Reading)
            def keep(self, reading):
                self.table.writerow([reading.sensor])
                print(reading.sensor, file=self.packed)
                print(reading.sensor, file=of_module)
        """,
    )
    correlator(tmp_path, "run", "keeping.py", "--input", "in.jsonl")
    assert (tmp_path / "table.txt").read_text() == (tmp_path / "module.txt").read_text() == "a\nb\n"
    assert gzip.decompress((tmp_path / "packed.gz").read_bytes()) == b"a\nb\n"


def test_a_second_handle_on_standard_error_is_closed_too(tmp_path):
    write(
        tmp_path,
        in_jsonl=READINGS,
        telling_py="""
        from correlator import Event, Monitor, on

        class Reading(Event):
            sensor: str

        class Telling(Monitor):
            def on_load(self):
                self.errors = open("/dev/stderr", "a")

            @on(Reading)
            def tell(self, reading):
                print("saw", reading.sensor, file=self.errors)
        """,
    )
    said = correlator(tmp_path, "run", "telling.py", "--input", "in.jsonl")
    assert "saw a\nsaw b\n" in said.stderr
