"""What every request must pass. To inject is to run code, so nothing else may reach the API."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..adapters.http.server import bears_token, is_loopback

_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Guarded:
    """The paths in `public` hold nothing of the run's, and need no token.

    No cookie is used, so a browser never sends the token of its own accord.
    """

    def __init__(
        self, app: ASGIApp, token: str, hosts: Collection[str], public: Collection[str]
    ) -> None:
        self._app, self._token, self._public = app, token, public
        self._hosts = {host.lower().strip("[]") for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        app = self._app
        if refusal := self._refusal(scope, Headers(scope=scope)):
            status, problem = refusal
            challenge = {"www-authenticate": "Bearer"} if status == 401 else None
            app = JSONResponse({"error": problem}, status, challenge)
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        address = headers.get("host", "")
        host = _host_of(address)
        # A name that someone else owns can be pointed at this machine, to pass for its own site.
        if not (is_loopback(host) or host in self._hosts or host == scope["server"][0]):
            return 421, f"this run does not answer for the host {host!r}; see --allow-host"
        if scope["path"] in self._public and scope["method"] in ("GET", "HEAD"):
            return None
        origin, site = headers.get("origin"), headers.get("sec-fetch-site", "none")
        if site not in ("same-origin", "none") or (
            origin and origin.partition("://")[2] != address
        ):
            return 403, "requests from other sites are refused"
        if not bears_token(headers.get("authorization", "").encode("latin-1"), self._token):
            return 401, "the token is missing or wrong"
        return None


def _host_of(address: str) -> str:
    try:
        return "" if "@" in address else urlsplit(f"//{address}").hostname or ""
    except ValueError:
        return ""
