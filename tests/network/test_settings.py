"""Settings that cannot work are refused before anything connects or listens."""

from argparse import ArgumentParser

import pytest

from correlator.adapters.live.transport import make_transport
from correlator.adapters.settings import SinkSettings, SourceSettings
from correlator.adapters.sinks import make_sink
from correlator.console.options import add_app_arguments, app_of
from correlator.runtime.errors import ConfigError
from support.running import write


@pytest.mark.parametrize(
    ("url", "options", "problem"),
    [
        ("http://0.0.0.0:80", {}, "other machines could post to 0.0.0.0; set token"),
        ("http://[::]:80", {}, "other machines could post"),
        ("http://:80", {}, "needs a host"),
        ("https://127.0.0.1", {}, "needs a certificate"),
        ("http://me:hunter2@127.0.0.1", {}, "host, port and path"),
        ("mqtt://me:hunter2/x@127.0.0.1", {"topic": "a"}, "write / \\? # as"),
        ("mqtt://127.0.0.1/a/b", {"topic": "a"}, "no path; set topic"),
        ("mqtt://127.0.0.1", {"topic": "a/#/b"}, "must be the last level"),
        ("mqtt://127.0.0.1", {"topic": "a/x{b}"}, "must be a whole level"),
        ("mqtt://127.0.0.1", {"topic": "a", "ca_file": "ca.pem"}, "start the url with mqtts://"),
        ("mqtts://127.0.0.1", {"topic": "a", "ca_file": "hunter2"}, "ca_file names no file"),
        ("kafka://127.0.0.1", {"topic": "a b"}, "a name has letters"),
        ("kafka://127.0.0.1", {"topic": "a", "client": {"group": {"id": "g"}}}, "group.id is set"),
    ],
)
def test_sources(url, options, problem):
    with pytest.raises(ConfigError, match=problem) as caught:
        make_transport(SourceSettings(url=url, options=options))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "options", "problem"),
    [
        ("http://{host}/a", {}, "cannot choose the host"),
        ("http://127.0.0.1{path}", {}, "cannot choose the host"),
        ("http://127.0.0.1/{id}", {"batch": 5}, "batch is for JSON Lines"),
        ("http://127.0.0.1", {"body": "{a}", "content_type": "application/json"}, "as a table"),
        ("http://127.0.0.1", {"body": '{"text": "{a}"}'}, "as a table"),
        ("http://127.0.0.1", {"headers": {"a": "hunter2\n"}}, "the header 'a'"),
        ("http://127.0.0.1", {"token": "hunter2\n"}, "the token has a line end"),
        ("http://127.0.0.1", {"response_channel": "a"}, "name the event"),
        ("http://127.0.0.1", {"timeout": 0}, "timeout: it must be longer"),
        ("mqtt://127.0.0.1", {"topic": "a/+"}, "has no \\+ or #"),
        ("kafka://127.0.0.1", {"topic": "a", "client": {"acks": 0}}, "acks is set"),
    ],
)
def test_sinks(url, options, problem):
    with pytest.raises(ConfigError, match=problem) as caught:
        make_sink(SinkSettings(url=url, options=options))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["http", "mqtt", "kafka"])
def test_a_missing_client_gives_the_install_command(scheme, monkeypatch):
    monkeypatch.setattr("correlator.persistence.urls.find_spec", lambda _: None)
    options = {} if scheme == "http" else {"topic": "a"}
    for make, kind in (make_sink, SinkSettings), (make_transport, SourceSettings):
        with pytest.raises(ConfigError, match=rf'pip install "\.\[{scheme}\]"'):
            make(kind(url=f"{scheme}://127.0.0.1", options=options))


@pytest.mark.parametrize(
    ("url", "kept"),
    [("http://127.0.0.1:1/other", {"token", "method"}), ("http://127.0.0.1:2/in", {"method"})],
)
def test_a_sink_that_is_pointed_at_another_server_leaves_its_secrets(tmp_path, url, kept):
    app = """
        contexts.main.monitors = ["monitors:Quiet"]
        sinks.out = { url = "http://127.0.0.1:1/in", token = "secret", method = "PUT" }
    """
    write(tmp_path, app_toml=app)
    parser = ArgumentParser()
    add_app_arguments(parser)
    with app_of(parser.parse_args([str(tmp_path / "app.toml"), "--output", url])) as found:
        assert set(found.sinks["out"].options) == kept
