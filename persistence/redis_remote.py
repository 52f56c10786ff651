"""Snapshots in one hash of Redis or Valkey, with the latest changes beside it for a standby."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..runtime.errors import ConfigError, CorrelatorError
from ..runtime.storing.records import Row
from .outages import Unavailable
from .remote import Head, Sighting, head_text, read_head
from .snapshots import Update, chunks
from .urls import scheme_of, shown

_HEAD = b"head"
"""A field of the hash, so that the server cannot lose the rows and keep their head."""
_CHANGES_KEPT_SECONDS = 10
_LARGEST_CHANGE = 64 << 20
"""A standby reads everything after a larger one, which the server might refuse as a value."""
_FIELDS_PER_COMMAND = 5000
_PASSING = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.ReadOnlyError,
    redis.OutOfMemoryError,
    redis.exceptions.MasterDownError,
)
_PASSING_REPLIES = ("MISCONF", "NOREPLICAS", "BUSY")

_read_change = msgspec.msgpack.Decoder(tuple[list[bytes], list[Row]]).decode


class RedisRemote:
    keeps_changes = True

    def __init__(self, url: str, store: str) -> None:
        self.name = shown(url)
        scheme = scheme_of(url).replace("valkey", "redis")
        try:
            self._client: Any = redis.Redis.from_url(
                f"{scheme}://{url.partition('://')[2]}",
                socket_connect_timeout=5,
                socket_timeout=30,
                retry=Retry(NoBackoff(), 0),
            )
            self._client.connection_pool.make_connection()  # which checks the query
        except TypeError as error:
            raise ConfigError(
                f"{self.name} has an unknown option: {str(error).split()[-1]}"
            ) from None
        except ValueError:  # whose message may quote a password
            raise ConfigError(
                f"{scheme}://... is not a valid URL; in a password, write / as %2F and # as %23"
            ) from None
        self._prefix = f"correlator:{{{store}}}"
        self._rows, self._beats = f"{self._prefix}:rows", f"{self._prefix}:beats"

    def look(self) -> Sighting:
        with self._pipeline() as pipe:
            head, beats = pipe.hget(self._rows, _HEAD).get(self._beats).execute()
        return Sighting(read_head(head, self.name), int(beats or 0))

    def beat(self) -> Head | None:
        with self._pipeline() as pipe:
            return read_head(pipe.hget(self._rows, _HEAD).incr(self._beats).execute()[0], self.name)

    def swap(self, old: Head | None, new: Head, change: Update, replace: bool = False) -> bool:
        delete, put = list(change.delete), list(change.put)
        with self._pipeline() as pipe, suppress(redis.WatchError):
            pipe.watch(self._rows)
            if read_head(pipe.hget(self._rows, _HEAD), self.name) != old:
                return False
            pipe.multi()
            if replace:
                pipe.unlink(self._rows)
            elif len(packed := msgspec.msgpack.encode((delete, put))) <= _LARGEST_CHANGE:
                pipe.set(self._change_key(new.owner, new.version), packed, ex=_CHANGES_KEPT_SECONDS)
            for keys in chunks(delete, _FIELDS_PER_COMMAND):
                pipe.hdel(self._rows, *keys)
            for rows in chunks([*put, (_HEAD, head_text(new))], _FIELDS_PER_COMMAND):
                pipe.hset(self._rows, mapping=dict(rows))
            pipe.execute()
            return True
        return False

    @contextmanager
    def everything(self) -> Iterator[tuple[Head | None, Iterable[Row]]]:
        with self._pipeline() as pipe:
            [rows] = pipe.hgetall(self._rows).execute()
        yield read_head(rows.pop(_HEAD, None), self.name), rows.items()

    def changes(self, after: int, head: Head) -> list[Update] | None:
        keys = [self._change_key(head.owner, n + 1) for n in range(after, head.version)]
        with self._pipeline() as pipe:
            [found] = pipe.mget(keys).execute()
        return None if None in found else [Update(*_read_change(each)) for each in found]

    def evict(self, owner: str) -> None:
        """A client of Redis holds no locks."""

    def weakness(self) -> str | None:
        """A user may lack the right to INFO, which would make a transaction fail."""
        with self._pipeline(transaction=False) as pipe:
            [facts] = pipe.info("persistence").execute(raise_on_error=False)
        if isinstance(facts, Exception) or facts.get("aof_enabled"):
            return None
        return (
            f"{self.name} has appendonly off: if it restarts while no correlator is running,"
            " the latest state is lost"
        )

    def close(self) -> None:
        self._client.connection_pool.disconnect()

    def _change_key(self, owner: str, version: int) -> str:
        return f"{self._prefix}:change:{owner}:{version}"

    @contextmanager
    def _pipeline(self, transaction: bool = True) -> Iterator[Any]:
        try:
            with self._client.pipeline(transaction) as pipe:
                yield pipe
        except redis.RedisError as error:
            cause = str(error).rpartition("caused error: ")[2]
            passes = isinstance(error, _PASSING) or cause.startswith(_PASSING_REPLIES)
            final = not passes or isinstance(error, redis.AuthenticationError)
            problem = f"cannot use {self.name}: {cause.rstrip('.')}"
            raise (CorrelatorError if final else Unavailable)(problem) from None
