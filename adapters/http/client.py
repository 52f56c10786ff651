"""Makes one HTTP call to its end: tries it again, and tells an outage from a refusal."""

import time
from base64 import b64encode
from typing import Annotated, Any, NamedTuple

import msgspec

from ...persistence.outages import Unavailable, pauses
from ...persistence.urls import require, shown
from ...runtime.errors import ConfigError, CorrelatorError
from ..endpoints import ClientOptions, duration_of, endpoint_of, tls_context
from ..formats.problems import RowError, shorten
from ..settings import SinkSettings

_MOST_ANSWER_BYTES = 1 << 20
_BUSY = (429, 502, 503)
_LONGEST_RETRY_AFTER = 300


class HttpOptions(ClientOptions, kw_only=True):
    token: str | None = None
    timeout: float | str = 10.0
    retries: Annotated[int, msgspec.Meta(ge=0)] | None = None
    give_up_after: float | str | None = None


class Call(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]
    body: bytes | None


class Answer(NamedTuple):
    status: int
    body: bytes
    """Cut off just past the limit."""

    @property
    def is_whole(self) -> bool:
        return len(self.body) <= _MOST_ANSWER_BYTES


class Client:
    """It follows no redirect, which could take the credentials to another host."""

    def __init__(
        self, settings: SinkSettings, options: HttpOptions, retries: int | None, secrets: list[str]
    ) -> None:
        """`retries` is the default; with None, every error that may pass is an outage."""
        self.endpoint = endpoint = endpoint_of(settings, options, (80, 443))
        if endpoint.hosts[1:]:
            raise ConfigError("an HTTP url has one host")
        require("urllib3", "http")
        self._name, self._options = shown(settings.url or ""), options
        self._timeout = duration_of("timeout", options.timeout)
        self._retries = retries if options.retries is None else options.retries
        limit = options.give_up_after
        self._patience = float("inf") if limit is None else duration_of("give_up_after", limit)
        self._headers = {"user-agent": "correlator"}
        if options.token:
            if not (options.token.isascii() and options.token.isprintable()):
                raise ConfigError("the token has a line end, or a character that is not ASCII")
            self._headers["authorization"] = f"Bearer {options.token}"
        elif endpoint.username:
            login = b64encode(f"{endpoint.username}:{endpoint.password or ''}".encode()).decode()
            self._headers["authorization"] = f"Basic {login}"
        given = " ".join([*secrets, *self._headers.values(), endpoint.password or ""]).split()
        parts = endpoint.rest.translate(str.maketrans("/?&=", "    ")).split()
        hidden = {*(each for each in given if len(each) > 3), *(p for p in parts if len(p) > 11)}
        self._secrets = sorted(hidden - {"correlator", "Bearer", "Basic"}, key=len, reverse=True)
        self._down_since: float | None = None
        self._not_before = 0.0
        self._outage = ""

    def open(self) -> None:
        import urllib3

        host, port = self.endpoint.hosts[0]
        self._pool: urllib3.HTTPConnectionPool = (
            urllib3.HTTPSConnectionPool(host, port, ssl_context=tls_context(self._options))
            if self.endpoint.is_secure
            else urllib3.HTTPConnectionPool(host, port)
        )

    def close(self) -> None:
        if hasattr(self, "_pool"):
            self._pool.close()

    def call(self, call: Call) -> Answer:
        """Any answer that another try would not change. Raises RowError once it gives up."""
        try:
            answer = self._try_often(call)
        except Unavailable as outage:
            self._down_since = self._down_since or time.monotonic()
            if time.monotonic() - self._down_since >= self._patience:
                raise RowError(f"{outage}; gave up after {self._patience:g} s") from None
            raise Unavailable(f"cannot send to {self._name}: {outage}") from None
        self._down_since = None
        return answer

    def describe(self, answer: Answer) -> str:
        """A server may quote the request, with its credentials."""
        text = answer.body[:2000].decode(errors="replace").strip()
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return f"it answered {answer.status}{': ' if text else ''}{shorten(text, 300)}"

    def _try_often(self, call: Call) -> Answer:
        if time.monotonic() < self._not_before:
            raise Unavailable(self._outage)
        for tries, pause in enumerate(pauses(), 1):
            if isinstance(outcome := self._try(call), Answer):
                return outcome
            if self._retries is None:
                raise Unavailable(outcome)
            if tries > self._retries:
                break
            time.sleep(pause)
        raise RowError(f"{outcome}; tried {'once' if tries == 1 else f'{tries} times'}")

    def _try(self, call: Call) -> Answer | str:
        """Text says what went wrong, if the fault may lie with the call or with the server."""
        import ssl

        from urllib3 import exceptions

        deadline = time.monotonic() + self._timeout
        try:
            response = self._pool.urlopen(
                call.method,
                call.target,
                call.body,
                self._headers | call.headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=self._timeout,
                preload_content=False,
            )
            answer = Answer(response.status, _read(response, deadline))
        except exceptions.ConnectTimeoutError as error:  # of any failure to connect
            raise Unavailable(getattr(error.__cause__, "strerror", None) or "timed out") from None
        except exceptions.SSLError as error:
            if isinstance(cause := error.args[0], ssl.SSLCertVerificationError):
                problem = f"its certificate is not trusted: {cause.verify_message}"
                raise CorrelatorError(f"cannot send to {self._name}: {problem}") from None
            raise Unavailable(f"TLS failed: {cause}") from None
        except exceptions.TimeoutError, TimeoutError:
            return f"it did not answer within {self._timeout:g} s"
        except exceptions.HTTPError:  # whose text may hold the url
            return "the connection was lost before the answer"
        if answer.status in _BUSY:
            wait, self._outage = response.headers.get("retry-after", ""), self.describe(answer)
            if wait.isdecimal():
                self._not_before = time.monotonic() + min(float(wait), _LONGEST_RETRY_AFTER)
            raise Unavailable(self._outage)
        return self.describe(answer) if answer.status >= 500 or answer.status == 408 else answer


def _read(response: Any, deadline: float) -> bytes:
    body = b""
    try:
        while len(body) <= _MOST_ANSWER_BYTES and (part := response.read1(1 << 16)):
            body += part
            if time.monotonic() > deadline and not response.closed:
                raise TimeoutError
    finally:
        if not response.closed:
            response.close()
        response.release_conn()
    return body
