"""What `run --listen` and `run --reload` put around a run."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..contexts import logs
from ..contexts.coordinating.launch import Launch
from ..contexts.operating.desk import Desk
from ..persistence.urls import require
from ..runtime.errors import ConfigError
from . import access

_PAGE = Path(__file__).with_name("page")
_MEDIA = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


@contextmanager
def operated(launch: Launch, arguments: argparse.Namespace) -> Iterator[None]:
    desk = launch.desk = Desk(launch.bell)
    with ExitStack() as stack:
        if arguments.listen is not None:
            _listen(launch, desk, arguments, stack)
        if arguments.reload:
            from .reloading import Reloader

            Reloader(launch, desk).start()
        try:
            yield
        except BaseException as error:
            desk.close(error)
            raise
        desk.close(None)


def _listen(launch: Launch, desk: Desk, arguments: argparse.Namespace, stack: ExitStack) -> None:
    from ..adapters.http.server import HttpServer, is_loopback

    host, _, port = arguments.listen.rpartition(":")
    if not (port.isascii() and port.isdigit()):
        raise ConfigError(f"--listen takes HOST:PORT, or a port alone, not {arguments.listen!r}")
    host, given = host or "127.0.0.1", access.given_token()
    token = given or access.new_token()
    app = _app(launch, desk, token, [host, *arguments.allow_host])
    server = HttpServer(app, host, int(port), arguments.certificate, arguments.private_key)
    stack.callback(server.stop)
    file = stack.enter_context(access.announced(server.url, None if given else token))
    place = {"token_in": access.TOKEN_VARIABLE if given else str(file)}
    logs.logger(**place).info(f"listening at {server.url}; `correlator page` opens its page")
    if not (is_loopback(host) or arguments.certificate):
        logs.warn("the token crosses the network as plain text; add --certificate for TLS")


def _app(launch: Launch, desk: Desk, token: str, hosts: list[str]) -> Any:
    for module in ("starlette", "prometheus_client"):
        require(module, "http")
    from starlette.applications import Starlette
    from starlette.exceptions import HTTPException
    from starlette.responses import Response
    from starlette.routing import Route

    from .endpoints import handlers_of, problem, route
    from .guards import Guarded
    from .http_api import Api

    handlers = handlers_of(Api(launch, desk))
    files = {f"/page/{file.name}": file for file in _PAGE.iterdir() if file.suffix in _MEDIA}
    files["/"] = files.pop("/page/index.html")
    routes = [route(*each) for each in handlers] + [
        Route(path, Response(file.read_bytes(), media_type=_MEDIA[file.suffix]), methods=["GET"])
        for path, file in files.items()
    ]

    async def refuse(request: Any, error: Any) -> Response:
        return problem(error.status_code, error.detail)

    public = [*files, *(where.path for where, _ in handlers if where.is_public)]
    app = Starlette(routes=routes, exception_handlers={HTTPException: refuse})
    return Guarded(app, token, hosts, public)
