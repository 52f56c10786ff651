"""Snapshots in one LMDB file.

A key is the space's name, a zero byte and the row's key. A value is a CRC-32 of key and row, and
the row. The key "format" holds the format version as text.

LMDB has no checksums of its own, so a damaged key would only make a search miss. A search that
finds nothing is therefore believed only if it ends between two sound rows on either side.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import starmap
from pathlib import Path
from typing import Literal
from zlib import crc32

import lmdb
import msgpack

from ..memstore.folders import flush
from ..memstore.mapped_file import NO_ROOM, MappedFile
from ..runtime.errors import StateError
from ..runtime.storing.records import Row
from .lmdb_pages import looks_sound
from .snapshots import FORMAT_VERSION, Update, chunks

FILE_NAME = "snapshot.mdb"

_FORMAT_KEY = b"format"
_MOST_BYTES = 1 << 40


class LmdbSnapshots:
    """One process may write, and others read. Raises StateError for a file it cannot use."""

    def __init__(
        self,
        folder: Path,
        writable: bool,
        sync: bool = True,
        check: Literal["nothing", "pages", "rows"] = "nothing",
    ) -> None:
        """`check` is what to test at once. Any row is tested as it is read."""
        self.folder, self._path = folder, folder / FILE_NAME
        self._sound_keys: set[bytes] = set()
        with self._naming_the_file("open"):
            if writable and not self._path.exists():
                _create(self._path)
            if self._path.stat().st_size == 0:  # LMDB would take it for a new store
                raise self._damaged("it is empty")
            self._file = MappedFile(self._path, _MOST_BYTES, readonly=not writable, sync=sync)
            self._environment, self._begin = self._file.environment, self._file.begin
            try:
                if check != "nothing":
                    self._check_pages(thoroughly=check == "rows")
                self._check_format()
                for row in self.stored() if check == "rows" else ():
                    self._checked(*row)
                self._environment.reader_check()  # a killed reader would stop the reuse of pages
            except BaseException:
                self.close()
                raise

    def get(self, space: str, key: bytes) -> bytes | None:
        whole, remaps = _prefix(space) + key, self._file.remaps
        try:
            with self._begin() as transaction:
                cursor = transaction.cursor()
                if (found := cursor.set_range(whole)) and cursor.key() == whole:
                    return self._checked(whole, cursor.value())
                self._check_place(cursor, whole, found)
                return None
        except lmdb.Error:
            if self._file.has_remapped(remaps):  # by the thread that commits
                return self.get(space, key)
            with self._naming_the_file("read"):
                raise

    def rows(self, space: str, start: bytes = b"") -> Iterator[Row]:
        prefix = _prefix(space)

        def read(start: bytes) -> Iterator[Row]:
            with self._begin() as transaction:
                cursor = transaction.cursor()
                self._check_place(cursor, prefix + start, cursor.set_range(prefix + start))
                for key, value in cursor if cursor.set_range(prefix + start) else ():
                    row = self._checked(key, value)  # even the one beyond, which may be ours
                    if not key.startswith(prefix):
                        break
                    yield key[len(prefix) :], row

        with self._naming_the_file("read"):
            yield from self._file.rows(read, start)

    def commit(self, updates: Mapping[str, Update]) -> None:
        self.apply(_stored_update(space, update) for space, update in updates.items())

    def stored(self) -> Iterator[Row]:
        """The rows of all spaces, with their keys and values as the file has them."""

        def read(start: bytes) -> Iterator[Row]:
            with self._begin() as transaction:
                cursor = transaction.cursor()
                if cursor.set_range(start):
                    yield from (row for row in cursor if row[0] != _FORMAT_KEY)

        with self._naming_the_file("read"):
            yield from self._file.rows(read, b"")

    def apply(self, changes: Iterable[Update], replace: bool = False) -> None:
        """Commit keys and values such as `stored` gives; with `replace`, in place of all others."""
        with self._naming_the_file("write"):
            if not self._file.is_short:
                return self._write(changes, replace)
            with _repeatable(changes, self.folder if self.folder.is_dir() else None) as again:
                while True:
                    try:
                        return self._write(again(), replace)
                    except lmdb.MapFullError:
                        if not self._file.grow():
                            raise lmdb.MemoryError(NO_ROOM) from None

    def _write(self, changes: Iterable[Update], replace: bool) -> None:
        with self._begin(write=True) as transaction:
            if replace:
                transaction.drop(self._environment.open_db(txn=transaction), delete=False)
                transaction.put(_FORMAT_KEY, b"%d" % FORMAT_VERSION)
            for change in changes:
                for key in change.delete:
                    transaction.delete(key)
                transaction.cursor().putmulti(change.put)

    def copy(self, folder: Path) -> None:
        """Put the last snapshot in `folder`, in place of any that is there."""
        draft = folder / f"{FILE_NAME}.copy"
        draft.unlink(missing_ok=True)
        with self._naming_the_file("copy"):
            self._environment.copy(str(draft), compact=True)
        draft.chmod(0o600)
        _put_in_place(draft, folder / FILE_NAME)
        (folder / f"{FILE_NAME}-lock").unlink(missing_ok=True)

    def close(self) -> None:
        self._environment.close()

    def _checked(self, key: bytes, value: bytes) -> bytes:
        row = value[4:]
        if crc32(row, crc32(key)).to_bytes(4) != value[:4] and key != _FORMAT_KEY:
            raise self._damaged(f"the row {key[:60]!r} fails its checksum")
        return row

    def _check_place(self, cursor: lmdb.Cursor[bytes], key: bytes, found: bool) -> None:
        """`cursor` has looked for the first row from `key` on, and is moved to the one before."""
        if (found and self._sound_key(cursor) < key) or (
            (cursor.prev() if found else cursor.last()) and self._sound_key(cursor) >= key
        ):
            raise self._damaged(f"the rows around {key[:60]!r} are out of order")

    def _sound_key(self, cursor: lmdb.Cursor[bytes]) -> bytes:
        """New keys often fall beside the same row, which may be large."""
        key: bytes = cursor.key()
        if key not in self._sound_keys:
            self._checked(key, cursor.value())
            if len(self._sound_keys) > 1000:
                self._sound_keys.clear()
            self._sound_keys.add(key)
        return key

    def _check_pages(self, thoroughly: bool) -> None:
        """LMDB trusts them. What the quick look doubts, the library's verifier decides."""
        environment = self._environment
        with self._begin():  # so that a run which is writing reuses no page meanwhile
            before, size = environment.info(), self._path.stat().st_size
            page_size = environment.stat()["psize"]
            is_short = size < (before["last_pgno"] + 1) * page_size
            with suppress(OSError):  # there may be no room for a second map
                if not (thoroughly or is_short) and looks_sound(self._path, page_size):
                    return
            from lmdb.verify import VerifyError, verify

            try:
                problems = verify(str(self._path), subdir=False)  # type: ignore[no-untyped-call]
            except VerifyError as error:
                problems = [str(error)]
        if problems and environment.info()["last_txnid"] == before["last_txnid"]:
            raise self._damaged("its end is missing" if is_short else problems[0])

    def _check_format(self) -> None:
        with self._begin() as transaction:
            version = transaction.get(_FORMAT_KEY)
        if version is None or not version.isdigit():
            raise self._damaged("it has no format version")
        if int(version) > FORMAT_VERSION:
            raise StateError(
                f"{self._path} has format version {int(version)}, and this release reads up to"
                f" {FORMAT_VERSION}; it was left untouched. Upgrade correlator to resume it"
            )

    def _damaged(self, cause: object) -> StateError:
        return StateError(
            f"{self._path} is damaged: {cause}. It was left untouched;"
            " restore a backup, or use a new state directory to start again"
        )

    @contextmanager
    def _naming_the_file(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (lmdb.InvalidError, lmdb.CorruptedError, lmdb.PageNotFoundError) as error:
            raise self._damaged(error) from None
        except (lmdb.Error, OSError) as error:
            raise StateError(f"cannot {verb} {self._path}: {error}") from None


def as_stored(updates: Mapping[str, Update]) -> Update:
    """As one change for `apply`."""
    parts = [_stored_update(space, update) for space, update in updates.items()]
    return Update(
        [key for part in parts for key in part.delete], [row for part in parts for row in part.put]
    )


def _stored_update(space: str, update: Update) -> Update:
    prefix = _prefix(space)
    return Update(map(prefix.__add__, update.delete), _checksummed(prefix, update.put))


@contextmanager
def _repeatable(
    changes: Iterable[Update], folder: Path | None
) -> Iterator[Callable[[], Iterator[Update]]]:
    """They may be too many for memory, and a commit that outgrows the map must begin again."""
    from tempfile import SpooledTemporaryFile

    with SpooledTemporaryFile(8 << 20, dir=str(folder) if folder else None) as file:
        for change in changes:
            file.writelines(msgpack.packb((keys, ())) for keys in chunks(change.delete, 1000))
            for rows in chunks(change.put, 16):
                file.write(msgpack.packb(((), rows)))

        def again() -> Iterator[Update]:
            file.seek(0)
            return starmap(Update, msgpack.Unpacker(file, use_list=False, max_buffer_size=0))

        yield again


def _create(path: Path) -> None:
    """Made under another name, so that a store with no format version can only be damage."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    environment = MappedFile(draft, 1 << 20, lock=False).environment
    with environment, environment.begin(write=True) as transaction:
        transaction.put(_FORMAT_KEY, b"%d" % FORMAT_VERSION)
    _put_in_place(draft, path)


def _put_in_place(draft: Path, path: Path) -> None:
    flush(draft)
    draft.rename(path)
    flush(path.parent)
    flush(path.parent.parent)


def _prefix(space: str) -> bytes:
    return space.encode() + b"\0"


def _checksummed(prefix: bytes, rows: Iterable[Row]) -> Iterator[Row]:
    start = crc32(prefix)
    for key, row in rows:
        yield prefix + key, crc32(row, crc32(key, start)).to_bytes(4) + row
