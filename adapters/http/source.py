"""Takes batches of events by POST, and answers once they are in the input log."""

import asyncio
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from queue import Empty, SimpleQueue
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec

from ...persistence.urls import require
from ...runtime.errors import ConfigError
from ..endpoints import ClientOptions, endpoint_of
from ..live.transport import RECEIPT_BYTES, RECEIPTS_KEPT, Received, Transport
from ..settings import SourceSettings
from .server import HttpServer, Message, Receive, Send, bears_token, is_loopback

_MOST_BYTES = 16_000_000
_HELD_BYTES = 64 << 20
_LONGEST_WAIT = 1.0
"""No request is taken while one has waited this long for the engine."""
_UPLOAD_SECONDS = 60
_KEY_BYTES = RECEIPT_BYTES - 4

_ADVICE = {
    401: [(b"www-authenticate", b"Bearer")],
    405: [(b"allow", b"POST")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}


class _Refusal(Exception):
    """Has a status and a cause."""


_STOPPING = 503, "the correlator is stopping; send it again"
_BUSY = 429, "the correlator is behind; send it again"


class HttpSource(Transport):
    class Options(Transport.Options):
        token: Annotated[str, msgspec.Meta(min_length=1)] | None = None
        certificate: str | None = None
        private_key: str | None = None
        max_bytes: Annotated[int, msgspec.Meta(ge=1, le=_MOST_BYTES)] = _MOST_BYTES

    outages = ()

    def __init__(self, source: SourceSettings, options: Options) -> None:
        super().__init__(source, options)
        files = ClientOptions(certificate=options.certificate, private_key=options.private_key)
        endpoint = endpoint_of(source, files, (80, 443))
        self._host, self._port = endpoint.hosts[0]
        self._path = unquote(endpoint.rest).rstrip("/")
        if endpoint.username or endpoint.password or "?" in endpoint.rest or endpoint.hosts[1:]:
            raise ConfigError("the url of an HTTP source is the host, port and path to listen on")
        if endpoint.is_secure and not options.certificate:
            raise ConfigError("an https source needs a certificate")
        if options.token is None and not is_loopback(self._host):
            raise ConfigError(
                f'other machines could post to {self._host}; set token = "${{NAME}}", or listen on'
                " 127.0.0.1"
            )
        require("uvicorn", "http")
        self._server: HttpServer | None = None

    def open(self, positions: Mapping[str, Any]) -> None:
        self._queue: SimpleQueue[Received] = SimpleQueue()
        self._intake = _Intake(self._queue, self._path, self.options, self.receipts)
        files = self.options.certificate, self.options.private_key
        self._server = HttpServer(self._intake, self._host, self._port, *files)
        self.log.info(f"listening on {self._server.url}{self._path}")

    def read(self, timeout: float) -> Received | None:
        try:
            return self._queue.get(timeout=timeout)
        except Empty:
            return None

    def close(self) -> None:
        if self._server is not None:
            self._intake.close()
            self._server.stop()


class _Intake:
    """The ASGI app. All but `close` runs on the server's thread."""

    def __init__(
        self, queue: SimpleQueue[Received], path: str, options: HttpSource.Options, receipts: bytes
    ) -> None:
        self._queue, self._path, self._options = queue, path, options
        each = (receipts[at : at + RECEIPT_BYTES] for at in range(0, len(receipts), RECEIPT_BYTES))
        self._checksums = {receipt[:_KEY_BYTES]: receipt[_KEY_BYTES:] for receipt in each}
        self._unlogged: dict[bytes, asyncio.Future[bool]] = {}
        self._waiting: dict[asyncio.Future[bool], float] = {}
        self._held = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_closed = False

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        self._loop = asyncio.get_running_loop()
        headers, chunks = dict(scope["headers"]), list[bytes]()
        answer: dict[str, object]
        try:
            self._admit(scope, headers)
            body = await self._body(headers, receive, chunks)
            is_new = await self._hand_over(body, headers.get(b"idempotency-key", b""))
            status, answer = 202, {"accepted": True, "repeated": not is_new}
        except _Refusal as refusal:
            status, answer = refusal.args[0], {"error": refusal.args[1]}
        finally:
            self._held -= sum(map(len, chunks))
        text = msgspec.json.encode(answer) + b"\n"
        head = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(text))]
        head += _ADVICE.get(status, ())
        await send({"type": "http.response.start", "status": status, "headers": head})
        await send({"type": "http.response.body", "body": text})

    def close(self) -> None:
        self._is_closed = True
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._turn_away)

    def _admit(self, scope: Message, headers: dict[bytes, bytes]) -> None:
        if b"origin" in headers or b"sec-fetch-site" in headers:
            raise _Refusal(403, "a web page cannot post events")
        if (token := self._options.token) is not None:
            if not bears_token(headers.get(b"authorization", b""), token):
                raise _Refusal(401, "send the source's token, as Authorization: Bearer TOKEN")
        else:
            host = headers.get(b"host", b"").decode("latin-1")
            if not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
                raise _Refusal(403, "a source that is reached by another name needs a token")
        if scope["path"].rstrip("/") != self._path:
            raise _Refusal(404, f"events are posted to {self._path or '/'}")
        if scope["method"] != "POST":
            raise _Refusal(405, "events are sent with POST")
        self._check_size(int(headers.get(b"content-length", 0)))
        oldest = next(iter(self._waiting.values()), None)
        if oldest is not None and time.monotonic() - oldest > _LONGEST_WAIT:
            raise _Refusal(*_BUSY)

    async def _body(
        self, headers: dict[bytes, bytes], receive: Receive, chunks: list[bytes]
    ) -> bytes:
        coding = headers.get(b"content-encoding", b"identity").lower()
        if coding not in (b"identity", b"gzip"):
            raise _Refusal(415, "the only Content-Encoding is gzip")
        size, has_more = 0, True
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                while has_more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise _Refusal(400, "the body was cut off")
                    size += self._hold(message["body"], chunks)
                    self._check_size(size)
                    has_more = message["more_body"]
        except TimeoutError:
            raise _Refusal(408, f"the body took more than {_UPLOAD_SECONDS} s") from None
        body = b"".join(chunks)
        if coding == b"gzip":
            body = self._unzipped(body)
            self._hold(body, chunks)
        return body

    def _hold(self, chunk: bytes, chunks: list[bytes]) -> int:
        if self._held + len(chunk) > _HELD_BYTES:
            raise _Refusal(*_BUSY)
        chunks.append(chunk)
        self._held += len(chunk)
        return len(chunk)

    def _unzipped(self, data: bytes) -> bytes:
        from gzip import GzipFile
        from io import BytesIO

        try:
            body = GzipFile(fileobj=BytesIO(data)).read(self._options.max_bytes + 1)
        except OSError, EOFError, zlib.error:
            raise _Refusal(400, "the body is not whole gzip") from None
        self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > self._options.max_bytes:
            raise _Refusal(413, f"a body has at most {self._options.max_bytes} bytes; split it")

    async def _hand_over(self, body: bytes, key: bytes) -> bool:
        """Returns once the body is logged; False if an earlier request had brought it."""
        if self._is_closed:
            raise _Refusal(*_STOPPING)
        checksum = b""
        if key:
            key = blake2b(key, digest_size=_KEY_BYTES).digest()
            checksum = zlib.crc32(body).to_bytes(4)
        if is_new := key not in self._checksums:
            logged: asyncio.Future[bool] | None = self._enqueue(body, key, checksum)
        elif self._checksums[key] == checksum:
            logged = self._unlogged.get(key)
        else:
            raise _Refusal(422, "this Idempotency-Key was used for another body")
        if logged is not None and not await logged:
            raise _Refusal(*_STOPPING)
        return is_new

    def _enqueue(self, body: bytes, key: bytes, checksum: bytes) -> asyncio.Future[bool]:
        logged: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting[logged] = time.monotonic()
        if key:
            self._checksums[key], self._unlogged[key] = checksum, logged
            if len(self._checksums) >= 2 * RECEIPTS_KEPT:
                self._checksums = dict(list(self._checksums.items())[-RECEIPTS_KEPT:])
        acknowledge = partial(self._acknowledge, logged, key)
        self._queue.put(Received(body, acknowledge=acknowledge, receipt=key + checksum))
        return logged

    def _acknowledge(self, logged: asyncio.Future[bool], key: bytes) -> None:
        with suppress(RuntimeError):  # the server has stopped
            logged.get_loop().call_soon_threadsafe(self._settle, logged, key)

    def _settle(self, logged: asyncio.Future[bool], key: bytes) -> None:
        self._unlogged.pop(key, None)
        if self._waiting.pop(logged, None) is not None:
            logged.set_result(True)

    def _turn_away(self) -> None:
        while self._waiting:
            self._waiting.popitem()[0].set_result(False)
