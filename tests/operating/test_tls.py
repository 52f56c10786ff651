"""The management API over TLS."""

import re
from http.client import HTTPConnection, HTTPException

import pytest

from support.brokers import certificates
from support.running import correlator, rows, started, wait_until, write
from support.shop import order, write_shop


def test_commands_reach_a_run_only_if_they_trust_its_certificate(tmp_path):
    write_shop(tmp_path, "")
    write(tmp_path, in_jsonl=[order(1, 5)])
    certificates(tmp_path)
    env = {"XDG_STATE_HOME": str(tmp_path / "home"), "CORRELATOR_TOKEN": "", "CORRELATOR_URL": ""}
    trusting = env | {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    options = ["--listen", "127.0.0.1:0", "--certificate", "server.pem"]
    with started(tmp_path, "run", "app.toml", *options, env=env) as run:
        assert wait_until(lambda: "listening at" in (tmp_path / "log.txt").read_text(), run)
        port = re.search(r"at https://127.0.0.1:(\d+);", (tmp_path / "log.txt").read_text())[1]

        assert (
            "certificate verify failed" in correlator(tmp_path, "status", env=env, status=1).stderr
        )
        other_name = ["--url", f"https://localhost:{port}"]
        assert (
            "mismatch" in correlator(tmp_path, "status", *other_name, env=trusting, status=1).stderr
        )
        plain = HTTPConnection("127.0.0.1", int(port))
        with pytest.raises((HTTPException, ConnectionError)):
            plain.request("GET", "/health")
            plain.getresponse()
        plain.close()

        correlator(tmp_path, "send", "in.jsonl", env=trusting)
        correlator(tmp_path, "set", "Nothing", "a=1", env=trusting, status=2)
        [status] = rows(correlator(tmp_path, "status", "--json", env=trusting).stdout)
        assert status["events"] == 1
        correlator(tmp_path, "stop", env=trusting)
        assert run.wait() == 0
    assert "Traceback" not in (tmp_path / "log.txt").read_text()


def test_a_certificate_that_cannot_be_used_is_named(tmp_path):
    write(tmp_path, bad_pem="not a certificate")
    options = ["--listen", "127.0.0.1:0", "--certificate", "bad.pem"]
    env = {"XDG_STATE_HOME": str(tmp_path / "home")}
    said = correlator(tmp_path, "run", *options, env=env, status=2).stderr
    assert "cannot use bad.pem for TLS" in said
