"""Turns a source whose path is a folder or a pattern into one source for each file."""

import os
import resource
from copy import copy
from glob import glob, has_magic
from pathlib import Path

from ...adapters.live.rotation import rotated_from
from ...adapters.settings import SourceSettings, has_known_suffix
from .. import logs
from .config import App
from .config_file import Misfit
from .log_files import settle_logs

MAX_FILES = 10_000


def expand_sources(app: App) -> None:
    """A file's source is named after it, so that saved state knows it whatever else is there."""
    written = {Path(sink.path).resolve() for sink in app.all_sinks.values() if sink.path}
    sources = {}
    for name, source in app.sources.items():
        if (found := _matches(source)) is None:
            sources[name] = source
            settle_logs([source])
            continue
        root, files = found
        files = [f for f in files if (root / f).is_file() and (root / f).resolve() not in written]
        files = _each_once(root, files, bool(source.follow))
        if not 0 < len(files) <= MAX_FILES:
            count = f"more than {MAX_FILES:,} files" if files else "no file that can be read"
            raise Misfit(("sources", name, "path"), f"{source.path} has {count}")
        for file in sorted(files):
            sources[f"{name}/{file}"] = each = copy(source)
            each.path = str(root / file)
        settle_logs([sources[f"{name}/{file}"] for file in files])
    app.sources = sources
    _allow_open_files(len(sources) + 500)


def _matches(source: SourceSettings) -> tuple[Path, list[str]] | None:
    path = Path(source.path)
    if source.path and path.is_dir():
        files = glob("*", root_dir=path)
        return path, files if source.format else list(filter(has_known_suffix, files))
    if not has_magic(source.path) or os.path.lexists(path):
        return None
    root = next(folder for folder in path.parents if folder.is_dir())
    return root, glob(str(path.relative_to(root)), root_dir=root, recursive=True)


def _each_once(root: Path, files: list[str], is_followed: bool) -> list[str]:
    """Without those whose rows come by way of another."""
    by_target = {}
    for file in sorted(files, key=lambda file: ((root / file).is_symlink(), file), reverse=True):
        by_target[(root / file).resolve()] = file
    paths = set(map(Path, by_target.values()))
    rotated = {path for path in paths if is_followed and not paths.isdisjoint(rotated_from(path))}
    if rotated:
        logs.warn(
            f"{len(rotated):,} rotated file(s) are not followed, such as {root / min(rotated)}"
        )
    return list(map(str, paths - rotated))


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
