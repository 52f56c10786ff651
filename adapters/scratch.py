"""Files for work that does not fit in memory."""

import errno
from contextlib import suppress
from pathlib import Path
from typing import IO

from ..runtime.errors import CorrelatorError


def scratch_file(folder: Path | None) -> IO[bytes]:
    """A file with no name, so that nothing is left behind however the process ends."""
    import tempfile

    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


def discard(scratch: IO[bytes]) -> None:
    """On a full disk, to close it would fail once more."""
    with suppress(OSError):
        scratch.close()


def no_room(what: str, folder: Path | None, error: OSError) -> CorrelatorError:
    import tempfile

    fix = "make room there" if folder else "make room there, or set TMPDIR to another folder"
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    place = f"{what} in {folder or tempfile.gettempdir()}: {error.strerror or error}"
    return CorrelatorError(f"{place}; {fix}" if is_full else place)
