"""The arguments that name an app and override its config."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from itertools import product
from typing import Any

from msgspec.structs import replace

from ..adapters.settings import STANDARD_STREAM, SinkSettings, SourceSettings
from ..contexts.app.catalog import Catalog
from ..contexts.app.config import DEFAULT_CHANNEL, App, ContextSettings, MonitorSettings, state_at
from ..contexts.app.config_file import Misfit, convert, read_app
from ..contexts.app.globs import expand_sources
from ..contexts.app.validation import validate
from ..persistence.urls import scheme_of, shown
from ..runtime.errors import ConfigError, suggest
from .assignments import assignments

_SECRETS = ("username", "password", "token", "headers", "client", "certificate", "private_key")


def add_app_arguments(
    parser: argparse.ArgumentParser, only_input: bool = False, optional: bool = False
) -> None:
    add = parser.add_argument
    add(
        "app",
        metavar="APP",
        nargs="?" if optional else None,
        help="a .toml config, or a .py file whose monitors run in one context",
    )
    add(
        "--input",
        action="append",
        default=[],
        metavar="FILE",
        help="a file, a folder or a quoted pattern; - is standard input. Repeat it for several."
        " SOURCE=FILE says which source of the config it replaces",
    )
    add(
        "--source",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a setting for every source, as in the config, such as zone=Europe/Berlin",
    )
    add(
        "--param",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a value for each monitor that has this parameter",
    )
    add("--memstore", action="store_true", help="opt in to the MemoryStore")
    if only_input:
        parser.set_defaults(follow=False, output=[], sink=[], state=None)
        parser.set_defaults(partitions=None, partition_by=None)
        return
    add("--follow", action="store_true", help="go on reading the input files as they grow")
    add(
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help="a file or URL for emitted events, or SINK=FILE"
        " (default: JSON Lines on standard output)",
    )
    add(
        "--sink",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a setting for every sink, as in the config, such as format=csv",
    )
    add(
        "--state",
        metavar="DIR|URL",
        help="take snapshots in a directory, a database or Redis, and resume from the last one",
    )
    add("--partitions", type=int, metavar="N", help="processes for each context that has a key")
    add("--partition-by", metavar="FIELD", help="the key, for contexts whose config names none")


@contextmanager
def app_of(arguments: argparse.Namespace, may_follow: bool = True) -> Iterator[App]:
    """Inside it, a wrong value in the config is reported with its line."""
    try:
        app = App({"main": ContextSettings()}) if arguments.app is None else read_app(arguments.app)
        _override(app, arguments)
        for source in () if may_follow else app.sources.values():
            source.follow = source.follow if source.url else None
        expand_sources(app)
        validate(app)
        yield app
    except Misfit as misfit:
        raise misfit.located(arguments.app or "") from None
    except ConfigError as error:
        if "the source" in str(error) and str(arguments.app).endswith(".py"):
            error.args = (f"{error}\nWith no config, a source takes --source KEY=VALUE.",)
        raise


def _override(app: App, arguments: argparse.Namespace) -> None:
    read = {channel for context in app.contexts.values() for channel in context.channels}
    channel = read.pop() if len(read) == 1 else DEFAULT_CHANNEL
    _redirect(app.sources, arguments.input, "input", SourceSettings(path="", channel=channel))
    _set_keys(app.sources, arguments.source, "source")
    if arguments.param:
        _set_params(app, assignments(arguments.param))
    for source in app.sources.values():
        if arguments.follow and source.follow is None and source.url is None:
            source.follow = True
    outputs = arguments.output or ([] if app.sinks else [STANDARD_STREAM])
    _redirect(app.sinks, outputs, "output", SinkSettings(path=""))
    _set_keys(app.sinks, arguments.sink, "sink")
    if arguments.state is not None:
        app.persistence = state_at(arguments.state, app.persistence)
    if arguments.memstore and app.store_table is None:
        app.memstore = {}
    if arguments.partitions is not None:
        _partition(app, arguments.partitions, arguments.partition_by)
    elif arguments.partition_by:
        raise ConfigError("--partition-by needs --partitions")


def _set_keys[End: (SourceSettings, SinkSettings)](
    ends: dict[str, End], pairs: list[str], option: str
) -> None:
    """Those of a scheme are checked later, with the ones that the config gave."""
    for end, (key, value) in product(ends.values(), assignments(pairs).items()):
        if end.url is not None and key not in end.__struct_fields__:
            end.options = end.options | {key: value}
            continue
        try:
            setattr(end, key, getattr(convert({key: value}, type(end), ()), key))
        except Misfit as misfit:
            raise ConfigError(f"--{option} {misfit}") from None


def _set_params(app: App, params: dict[str, Any]) -> None:
    catalog, known = Catalog(app), set[str]()
    for name, context in app.contexts.items():
        entries: list[str | MonitorSettings] = []
        for entry in context.monitors:
            entry = MonitorSettings(entry) if isinstance(entry, str) else entry
            for spec in catalog.specs_of([entry], ("contexts", name, "monitors")):
                declared = spec.cls._engine_declarations.parameters
                own = {key: value for key, value in params.items() if key in declared}
                cls = entry.cls.replace("*", spec.cls.__name__)
                entries.append(replace(entry, cls=cls, params=entry.params | own))
                known.update(declared)
        context.monitors = entries
    for name in params.keys() - known:
        raise ConfigError(f"--param: no monitor has the parameter {name!r}{suggest(name, known)}")


def _redirect[End: (SourceSettings, SinkSettings)](
    ends: dict[str, End], given: list[str], option: str, default: End
) -> None:
    """A lone source or sink lends its settings to each file that is given."""
    plain = []
    for text in given:
        name, equals, path = text.partition("=")
        if equals and name in ends:
            _point(ends[name], path)
        else:
            plain.append(text)
    if plain and len(ends) > 1:
        raise ConfigError(
            f"the app has several places for --{option} {plain[0]} to stand for;"
            f" write --{option} NAME={plain[0]}, with one of {', '.join(ends)}"
        )
    first, model = next(iter(ends.items()), (option, default))
    for number, path in enumerate(plain, 1):
        end = ends[first if number == 1 else f"{first}-{number}"] = copy(model)
        _point(end, path)


def _point[End: (SourceSettings, SinkSettings)](end: End, place: str) -> None:
    """One scheme's options mean nothing to another, and one server's secrets go to no other."""
    scheme, former = scheme_of(place), end.url or ""
    is_server = isinstance(end, SourceSettings) and scheme in ("http", "https")
    if scheme != scheme_of(former):
        end.options = {}
    elif not is_server and shown(place).split("/")[:3] != shown(former).split("/")[:3]:
        end.options = {key: value for key, value in end.options.items() if key not in _SECRETS}
    end.path, end.url = ("", place) if scheme_of(place) else (place, None)


def _partition(app: App, count: int, by: str | None) -> None:
    if count < 1:
        raise ConfigError("--partitions takes a number of 1 or more")
    catalog, keyed = Catalog(app), []
    for name, context in app.contexts.items():
        context.partition_by = context.partition_by or (by.split(",") if by else None)
        if context.partition_by or context.partitions > 1:
            keyed.append(context)
        elif specs := catalog.monitors(name):
            keyed += [context] if all(spec.cls._engine_keyed for spec in specs) else []
    if not keyed and count > 1:
        raise ConfigError(
            "no context has a key to partition by: add --partition-by FIELD, or set partition_by"
            " in the config. A context of sessions alone uses their key"
        )
    for context in keyed:
        context.partitions = count
