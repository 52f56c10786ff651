"""Turns a source whose path is a folder or a pattern into one source for each file."""

import os
import resource
from glob import glob, has_magic
from pathlib import Path

from msgspec.structs import replace

from ...adapters.live.rotation import rotated_from, unpacked
from ...adapters.settings import AS_EACH_FILE, SourceSettings, has_known_suffix
from .. import logs
from .config import App
from .config_file import Misfit
from .log_files import settle_logs

MAX_FILES = 10_000


def expand_sources(app: App) -> None:
    """A file's source is named after it, so that saved state knows it whatever else is there."""
    sources = {}
    for name, source in app.sources.items():
        if not _is_several(source):
            sources[name] = source
            settle_logs([source])
            continue
        files = files_of(app, name, source)
        if len(files) > MAX_FILES or not (files or source.follow):
            count = f"more than {MAX_FILES:,} files" if files else "no file that can be read"
            raise Misfit(("sources", name, "path"), f"{source.path} has {count}")
        if source.follow:  # It stays, to take the files that come later.
            sources[name] = replace(source, format=source.format or AS_EACH_FILE)
            files = _without_rotated(files)
            _allow_open_files(MAX_FILES + 500)
        settle_logs(list(files.values()))
        sources |= files
    app.sources = sources
    _allow_open_files(len(sources) + 500)


def is_followed_folder(source: SourceSettings) -> bool:
    return bool(source.follow) and _is_several(source)


def files_of(app: App, name: str, source: SourceSettings) -> dict[str, SourceSettings]:
    """Those that it has now, without the app's own outputs and with one name for each."""
    written = {Path(sink.path).resolve() for sink in app.all_sinks.values() if sink.path}
    form, path = None if source.format == AS_EACH_FILE else source.format, Path(source.path)
    if path.is_dir():
        root, files = path, [f for f in glob("*", root_dir=path) if form or has_known_suffix(f)]
    else:
        root = next(folder for folder in path.parents if folder.is_dir())
        files = glob(str(path.relative_to(root)), root_dir=root, recursive=True)
    by_target = {}
    for file in sorted(files, key=lambda file: ((root / file).is_symlink(), file), reverse=True):
        target = (root / file).resolve()
        before = (base for base in rotated_from(target) if target.name.startswith(base.name))
        if target.is_file() and written.isdisjoint({target, *before}):
            by_target[target] = str(Path(file))
    return {
        f"{name}/{file}": replace(source, path=str(root / file), format=form)
        for file in sorted(by_target.values())
    }


def _is_several(source: SourceSettings) -> bool:
    return os.path.isdir(source.path) or (
        has_magic(source.path) and not os.path.lexists(source.path)
    )


def _without_rotated(files: dict[str, SourceSettings]) -> dict[str, SourceSettings]:
    """Nor those that are compressed, which the run takes as it takes a new file."""
    paths = {Path(each.path): name for name, each in files.items()}
    if rotated := {path for path in paths if not paths.keys().isdisjoint(rotated_from(path))}:
        logs.warn(f"{len(rotated):,} rotated file(s) are not followed, such as {min(rotated)}")
    return {
        n: files[n] for path, n in paths.items() if path not in rotated and unpacked(path) == path
    }


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
