"""What an actor on another node needs of the app: its code, and the variables that it reads."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path

import msgspec

from ...runtime.errors import ConfigError, CorrelatorError
from ..app.catalog import Catalog
from ..app.config import App, RaySettings
from ..app.config_file import Misfit
from ..app.overlay import imported_files
from ..app.plugins import configured_plugins

MOST_BYTES = 100 << 20

_READ_VARIABLE = re.compile(rb"""\b(?:environ\[|environ\.get\(|getenv\()\s*["'](\w+)["']""")


class Shipment(msgspec.Struct):
    files: dict[str, bytes]
    """By path in the app's folder."""
    variables: dict[str, str]

    def unpack(self, parent: Path) -> Path:
        """The folder of the copy. Actors that have the same files share it."""
        digest = hashlib.sha256(msgspec.msgpack.encode(self.files)).hexdigest()
        folder = parent / f"correlator-{digest[:20]}"
        if not folder.is_dir():
            draft = Path(tempfile.mkdtemp(dir=parent))
            for name, data in self.files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(data)
            try:
                draft.rename(folder)
            except OSError:  # another actor was quicker
                shutil.rmtree(draft)
        return folder


def shipment_of(app: App) -> Shipment:
    settings, folder = app.ray or RaySettings(), app.folder
    paths = [folder / Path(app.file).name, *_modules(folder)] if app.file else []
    for pattern in settings.include:
        if not pattern or Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise Misfit(("ray", "include"), f"{pattern!r} is not inside the app's folder")
        if not (found := list(folder.glob(pattern))):
            raise Misfit(("ray", "include"), f"no file in {folder} matches {pattern!r}")
        paths += [path for each in found for path in (each, *each.rglob("*"))]
    paths = [path for path in dict.fromkeys(paths) if path.is_file()]
    if sum(path.stat().st_size for path in paths) > MOST_BYTES:
        raise ConfigError(
            f"the Python files below {folder}, with those that [ray] includes, exceed the limit of"
            f" {MOST_BYTES >> 20} MiB; give the app a folder of its own, or put data on the nodes"
        )
    try:
        files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    except OSError as error:
        raise ConfigError(f"cannot send {error.filename} to Ray: {error.strerror}") from None
    code = b"\n".join(files.get(name, b"") for name in _used_modules(app))
    names = ["CORRELATOR_LOG_FORMAT", "CORRELATOR_LOG_LEVEL", *settings.env]
    names += map(bytes.decode, _READ_VARIABLE.findall(code))
    return Shipment(files, {name: os.environ[name] for name in names if name in os.environ})


def _used_modules(app: App) -> list[str]:
    """Another script in the folder may read a secret that the app has no need of."""
    with redirect_stdout(sys.stderr), suppress(CorrelatorError):  # the run reports it in its turn
        catalog = Catalog(app)
        configured_plugins(catalog)
        for name in app.contexts:
            catalog.monitors(name)
    return list(imported_files(app.folder).values())


def _modules(folder: Path) -> Iterator[Path]:
    """Those that an import could reach, outside virtual environments."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if name.isidentifier() and not os.path.exists(Path(parent, name, "pyvenv.cfg"))
        )
        yield from (Path(parent, name) for name in sorted(files) if name.endswith(".py"))
