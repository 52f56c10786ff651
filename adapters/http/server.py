"""Serves an ASGI app with uvicorn, on a thread of its own."""

import hmac
import ipaddress
import os
import socket
import threading
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

from ...persistence.urls import require
from ...runtime.errors import ConfigError

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

_GRACE_SECONDS = 1


class HttpServer:
    """Listens from when it is made, until `stop`. Raises ConfigError if it cannot.

    `certificate` and `private_key` are PEM files; the first may hold both.
    """

    def __init__(
        self,
        app: App,
        host: str,
        port: int,
        certificate: str | None = None,
        private_key: str | None = None,
    ) -> None:
        require("uvicorn", "http")
        import uvicorn

        if private_key and not certificate:
            raise ConfigError("a private key needs its certificate")
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
            ssl_certfile=certificate,
            ssl_keyfile=private_key,
        )
        try:
            config.load()
        except OSError as error:
            files = " and ".join(filter(None, (certificate, private_key)))
            raise ConfigError(f"cannot use {files} for TLS: {error.strerror}") from None
        listener = _listen(host, port)
        self.port: int = listener.getsockname()[1]
        """The one that the system chose, if 0 was asked for."""
        self.url = f"{'https' if certificate else 'http'}://{_address(host, self.port)}"
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name=self.url, daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        """Requests in progress get a second to finish."""
        self._server.should_exit = True
        self._thread.join(2 * _GRACE_SECONDS)


def is_loopback(host: str) -> bool:
    """No name but localhost is, since whoever owns a name can point it anywhere."""
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def bears_token(authorization: bytes, token: str) -> bool:
    """Whether the value of an Authorization header is "Bearer" and the token."""
    scheme, _, given = authorization.partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except OverflowError:
        cause = "a port is from 0 to 65535"
    except OSError as error:
        number = error.errno or 0  # negative if a name could not be looked up
        cause = os.strerror(number) if number > 0 else "the host is not known"
    else:
        # Connections inherit this. Without it, a small answer can wait 40 ms to be sent.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    raise ConfigError(f"cannot listen on {_address(host, port)}: {cause}")


def _address(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
