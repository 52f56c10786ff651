"""The address, credentials and TLS files of a server, as a source or sink states them."""

import os
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

import msgspec

from ..persistence.outages import Unavailable
from ..runtime.durations import positive_seconds
from ..runtime.errors import ConfigError
from .settings import SinkSettings, SourceSettings, format_of

if TYPE_CHECKING:
    from ssl import SSLContext


class ClientOptions(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None
    certificate: str | None = None
    private_key: str | None = None


class Refused(Unavailable):
    """By a broker that can be reached. Before it has ever worked, the settings are at fault."""


class Endpoint(NamedTuple):
    is_secure: bool
    hosts: list[tuple[str, int]]
    rest: str
    """The path and the query."""
    username: str | None
    password: str | None


def endpoint_of(
    settings: SourceSettings | SinkSettings, options: ClientOptions, ports: tuple[int, int]
) -> Endpoint:
    """`ports` are the usual ones without and with TLS, which a scheme that ends in s asks for.

    No message quotes the url, as a malformed one may have its password anywhere.
    """
    scheme, _, rest = (settings.url or "").partition("://")
    is_secure = scheme.lower().endswith("s")
    end = min(at for mark in "/?#" if (at := (rest + mark).find(mark)) >= 0)
    user, _, places = rest[:end].rpartition("@")
    name, colon, password = user.partition(":")
    if format_of(settings).gzip:
        raise ConfigError("a format that ends in .gz is for files")
    for key in ("ca_file", "certificate", "private_key"):
        if (file := getattr(options, key)) is None:
            continue
        if not is_secure:
            raise ConfigError(f"{key} is for TLS; start the url with {scheme}s://")
        if not os.path.isfile(file):
            raise ConfigError(f"{key} names no file")
    if options.private_key and not options.certificate:
        raise ConfigError("a private_key needs its certificate")
    return Endpoint(
        is_secure,
        [_host_and_port(place, ports[is_secure]) for place in places.split(",")],
        rest[end:],
        options.username or unquote(name) or None,
        options.password or (unquote(password) if colon else None),
    )


def tls_context(options: ClientOptions) -> SSLContext:
    """It checks the server's certificate and name."""
    import ssl

    try:
        context = ssl.create_default_context(cafile=options.ca_file)
        if options.certificate:
            context.load_cert_chain(options.certificate, options.private_key, password="")
    except OSError as error:
        raise ConfigError(f"the TLS files must be PEM, with no pass phrase: {error}") from None
    return context


def duration_of(key: str, value: float | str) -> float:
    try:
        return positive_seconds(value)
    except ValueError as error:
        raise ConfigError(f"{key}: {error}") from None


def _host_and_port(place: str, usual: int) -> tuple[str, int]:
    host, colon, port = place.rpartition(":")
    if not colon or place.endswith("]"):
        host, port = place, str(usual)
    if "{" in place:
        raise ConfigError("an event cannot choose the host or port of a url")
    if not host.strip() or not port.isdecimal() or int(port) > 65535:
        raise ConfigError(
            "the url needs a host, and a port from 0 to 65535 if it has one; in a password,"
            " write / ? # as %2F %3F %23"
        )
    return host.strip("[] "), int(port)
