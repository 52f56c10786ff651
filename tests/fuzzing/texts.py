"""The parsers of short texts: values, names, templates and configs."""

import math
import os
import re
import tempfile
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

import msgspec
from lxml import etree
from paho.mqtt.client import topic_matches_sub

from correlator.adapters.formats.problems import RowError
from correlator.adapters.http.sink import HttpSink
from correlator.adapters.http.templates import CallTemplate
from correlator.adapters.live.syslog_source import _Connection
from correlator.adapters.mqtt.topics import Topics
from correlator.adapters.placeholders import Text
from correlator.adapters.schema.numbers import Numbers
from correlator.adapters.schema.times import TimeReader
from correlator.adapters.settings import SinkSettings, SourceSettings
from correlator.contexts.app.config_file import read_app
from correlator.contexts.app.jdbc import database_url
from correlator.runtime.documents import fields_of
from correlator.runtime.durations import seconds
from correlator.runtime.errors import ConfigError
from correlator.runtime.paths import XPath
from fuzzing.engine import target, text_of

_FOLDER = tempfile.TemporaryDirectory()


@target("1,234.5", "-1.234,50", "12 345,6e-2", "157.0")
def numbers(data):
    text = text_of(data)
    for mark in (".", ",", None):
        with suppress(RowError):
            number = Numbers(mark, ";").respell(text)
            if number is not None and mark:
                plain = re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", ".")
                assert Decimal(number) == Decimal(plain)


@target(
    "2024-01-31T12:00:00.5+01:00\n2024-10-27 02:30",
    "31.01.2024 12:00\n31 Jan 2024 1:00 PM GMT+2",
    "1706702400.5\n20240131",
    "2024-03-31 02:30\n2024/01/31",
    "1/2/2024 9.05\n13/2/2024 10:00 CET\nFeb 29 10:00:00\n29.02. 10 EST",
)
def times(data):
    """A time reads the same alone as beside others."""
    texts = text_of(data).split("\n")[:4]
    forms = ({"time_format": form, "zone": "EST5EDT"} for form in ("spreadsheet", "%d.%m. %H %Z"))
    for settings in ({}, {"zone": "Europe/Berlin"}, *forms):
        clock, alone = TimeReader(SourceSettings(**settings), Numbers()), []
        clock.dates.survey = texts.copy
        for text in texts:
            with suppress(RowError):
                alone += clock.seconds([text])
        assert all(map(math.isfinite, alone))
        try:
            assert clock.seconds(texts) == alone
        except RowError:
            assert len(alone) < len(texts)


@target("<14>one\n7 <14>a\nb<14>two\x0099 <14>cut", "12 plain\r\n\n999999 <1>x")
def syslog_streams(data):
    """A connection gives the same messages however its bytes come."""
    found = []
    for step in len(data) + 1, len(data) // 20 + 1:
        connection, starts = _Connection(""), range(0, len(data) + step, step)
        found.append([each for at in starts for each in connection.messages(data[at : at + step])])
    assert found[0] == found[1]


@target("1h30m", " 2.5 s", "1w 2d .5ms", "90")
def durations(data):
    with suppress(ValueError):
        length = seconds(text := text_of(data))
        assert 0 <= length < math.inf
        assert len(re.findall(r"[\d.]+", text)) - len(re.findall("[a-z]+", text)) in (0, 1)


@target("a/{x}/+/{rest...}\na/b/c/d/e", "$share/g/a/#\na", "+/b\n/b")
def topic_filters(data):
    wanted, _, topic = text_of(data).partition("\n")
    with suppress(ConfigError):
        topics = Topics([wanted])
        wire = re.sub(r"^\$share/[^/]*/", "", topics.filters[0])
        # A broker keeps topics that start with $ from wildcards, and none has a wildcard in it.
        if not re.search(r"^\$|[+#]", topic) and topic.count("/") < 200:
            assert (topics.fields_of(topic) is not None) == topic_matches_sub(wire, topic)


@target("a {id} {{id}} {b.c} {} {{x}", "{id}")
def placeholders(data):
    template = text_of(data).replace("\0", "")
    with suppress(RowError):
        text = Text(template)
        filled = text.fill({"id": "\0{id}", "b": {"c": "\0"}})
        assert filled.count("\0") == len(text.names) - text.names.count("b")
        assert filled == template or "{" in template


@target("/a/{v}/b?q={v}\n../x?y#z", "/{v}\n\r\nHost: b")
def http_templates(data):
    """Nothing is sent. A value stays within its part of the call."""
    rest, _, value = text_of(data).partition("\n")
    settings = SinkSettings(url=f"http://localhost/{rest}")
    options = msgspec.convert({"headers": {"x": "{v}"}, "body": {"a": "{v}"}}, HttpSink.Options)
    with suppress(ConfigError, RowError):
        template = CallTemplate(settings, options)
        plain, call = (template.fill({"v": v}, "key", b"", "") for v in ("v", value))
        assert [call[1].count(mark) for mark in "/?&# "] == [plain[1].count(m) for m in "/?&# "]
        assert not re.search("[\r\n\0]", call.headers["x"])
        assert msgspec.json.decode(call.body) == {"a": value}


@target(
    "jdbc:postgresql://db:5432/app?user=me&password=SECRET&ssl=true",
    "jdbc:oracle:thin:me/SECRET@db:1521/app",
    "jdbc:sqlserver://db/app;password=SECRET",
    "jdbc:sqlite:file:state.db",
)
def jdbc_strings(data):
    text, password = text_of(data), "p@:/?#%"
    try:
        url = database_url(text, "me", password)
    except ValueError as error:
        is_secret = text.count("SECRET") == 1 and re.search("[?&;]password=SECRET", text)
        assert not (is_secret and "SECRET" in str(error))
    else:
        if re.match(r"jdbc:postgresql://[a-z]+/", text):
            assert unquote(urlsplit(url).password) == password


def _read_config(text):
    """Its error, which names the file."""
    file = Path(_FOLDER.name, "app.toml")
    file.write_bytes(text)
    with patch.dict(os.environ, {"NAME": "x"}, clear=True):
        try:
            read_app(str(file))
        except ConfigError as error:
            assert str(error).startswith(_FOLDER.name)
            return str(error).removeprefix(str(file))
    return ""


@target(
    '[contexts.main]\nmonitors = ["a:B", { class = "a:C", timeout = "5m", storage = "~-/s" }]\n'
    'partitions = 2\n[sources."in"]\npath = "~/${NAME}.csv"\nrename = { a = "b" }\n',
    "# path = 1\nsinks.out = { url = 'sqlite:///a.db', table = 't' }\n[persistence]\npath = 's'\n",
    "# \u2028\nunknown = 1\nengine = {}\n",
    "a = " + "[" * 600,
)
def configs(data):
    if b"descriptor" in data or b"\\" in data:  # It would name some other file to be read.
        return
    if data.count(b".") > 1000:  # tomllib takes quadratic time over a key of so many parts.
        return
    problem = _read_config(data)
    if found := re.match(r":(\d+): (?:[\w.]+\.)?(\w+): unknown key", problem):
        assert found[2].encode() in data.splitlines()[int(found[1]) - 1]


@target(
    """<ETLets><ETLet><name>a</name><impl-class>m.C</impl-class>
<ETLet-triggers><event-trigger event-id="A"/></ETLet-triggers>
<parameters><parameter name="p" value="[1]"/></parameters><correlation-session-config>
<correlation-expression>//id</correlation-expression><session-timeout>5</session-timeout>
<isolation-level>serialized</isolation-level><persistent-store><persistent-store-database>
<jdbc-connection-string>jdbc:sqlite:${NAME}</jdbc-connection-string></persistent-store-database>
</persistent-store></correlation-session-config></ETLet></ETLets>""",
    "<ETLet><impl-class>m:C</impl-class><correlation-session-config><persistent-store>"
    "<persistent-store-file><path>~/s</path></persistent-store-file></persistent-store>"
    "</correlation-session-config></ETLet>",
)
def descriptors(data):
    Path(_FOLDER.name, "a.xml").write_bytes(data)
    _read_config(b'contexts.main.monitors = [{ descriptor = "a.xml" }]')


_DOCUMENT = etree.fromstring(
    '<event n="0"><a n="1"><b>2</b><b>3</b><a><b>4</b></a></a><b>5</b><c-d>6</c-d></event>'
)


@target(
    "a/b", "/event/a/@n", "//a/b/text()", "./a//b", "sum(//b) div 2", "a[@n='1']/b | c-d", "a[1/b]"
)
def xpaths(data):
    """A plain path finds in the dicts what lxml finds in the element."""
    with suppress(ValueError):
        path = XPath(text := text_of(data))
        found = path.find(fields_of(_DOCUMENT, {}))
        is_rooted = re.match(r"\s*/(?!/|event(/|$))", text)  # The root takes any name.
        if 0 < len(path.steps) < 100 and text.isascii() and ":" not in text and not is_rooted:
            nodes = _DOCUMENT.getroottree().getroot().xpath(text.strip().removesuffix("/text()"))
            assert len(found) == len(nodes) or nodes == [_DOCUMENT]
