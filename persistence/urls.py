"""URLs of servers, and the optional libraries that talk to them."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from ..runtime.errors import ConfigError

SQL_SCHEMES = ("sqlite", "postgresql", "postgres")

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9.-]*)(\+\w+)?://")


def scheme_of(text: str) -> str:
    """Without any "+driver". Empty if the text is not a URL."""
    found = _SCHEME.match(text)
    return found[1].lower() if found else ""


def shown(url: str) -> str:
    """For messages: without the user, the password and the query, which may hold a token."""
    scheme, slashes, rest = url.partition("://")
    if not slashes:
        return "the url"
    place, _, query = rest.partition("?")
    if "@" in query:  # either side of it may be the password
        return f"{scheme}://..."
    place = place.rpartition("@")[2]
    if scheme.lower() in ("http", "https"):  # a webhook's path is its secret
        place = place.partition("/")[0]
    return f"{scheme}://{place}"


def resolved(url: str, folder: Path) -> str:
    """With the file of a SQLite URL taken as relative to `folder`."""
    scheme, slashes, file = url.partition(":///")
    if scheme_of(url) != "sqlite" or not slashes or file in ("", ":memory:"):
        return url
    return f"{scheme}:///{folder / os.path.expanduser(file)}"


def require(module: str, extra: str) -> None:
    """Raise, with the command that installs it, if a client library is missing."""
    if find_spec(module) is None:
        raise ConfigError(
            f'{module} is not installed; in the clone of correlator, run: pip install ".[{extra}]"'
        )
