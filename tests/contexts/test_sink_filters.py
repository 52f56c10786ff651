"""A sink's `events` and `channels` are refused only if nothing can emit them."""

import sys

import pytest

from correlator.runtime.errors import ConfigError
from correlator.testing import Harness
from support.running import correlator, write

MONITORS = """
from correlator import Event, Monitor, on, param
{top}

class Base(Event): ...

class Ping(Base, tag="net.Ping"):
    region: str = ""

class Echo(Monitor):
    to = param("pager")

    @on(Ping)
    def echo(self, ping):
        {action}
"""


def prepare(folder, setting, action="self.emit(ping, 'alerts')", top=""):
    app = f"""
        contexts.main.monitors = [{{ class = "filtered:Echo", params = {{ to = "night" }} }}]
        sources.pings.path = "in.jsonl"
        sinks.out = {{ path = "out.jsonl", {setting} }}
    """
    write(folder, app_toml=app, filtered_py=MONITORS.format(action=action, top=top), in_jsonl=[])
    write(folder, later_py="from correlator import Event\nclass ImportedLater(Event): ...")


def load(folder):
    try:
        Harness.from_app(folder / "app.toml").close()
    finally:
        sys.modules.pop("filtered", None)


@pytest.mark.parametrize(
    ("setting", "code", "message"),
    [
        ('events = ["net.Pnig"]', {}, r"app.toml:4: .*did you mean 'net.Ping'"),
        ('events = ["Ping", "filtered:Pong"]', {}, "no event class is named 'filtered:Pong'"),
        ('events = ["alerts"]', {}, "no event class is named 'alerts'"),
        ('channels = ["alert"]', {}, "did you mean 'alerts'"),
        ('channels = ["alerts"]', {"action": "self.send(ping, 'alerts')"}, "no monitor emits"),
        ('channels = ["nihgt"]', {"action": "self.emit(ping, self.to)"}, "did you mean 'night'"),
        ('channels = ["hihg"]', {"action": "self.emit(ping, TO)", "top": "TO = 'high'"}, "'high'"),
        ('channels = ["zone.a"]', {"action": "self.emit(ping, f'area.{ping.region}')"}, "area"),
    ],
)
def test_what_nothing_can_emit_is_refused(tmp_path, setting, code, message):
    prepare(tmp_path, setting, **code)
    with pytest.raises(ConfigError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ('events = ["net.Ping", "Ping", "filtered:Ping", "Base", "Metric"]', {}),
        ('events = ["ImportedLater"]', {}),
        ('events = ["Anything"]', {"top": "from correlator import Record"}),
        ('channels = ["", "alerts", "metrics"]', {}),
        ('channels = ["north"]', {"action": "self.emit(ping, channel=ping.region)"}),
        ('channels = ["north"]', {"action": "for to in [ping.region]: self.emit(ping, to)"}),
        ('channels = ["north"]', {"action": "say = self.emit; say(ping, 'north')"}),
        ('channels = ["north"]', {"action": "self.to += 'h'; self.emit(ping, self.to)"}),
        ('channels = ["area.a"]', {"action": "self.emit(ping, f'area.{ping.region}')"}),
        ('channels = ["a[1]", "b"]', {"action": "self.emit(ping, 'a[1]' if ping else 'b')"}),
        ('channels = ["night", "pager"]', {"action": "self.emit(ping, self.to)"}),
    ],
)
def test_what_may_be_emitted_is_accepted(tmp_path, setting, code):
    prepare(tmp_path, setting, **code)
    load(tmp_path)


@pytest.mark.parametrize("command", ["run", "check"])
def test_the_commands_refuse_it_before_touching_the_output(tmp_path, command):
    prepare(tmp_path, 'channels = ["alret"]')
    assert "did you mean 'alerts'" in correlator(tmp_path, command, "app.toml", status=2).stderr
    assert not (tmp_path / "out.jsonl").exists()
