"""Connections to an HTTP server, through the proxy that the environment names for it."""

from ssl import SSLContext
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3

from ...runtime.errors import ConfigError


def pool_for(
    host: str, port: int, tls: SSLContext | None
) -> tuple[urllib3.HTTPConnectionPool, str]:
    """Also gives what must stand before the path of each request."""
    scheme, place = "https" if tls else "http", f"[{host}]" if ":" in host else host
    proxy = getproxies().get(scheme)
    if not proxy or proxy_bypass(f"{place}:{port}") or proxy_bypass(host):
        if tls:
            return urllib3.HTTPSConnectionPool(host, port, ssl_context=tls), ""
        return urllib3.HTTPConnectionPool(host, port), ""
    try:
        url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        manager = urllib3.ProxyManager(
            url._replace(auth=None).url,
            proxy_headers=urllib3.make_headers(proxy_basic_auth=url.auth and unquote(url.auth)),
            ssl_context=tls,
        )
    except ValueError:  # whose message may quote a password
        raise ConfigError(f"{scheme.upper()}_PROXY must be like http://host:port") from None
    pool = manager.connection_from_host(host, port, scheme)
    if tls:  # it is a tunnel
        return pool, ""
    return pool, f"http://{place}" if port == 80 else f"http://{place}:{port}"
