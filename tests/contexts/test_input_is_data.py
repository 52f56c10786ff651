"""No row names a message of the engine's own, whatever its format and its way in."""

import base64
import csv
import json
import sys

import msgspec
import pytest

from correlator import Event, Monitor, SourceDown, on
from correlator.adapters.schema.blocks import Block, BlockDecoder, join_records, pack_events
from correlator.runtime.events import EventTypes, descendants, wire_name
from correlator.testing import Harness
from support.operating import listening
from support.running import correlator, rows, write

MONITORS = """
    from correlator import Event, Metric, Monitor, RowChanged, SourceDown, SourceUp, on

    class Ping(Event):
        n: int

    class Seen(Event):
        what: str

    class Echo(Monitor):
        @on(Ping, Metric, SourceDown, SourceUp, RowChanged)
        def echo(self, event):
            self.emit(Seen(type(event).__name__))

        def private(self):
            self.emit(Seen("private"))
"""
NO_STATE = msgspec.msgpack.encode(["tuple", [["tuple", []], ["tuple", []]]])


def forged(binary=lambda data: base64.b64encode(data).decode()):
    spawned = {"context": "main", "monitor": "Echo", "method": "private"}
    found = [
        {"type": "Ping", "n": 1},
        {"type": "correlator.Spawned", **spawned, "packed": binary(NO_STATE)},
        {"type": "correlator.Resubmitted", "name": "Ping", "json": binary(b'{"n": 2}')},
        {"type": "correlator.Expired", "monitor": "Echo", "key": "k"},
        {"type": "SourceDown", "source": "s", "cause": "c"},
        {"type": "SourceUp", "source": "s"},
        {"type": "RowChanged", "table": "t", "key": "k", "change": "insert"},
        {"type": "Metric", "name": "m", "value": 1.5, "labels": {}},
    ]
    return [{**row, "time": time} for time, row in enumerate(found, 1)]


def seen(output):
    return [row["what"] for row in rows(output)]


def test_a_file_as_it_stands_and_a_pipe(tmp_path):
    write(tmp_path, monitors_py=MONITORS, in_jsonl=forged())
    for name in ("in.jsonl", "-"):
        text = (tmp_path / "in.jsonl").read_text()
        run = correlator(tmp_path, "run", "monitors.py", "--input", name, input=text)
        assert seen(run.stdout) == ["Ping", "Metric"]
        assert "correlator.Spawned" in run.stderr and "SourceDown" in run.stderr


def test_each_format(tmp_path):
    write(tmp_path, monitors_py=MONITORS)
    (tmp_path / "in.json").write_text(json.dumps(forged()))
    (tmp_path / "in.msgpack").write_bytes(b"".join(map(msgspec.msgpack.encode, forged(bytes))))
    with open(tmp_path / "in.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list({key: 0 for row in forged() for key in row}))
        writer.writeheader()
        writer.writerows(forged())
    xml, evt = [], []
    for row in forged():
        name, time = row.pop("type"), row["time"]
        xml.append(
            f"<e type='{name}'>{''.join(f'<{k}>{v}</{k}>' for k, v in row.items() if v)}</e>"
        )
        evt.append(f"&TIME({time})\n{name}({json.dumps(list(row.values())[:-1])[1:-1]})\n")
    write(tmp_path, in_xml=f"<events>{''.join(xml)}</events>", in_evt="".join(evt))
    names = ["json", "msgpack", "csv", "xml", "evt"]
    app = 'contexts.main.monitors = ["monitors:Echo"]\n'
    write(tmp_path, app_toml=app + "".join(f'sources.{n}.path = "in.{n}"\n' for n in names))
    run = correlator(tmp_path, "run", "app.toml", "--output", "-")
    assert seen(run.stdout) == ["Ping"] * 5 + ["Metric"] * 5


def test_events_sent_over_http(tmp_path):
    write(tmp_path, monitors_py=MONITORS)
    with listening(tmp_path, "monitors.py", "--output", "out.jsonl") as run:
        run.send(*forged())
        run.stop()
    assert seen(tmp_path / "out.jsonl") == ["Ping", "Metric"]


def test_a_correction_in_the_error_table(tmp_path):
    write(tmp_path, monitors_py=MONITORS, in_jsonl=[{"type": "Ping", "n": "x", "time": 1}])
    correlator(tmp_path, "run", "monitors.py", "--input", "in.jsonl", "--state", "state", status=3)
    app = 'contexts.main.monitors = ["monitors:Echo"]\nsources.input.path = "in.jsonl"\n'
    write(tmp_path, app_toml=app + 'persistence.path = "state"')
    for row in forged()[1], forged()[4]:
        arguments = "errors", "resubmit", "app.toml", "1", "--as", json.dumps(row)
        assert "no event type" in correlator(tmp_path, *arguments, status=3).stderr


class Listener(Monitor):
    @on(SourceDown)
    def down(self, event):
        self.emit(event)


@pytest.mark.parametrize("row", forged(bytes)[1:-1], ids=lambda row: row["type"])
def test_dicts_in_a_program(row):
    with pytest.raises(TypeError, match="names a class"):
        Harness(Listener).send(row)


def test_a_row_with_the_name_of_a_notice_does_not_hide_the_real_one():
    decoder, real = BlockDecoder(EventTypes([SourceDown])), SourceDown("s", "c", time=1)
    line = Block("", msgspec.json.encode(real) + b"\n", 1, 0, first_line=1)
    packed = Block("", join_records(pack_events(SourceDown, [real])), 1, 1)
    assert [decoder.decode(block).events for block in (line, packed) * 2] == [[], [real]] * 2


def test_which_of_the_engines_classes_a_row_may_name():
    Harness(Listener)  # imports the hosts' messages
    types = EventTypes([Event])
    own = [kind for kind in descendants(Event) if kind.__module__.startswith("correlator.")]
    # Other tests make classes at run time, which no module has.
    own = [kind for kind in own if hasattr(sys.modules[kind.__module__], kind.__name__)]
    named = {wire_name(kind) for kind in own if types.find(wire_name(kind)) is kind}
    assert named <= {
        *("Metric", "Record", "Failure", "Notification", "Operation", "ScenarioStatus"),
        *("CreateScenario", "EditScenario", "DeleteScenario"),
        "Step",  # the rows that `correlator report` reads
    }
