import socket
import ssl
from urllib.request import urlopen

import pytest
import trustme

from correlator.adapters.http.server import HttpServer, bears_token, is_loopback
from correlator.runtime.errors import ConfigError


async def hello(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"hello"})


def test_it_reports_its_port_serves_and_frees_the_port():
    server = HttpServer(hello, "127.0.0.1", 0)
    assert server.url == f"http://127.0.0.1:{server.port}"
    assert urlopen(server.url).read() == b"hello"
    with pytest.raises(ConfigError, match=f"127.0.0.1:{server.port}: Address already in use$"):
        HttpServer(hello, "127.0.0.1", server.port)
    server.stop()
    socket.create_server(("127.0.0.1", server.port)).close()


def test_tls(tmp_path):
    authority, file = trustme.CA(), str(tmp_path / "server.pem")
    with pytest.raises(ConfigError, match=r"server\.pem for TLS: No such file"):
        HttpServer(hello, "127.0.0.1", 0, file)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(file)
    server, context = HttpServer(hello, "127.0.0.1", 0, file), ssl.create_default_context()
    authority.configure_trust(context)
    assert server.url.startswith("https://")
    assert urlopen(server.url, context=context).read() == b"hello"
    server.stop()


def test_loopback_and_tokens():
    assert all(map(is_loopback, ["127.0.0.1", "::1", "[::1]", "LocalHost"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "::", "127.0.0.1.example"]))
    assert bears_token(b"bearer s3", "s3")
    assert not any(bears_token(each, "s3") for each in (b"", b"s3", b"Bearer s", b"Basic s3"))
