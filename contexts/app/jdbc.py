"""A JDBC connection string as the URL that `[persistence]` takes."""

import re
from urllib.parse import parse_qsl, quote, urlencode

from ...persistence.urls import scheme_of

_POSTGRES_OPTIONS = {
    "sslmode": "sslmode",
    "sslrootcert": "sslrootcert",
    "connectTimeout": "connect_timeout",
    "ApplicationName": "application_name",
    "options": "options",
}


def database_url(text: str, user: str | None = None, password: str | None = None) -> str:
    """`text` may be such a URL already. Raises ValueError, whose message holds no password."""
    found = re.fullmatch(r"jdbc:(\w+):(.*)", text, re.IGNORECASE | re.DOTALL)
    if found is None:
        if not scheme_of(text):
            raise ValueError("it is neither a JDBC string nor a URL such as sqlite:///state.db")
        has_login = "@" in text or scheme_of(text) == "sqlite"
        return text if has_login else text.replace("://", f"://{_login(user, password)}", 1)
    product, (place, _, query) = found[1].lower(), found[2].partition("?")
    if product == "sqlite":
        return f"sqlite:///{place.removeprefix('file:')}"
    # Each product puts passwords elsewhere, so only the plainest form is quoted from.
    plain = "@" not in place and re.match(r"//([\w.-]+)(?::\d+)?/([\w-]+)(?:$|[:;])", place)
    host, name = plain.groups() if plain else ("HOST", "NAME")
    instead = f"postgresql://USER:PASSWORD@{host}/{name}"
    if product != "postgresql":
        raise ValueError(
            f"sessions cannot be kept in a jdbc:{product} database; write sqlite:///{name}.db,"
            f" which needs no server, or {instead}"
        )
    options = dict(parse_qsl(query))
    login = _login(user or options.pop("user", None), password or options.pop("password", None))
    if options.pop("ssl", "false") != "false":
        options.setdefault("sslmode", "verify-full")  # as the JDBC driver takes it
    for option in options.keys() - _POSTGRES_OPTIONS.keys() - {"user", "password"}:
        # What is not a plain word may be the rest of a password that holds an ampersand.
        named = f"the JDBC option {option!r}" if option.isalpha() else "one of the JDBC options"
        raise ValueError(f"{named} has no counterpart here; write {instead}")
    kept = {
        ours: options[theirs] for theirs, ours in _POSTGRES_OPTIONS.items() if theirs in options
    }
    address = place[2:] if place.startswith("//") else f"localhost/{place.lstrip('/')}"
    return f"postgresql://{login}{address}" + (f"?{urlencode(kept)}" if kept else "")


def _login(user: str | None, password: str | None) -> str:
    secret = f":{quote(password, safe='')}" if password else ""
    return f"{quote(user, safe='')}{secret}@" if user else ""
