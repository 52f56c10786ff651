"""Calls the HTTP API of a running correlator."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from ..runtime.errors import ConfigError, CorrelatorError
from . import access

_CONNECTING_SECONDS = 10


class Client:
    """It follows no redirect and uses no proxy, so the token goes nowhere else."""

    def __init__(self, url: str | None) -> None:
        url = access.find_url(url).rstrip("/")
        try:
            self.url = access.exact(url)
            self._parts = urlsplit(self.url)
            if self._parts.scheme not in ("http", "https") or not self._parts.hostname:
                raise ValueError("it starts with http:// or https://, and a host")
            self.token = access.find_token(self.url)
        except ValueError as error:
            raise ConfigError(f"the URL cannot be used: {error}") from None

    def call(self, method: str, *path: str, body: Any = None, **query: Any) -> Any:
        data = None if body is None else json.dumps(body).encode()
        with self.request(method, path, query, data) as response:
            return json.load(response)

    @contextmanager
    def request(
        self,
        method: str,
        path: Iterable[str],
        query: dict[str, Any],
        data: bytes | Iterable[bytes] | None = None,
        media: str = "application/json",
    ) -> Iterator[HTTPResponse]:
        parts = self._parts
        target = f"{parts.path}/{'/'.join(quote(each, safe='') for each in path)}"
        given = urlencode({n: v for n, v in query.items() if v is not None}, doseq=True)
        headers = {"Content-Type": media, "Authorization": f"Bearer {self.token or '-'}"}
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        with closing(kind(parts.hostname or "", parts.port, timeout=_CONNECTING_SECONDS)) as link:
            try:
                link.connect()
            except OSError as error:
                raise CorrelatorError(f"cannot reach {self.url}: {_cause(error)}") from None
            link.sock.settimeout(None)  # a change may have much state to move
            try:
                with suppress(ConnectionError):  # the answer may say why it hung up
                    link.request(method, f"{target}?{given}".rstrip("?"), data, headers)
                response = link.getresponse()
                if response.status != 200:
                    raise self._refusal(response)
                yield response
            except BrokenPipeError:  # of standard output
                raise
            except (ConnectionError, HTTPException) as error:
                raise CorrelatorError(
                    f"lost {self.url} before its answer: {_cause(error)}"
                ) from None
            except json.JSONDecodeError:
                raise CorrelatorError(f"{self.url} does not answer as a correlator") from None

    def _refusal(self, response: HTTPResponse) -> CorrelatorError:
        problem = f"{self.url} answered {response.status} {response.reason}"
        with suppress(ValueError, LookupError, TypeError):
            problem = json.load(response)["error"]
        if response.status == 401:
            problem += f"; set {access.TOKEN_VARIABLE} to that of the run at {self.url}"
        return (ConfigError if 400 <= response.status < 500 else CorrelatorError)(problem)


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
