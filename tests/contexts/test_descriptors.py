"""The two events of Schiefer and McGregor's worked example, under one descriptor after another."""

import re
import shutil
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from correlator import ConfigError, Record
from correlator.contexts.app.config_file import read_app
from correlator.contexts.app.jdbc import database_url
from correlator.testing import Harness
from support.live import live
from support.running import ROOT, correlator, rows, write
from support.servers import count_rows, query

MONITORS = """
from correlator import Event, Monitor, Record, Session, on, param

class CycleTime(Session):
    unit = param(1)
    started: float | None = None
    ended: float | None = None

    @on(Record)
    def note(self, event):
        if event.type == "PROCESS_STARTED":
            self.started = event.time
        else:
            self.ended = event.time
        if self.started is not None and self.ended is not None:
            self.publish("CycleTime", (self.ended - self.started) / self.unit, key=self.key)
            self.invalidate()

    def on_timeout(self):
        self.publish("Abandoned", 1, key=self.key)

class Saved(Session):
    '''Asks for a snapshot, and says so on a sink that gets only committed output.'''
    correlate_by = "type"

    @on(Record)
    def note(self, event):
        self.emit(event, "saved")
        self.request_snapshot()

class A(Event):
    pass

class B(Event):
    pass

class Echo(Monitor):
    @on(A, B)
    def echo(self, event):
        self.emit(event)
"""
DESCRIPTOR = """<?xml version="1.0"?>
<ETLet>
  <name>Cycle</name>
  <impl-class>monitors.CycleTime</impl-class>
  <ETLet-triggers>
    <event-trigger event-id="PROCESS_STARTED"/>
    <event-trigger event-id="PROCESS_COMPLETED"/>
    <event-trigger event-id="PROCESS_CANCELED"/>
  </ETLet-triggers>
  <published-metrics>
    <metric-name>CycleTime</metric-name><metric-name>Abandoned</metric-name>
  </published-metrics>
  <correlation-session-config>
    <correlation-expression>//process-instance-ID</correlation-expression>
    <isolation-level>serialized</isolation-level>
    <session-timeout>43200</session-timeout>
    <!-- store -->
  </correlation-session-config>
</ETLet>
"""
APP = """
[contexts.main]
monitors = [{{ descriptor = "cycle.xml"{settings} }}{others}]
[sinks.out]
path = "out.jsonl"
channels = ["metrics"]
[sources.workflow]
{source}
"""


def event(kind, time, instance=221):
    return (
        f"<event><event-ID>{kind}</event-ID><time-created>{time}</time-created>"
        "<event-source><source-ID>MQSeries WF</source-ID></event-source><business-process-event>"
        f"<process-ID>Order Process</process-ID><process-instance-ID>{instance}"
        "</process-instance-ID></business-process-event></event>\n"
    )


START = event("PROCESS_STARTED", "2003-01-25T02:33:00")
END = event("PROCESS_COMPLETED", "2003-01-27T05:03:00")
PIPE = 'path = "-"\nformat = "xml"'


def app(folder, descriptor=DESCRIPTOR, source='path = "in.xml"', settings="", others=""):
    toml = APP.format(source=source, settings=settings, others=others)
    write(folder, monitors_py=MONITORS, cycle_xml=descriptor, app_toml=toml, in_xml=START + END)
    return folder / "app.toml"


def stored(mode, inside):
    store = f"<persistent-store-{mode}>{inside}</persistent-store-{mode}>"
    return DESCRIPTOR.replace("<!-- store -->", f"<persistent-store>{store}</persistent-store>")


def jdbc(text, login=""):
    return stored("database", f"<jdbc-connection-string>{text}</jdbc-connection-string>{login}")


def metrics(folder):
    return [(row["name"], row["value"], row["labels"]["key"]) for row in rows(folder / "out.jsonl")]


@pytest.mark.parametrize("events", [START + END, END + START], ids=["in order", "end first"])
def test_the_cycle_time_in_memory(tmp_path, events):
    app(tmp_path, stored("memory", ""), PIPE)
    correlator(tmp_path, "run", "app.toml", input=events)
    assert metrics(tmp_path) == [("CycleTime", 181_800, "221")]


@pytest.mark.parametrize("events", [(START, END), (END, START)], ids=["in order", "end first"])
@pytest.mark.parametrize("mode", ["file", "sqlite", "postgres", "redis"])
def test_the_cycle_time_with_a_kill_between_the_events(tmp_path, request, mode, events):
    if mode == "file":
        descriptor = stored("file", "<path>state</path>")
    elif mode == "sqlite":
        descriptor = jdbc("jdbc:sqlite:state.db")
    elif mode == "postgres":
        url = urlsplit(request.getfixturevalue(mode).new_url())
        login = f"<user>{url.username}</user><password>{url.password}</password>"
        descriptor = jdbc(f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}", login)
    else:
        descriptor = stored("replication", f"<url>{request.getfixturevalue(mode).new_url()}</url>")
    more = '\n[sinks.saved]\npath = "-"\nchannels = ["saved"]\n[persistence]\nlease = 1'
    app(tmp_path, descriptor, PIPE + more, others=', "monitors:Saved"')
    with open(tmp_path / "saved", "w") as saved, live(tmp_path, stdout=saved) as run:
        run.send(events[0])
        run.until(lambda: (tmp_path / "saved").read_text())
    correlator(tmp_path, "run", "app.toml", input=events[1])
    assert metrics(tmp_path) == [("CycleTime", 181_800, "221")]
    assert [(tmp_path / name).exists() for name in ("state", "state.db")] == [
        *(mode == "file", mode == "sqlite")
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("//process-instance-ID", "//process-ID", ("CycleTime", 181_800, "Order Process")),
        ("43200", "3031", ("CycleTime", 181_800, "221")),
        ("43200", "3029", ("Abandoned", 1, "221")),
        (
            "</name>",
            '</name><parameters><parameter name="unit">60</parameter></parameters>',
            ("CycleTime", 3030, "221"),
        ),
    ],
    ids=["key", "longer timeout", "shorter timeout", "parameter"],
)
def test_changing_only_the_descriptor(tmp_path, old, new, expected):
    app(tmp_path, DESCRIPTOR.replace(old, new))
    correlator(tmp_path, "run", "app.toml")
    assert metrics(tmp_path) == [expected]


@pytest.mark.parametrize("partitions", [1, 3])
def test_xml_and_json_feed_one_session(tmp_path, partitions):
    erp = '\n[sources.erp]\npath = "erp.jsonl"\nrename = { order = "process-instance-ID" }'
    app(tmp_path, source='path = "in.xml"' + erp)
    starts = [event("PROCESS_STARTED", n, n) for n in range(1, 40)]
    twice = event("PROCESS_STARTED", 50, "1</process-instance-ID><process-instance-ID>2")
    ends = [{"type": "PROCESS_CANCELED", "time": 100, "order": n} for n in [*range(1, 40), None]]
    write(tmp_path, in_xml="".join([*starts, twice]), erp_jsonl=ends)
    log = correlator(tmp_path, "run", "app.toml", "--partitions", partitions, status=3).stderr
    assert metrics(tmp_path) == [("CycleTime", 100 - n, str(n)) for n in range(1, 40)]
    assert "errors=2" in log and "matches 2 nodes" in log and "is missing" in log


def record(kind, time):
    return Record(kind, {"process-instance-ID": "1", "other": "x"}, time=time)


def test_other_types_than_the_triggers_neither_arrive_nor_put_off_the_timeout(tmp_path):
    harness = Harness.from_app(app(tmp_path, settings=', timeout = "1m"'))
    harness.send(record("PROCESS_STARTED", 0), record("NOTE", 50), Record("NO_KEY", time=55))
    harness.advance(10)
    assert ([(m.name, m.time) for m in harness.emitted], harness.errors) == (
        [("Abandoned", 60)],
        [],
    )


def test_triggers_choose_among_classes(tmp_path):
    others = ', { class = "monitors:Echo", triggers = ["B"] }'
    harness = Harness.from_app(app(tmp_path, others=others))
    from monitors import A, B

    harness.send(A(time=1), B(time=2))
    assert harness.emitted == [B(time=2)]
    with pytest.raises(ConfigError, match="the trigger 'Nowhere' of Echo names no event class"):
        Harness.from_app(app(tmp_path, others=others.replace("B", "Nowhere")))


def test_toml_wins_and_an_undeclared_metric_is_an_error(tmp_path):
    settings = ', correlate_by = "other", metrics = ["Cycletime"]'
    harness = Harness.from_app(app(tmp_path, settings=settings))
    harness.send(record("PROCESS_STARTED", 0), record("PROCESS_CANCELED", 5))
    assert "'CycleTime' is not among this monitor's published metrics" in harness.errors[0].cause
    harness = Harness.from_app(app(tmp_path, settings=', correlate_by = "other"'))
    harness.send(record("PROCESS_STARTED", 0), record("PROCESS_CANCELED", 5))
    assert [metric.labels for metric in harness.emitted] == [{"key": "x"}]


@pytest.mark.parametrize(("storage", "kept"), [("memory", 0), ("state", 1)])
def test_a_monitor_in_memory_stays_out_of_snapshots(tmp_path, storage, kept):
    harness = Harness.from_app(app(tmp_path, settings=f', storage = "{storage}"'))
    harness.send(record("PROCESS_STARTED", 0))
    harness.restart()
    assert harness.open_sessions == kept


def test_records_are_chosen_by_type_and_written_as_xml(tmp_path):
    sink = '\n[sinks.ends]\npath = "ends.xml"\nevents = ["PROCESS_COMPLETED"]'
    app(tmp_path, source='path = "in.xml"' + sink, others=', "monitors:Saved"')
    correlator(tmp_path, "run", "app.toml")
    fields = END.removeprefix("<event>").removesuffix("</event>\n")
    expected = f"<PROCESS_COMPLETED><time>1043643780</time>{fields}</PROCESS_COMPLETED>\n"
    assert (tmp_path / "ends.xml").read_text() == expected


def test_read_uncommitted_reaches_the_partitions(tmp_path):
    descriptor = DESCRIPTOR.replace("serialized", "READ_UNCOMMITTED")
    [monitor] = read_app(str(app(tmp_path, descriptor))).contexts["main"].monitors
    assert monitor.isolation == "read uncommitted"
    correlator(tmp_path, "run", "app.toml", "--memstore")
    assert metrics(tmp_path) == [("CycleTime", 181_800, "221")]


@pytest.mark.parametrize(
    ("descriptor", "problem"),
    [
        (DESCRIPTOR.replace("43200", "30d"), "cycle.xml:16: .* a number of minutes"),
        (DESCRIPTOR.replace("session-timeout", "session-timout"), ":16: .* 'session-timeout'"),
        (DESCRIPTOR.replace("serialized", "dirty"), ":15: .* unknown isolation level"),
        (DESCRIPTOR.replace("instance-ID<", "[<"), ":14: .* not valid XPath"),
        (DESCRIPTOR.replace("</name>", ""), r"cycle.xml:\d+: .* mismatch"),
        (DESCRIPTOR.replace("CycleTime</impl", "Cycletime</impl"), "did you mean 'CycleTime'"),
        (stored("file", ""), ":17: <persistent-store-file> needs a <path>"),
        (
            jdbc("jdbc:db2://dbhost:50000/SALES:password=hush;", "<password>hush</password>"),
            ":17: .* write sqlite:///SALES.db, .* postgresql://USER:PASSWORD@dbhost/SALES$",
        ),
    ],
    ids=range(8),
)
def test_a_wrong_descriptor_is_refused_by_line(tmp_path, descriptor, problem):
    with pytest.raises(ConfigError, match=problem) as caught:
        Harness.from_app(app(tmp_path, descriptor))
    assert "hush" not in str(caught.value)


def test_an_app_has_one_durable_store(tmp_path):
    descriptor, source = stored("file", "<path>state</path>"), 'path = "in.xml"\n[persistence]\n'
    assert read_app(str(app(tmp_path, descriptor, source + 'path = "./state"'))).persistence
    with pytest.raises(ConfigError, match="one durable store"):
        read_app(str(app(tmp_path, descriptor, source + 'path = "elsewhere"')))


@pytest.mark.parametrize(
    ("given", "url"),
    [
        (["jdbc:sqlite:/var/a.db"], "sqlite:////var/a.db"),
        (["jdbc:postgresql://h:5433/d", "me", "p@ss/"], "postgresql://me:p%40ss%2F@h:5433/d"),
        (["jdbc:postgresql:d?user=u&ssl=true"], "postgresql://u@localhost/d?sslmode=verify-full"),
        (["postgresql://h/d", "me", None], "postgresql://me@h/d"),
    ],
)
def test_jdbc_strings(given, url):
    assert database_url(*given) == url


@pytest.mark.parametrize(
    "text",
    [
        "jdbc:oracle:thin:scott/hush@db:1521:orcl",
        "jdbc:sqlserver://db;user=a;password=x@hush",
        "jdbc:mysql://me:hush@db/shop?password=hush",
        "jdbc:postgresql://db/shop?password=hush&prepareThreshold=1",
    ],
)
def test_a_jdbc_string_that_cannot_be_served_names_the_url_and_no_password(text):
    with pytest.raises(ValueError, match=r"postgresql://USER:PASSWORD@(db|HOST)/") as caught:
        database_url(text)
    assert "hush" not in str(caught.value)


def test_the_sample_takes_pushed_xml_and_polls_its_table(tmp_path):
    folder = shutil.copytree(ROOT / "samples/cycle_time", tmp_path / "copy")
    (folder / "app.toml").write_text((folder / "live.toml").read_text().replace(":8470", ":0"))
    erp, warehouse = (f"sqlite:///{folder}/{name}.db" for name in ("erp", "metrics"))
    with live(folder) as run:
        run.until(lambda: "listening on" in run.log())
        url = re.search(r"listening on (\S+)", run.log())[1]
        with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
            connection.request("POST", "/workflow", (folder / "workflow.xml").read_bytes())
            assert connection.getresponse().status == 202
        run.until(lambda: count_rows(warehouse, "metrics") == 3)
        query(erp, "INSERT INTO order_changes VALUES (4, 5105, 'X', '2024-04-10 07:31:00')")
        run.until(lambda: count_rows(warehouse, "metrics") == 4)
        run.stop()
    values = query(warehouse, "SELECT value FROM metrics ORDER BY value")
    assert values == [(60,), (27_600,), (181_800,), (451_800,)]
