"""Makes one HTTP call to its end: tries it again, and tells an outage from a refusal."""

import re
import time
from base64 import b64encode
from contextlib import suppress
from datetime import UTC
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
_UNSUPPORTED = (501, 505)
_LONGEST_RETRY_AFTER = 300
_LEAST_CONFLICT_SECONDS = 30
_TLS_MISMATCH = re.compile("CERTIFICATE|UNKNOWN_CA|VERSION|HANDSHAKE_FAILURE|RECORD_LAYER_FAILURE")
_PROXY_REFUSAL = re.compile(r"Tunnel connection failed: (40[1357])")


class ServerError(Unavailable):
    """Status 500, which a server gives both in an outage and for an event that it cannot handle."""


class BadEvents(RowError):
    """One of a request's events may be at fault, and none was taken."""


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

    @property
    def key(self) -> str:
        return self.headers["idempotency-key"]


class Answer(NamedTuple):
    status: int
    body: bytes
    """Cut off just past the limit."""

    @property
    def is_whole(self) -> bool:
        return len(self.body) <= _MOST_ANSWER_BYTES

    @property
    def may_pass(self) -> bool:
        return self.status == 408 or (self.status >= 500 and self.status not in _UNSUPPORTED)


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
        self._has_answered = False
        self._unanswered: str | None = None
        """The key of the last call that the server may have taken without saying so."""
        self._conflict = "", 0.0

    def open(self) -> None:
        from .proxies import pool_for

        tls = tls_context(self._options) if self.endpoint.is_secure else None
        self._pool, self._origin = pool_for(*self.endpoint.hosts[0], tls)

    def close(self) -> None:
        if hasattr(self, "_pool"):
            self._pool.close()

    def call(self, call: Call, is_repeat: bool) -> Answer:
        """Any answer that another try would not change. Raises RowError once it gives up.

        With `is_repeat`, a run that has ended may have made the same call.
        """
        try:
            answer = self._try_often(call)
            if answer.status == 409 and (is_repeat or self._unanswered == call.key):
                self._outlast_conflict(answer, "repeats" if is_repeat else call.key)
        except Unavailable as outage:
            self._down_since = self._down_since or time.monotonic()
            if time.monotonic() - self._down_since >= self._patience:
                raise RowError(f"{outage}; gave up after {self._patience:g} s") from None
            raise type(outage)(f"cannot send to {self._name}: {outage}") from None
        self._down_since = None
        return answer

    def describe(self, answer: Answer) -> str:
        """A server may quote the request, with its credentials."""
        text = answer.body[:2000].decode(errors="replace").strip()
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return f"it answered {answer.status}{': ' if text else ''}{shorten(text, 300)}"

    def _outlast_conflict(self, answer: Answer, subject: str) -> None:
        """To a key that it has had before, 409 says that the server is still at work on it."""
        if self._conflict[0] != subject:
            patience = max(_LEAST_CONFLICT_SECONDS, 10 * self._timeout)
            self._conflict = subject, time.monotonic() + patience
        if time.monotonic() < self._conflict[1]:
            raise Unavailable(f"{self.describe(answer)}; it is still at work on an earlier try")
        raise RowError(f"{self.describe(answer)}; it may have taken an earlier try")

    def _try_often(self, call: Call) -> Answer:
        if time.monotonic() < self._not_before:
            raise Unavailable(self._outage)
        for tries, pause in enumerate(pauses(), 1):
            outcome = self._try(call)
            if isinstance(outcome, Answer) and not outcome.may_pass:
                return outcome
            self._unanswered = call.key
            cause = outcome if isinstance(outcome, str) else self.describe(outcome)
            is_500 = isinstance(outcome, Answer) and outcome.status == 500
            if self._retries is None:
                raise (ServerError if is_500 else Unavailable)(cause)
            if tries > self._retries:
                break
            time.sleep(pause)
        often = "once" if tries == 1 else f"{tries} times"
        raise (BadEvents if is_500 else RowError)(f"{cause}; tried {often}")

    def _try(self, call: Call) -> Answer | str:
        """Text says why there was no answer."""
        import ssl

        from urllib3 import exceptions

        deadline = time.monotonic() + self._timeout
        try:
            response = self._pool.urlopen(
                call.method,
                self._origin + call.target,
                call.body,
                self._headers | call.headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=self._timeout,
                preload_content=False,
            )
            answer = Answer(response.status, _read(response, deadline))
        except exceptions.ProxyError as error:
            if refusal := _PROXY_REFUSAL.search(str(error.original_error)):
                problem = f"the proxy answered {refusal[1]}"
                raise CorrelatorError(f"cannot send to {self._name}: {problem}") from None
            self._unanswered = call.key
            raise Unavailable("the connection through the proxy failed") from None
        except exceptions.ConnectTimeoutError as error:  # of any failure to connect
            raise Unavailable(getattr(error.__cause__, "strerror", None) or "timed out") from None
        except exceptions.SSLError as error:
            if isinstance(cause := error.args[0], ssl.SSLCertVerificationError):
                problem = f"its certificate is not trusted: {cause.verify_message}"
                raise CorrelatorError(f"cannot send to {self._name}: {problem}") from None
            if not self._has_answered and _TLS_MISMATCH.search(str(cause)):
                raise CorrelatorError(f"cannot send to {self._name}: TLS failed: {cause}") from None
            self._unanswered = call.key
            raise Unavailable(f"TLS failed: {cause}") from None
        except exceptions.TimeoutError, TimeoutError:
            return f"it did not answer within {self._timeout:g} s"
        except exceptions.HTTPError:  # whose text may hold the url
            return "the connection was lost before the answer"
        self._has_answered = True
        if answer.status == 502:  # a gateway may have lost only the answer
            self._unanswered = call.key
        if answer.status in _BUSY:
            wait = min(_seconds_to_wait(response.headers), _LONGEST_RETRY_AFTER)
            self._not_before, self._outage = time.monotonic() + wait, self.describe(answer)
            raise Unavailable(self._outage)
        return answer


def _seconds_to_wait(headers: Any) -> float:
    """A date is by the server's clock."""
    if (wait := headers.get("retry-after", "").strip()).isdecimal():
        return float(wait)
    return (_time_of(wait) or 0) - (_time_of(headers.get("date", "")) or time.time())


def _time_of(date: str) -> float | None:
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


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
