"""What a server must do to hold snapshots. The lease and the local copy are built on this."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import msgspec

from ..runtime.errors import ConfigError, StateError, suggest
from ..runtime.storing.records import Row
from .snapshots import FORMAT_VERSION, Update
from .urls import SQL_SCHEMES, require, scheme_of

_REDIS = ("redis", "rediss", "valkey", "valkeys")


class Head(msgspec.Struct, frozen=True):
    """Stored as JSON beside the rows. Every write replaces it, if it is as the writer expects."""

    format: int
    version: int
    owner: str
    """A random name that the last run to take the store gave itself."""
    process: str
    lease: float
    """After this many seconds with no sign of life, another run may take the store."""
    released: bool = False


class Sighting(NamedTuple):
    head: Head | None
    beats: int


class Remote(Protocol):
    """Its keys and values are those of the LMDB file. Each method may raise Unavailable."""

    name: str
    keeps_changes: bool
    """Whether a standby can keep its copy up to date without reading everything."""

    def look(self) -> Sighting: ...

    def beat(self) -> Head | None:
        """Give a sign of life. Another thread may be in `swap`."""

    def swap(self, old: Head | None, new: Head, change: Update, replace: bool = False) -> bool:
        """If the head is `old`, make it `new` and make the change, at once.

        With `replace`, all rows are deleted first.
        """

    def everything(self) -> AbstractContextManager[tuple[Head | None, Iterable[Row]]]:
        """As of one moment."""

    def changes(self, after: int, head: Head) -> list[Update] | None:
        """Those that the head's owner has made since a version, if they are still known."""

    def evict(self, owner: str) -> None:
        """Make a run that has gone quiet let go of its locks."""

    def weakness(self) -> str | None:
        """What start-up should say about the server's settings."""

    def close(self) -> None: ...


def check_url(url: str) -> None:
    scheme = scheme_of(url)
    if scheme not in (*SQL_SCHEMES, *_REDIS):
        raise ConfigError(
            f"state cannot be kept at a {scheme or 'path in place of a'} URL"
            + suggest(scheme, (*SQL_SCHEMES, *_REDIS))
        )
    require(*(("sqlalchemy", "sql") if scheme in SQL_SCHEMES else ("redis", "redis")))


def connect(url: str, name: str, owner: str | None) -> Remote:
    """`owner` is None for one that only reads."""
    check_url(url)
    if scheme_of(url) in SQL_SCHEMES:
        from .sql_remote import SqlRemote

        return SqlRemote(url, name, owner)
    from .redis_remote import RedisRemote

    return RedisRemote(url, name)


def head_text(head: Head) -> str:
    return msgspec.json.encode(head).decode()


class _Format(msgspec.Struct):
    format: int


def read_head(text: str | bytes | None, store: str) -> Head | None:
    if not text:
        return None
    try:
        if (found := msgspec.json.decode(text, type=_Format).format) > FORMAT_VERSION:
            raise StateError(
                f"{store} has format version {found}, and this release reads up to"
                f" {FORMAT_VERSION}; it was left untouched. Upgrade correlator to resume it"
            )
        return msgspec.json.decode(text, type=Head)
    except msgspec.DecodeError as error:
        raise StateError(f"the head of {store} is damaged: {error}") from None
