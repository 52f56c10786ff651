"""What can be found wrong with an app before any of its code is imported."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ...adapters.files.output import check_times
from ...adapters.files.sink import is_durable
from ...adapters.live.transport import Transport, make_transport, transport_class
from ...adapters.settings import SourceSettings, check_source, format_of
from ...adapters.sinks import Sink, make_sink, sink_class
from ...runtime.durations import positive_seconds
from ...runtime.errors import ConfigError, suggest
from ...runtime.groups import MonitorSpec
from .config import MAX_PROCESSES, App, PersistenceSettings
from .config_file import Keys, Misfit, check_options

NAME_RULE = "a name has 1 to 64 letters, digits or any of _ - . : /"


def is_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and bool(re.fullmatch(r"[\w.:/-]+", name))
        and len(name.encode()) <= 64
    )


def validate(app: App) -> None:
    """Raises Misfit."""
    _check_contexts(app)
    for name, source in app.sources.items():
        try:
            check_source(source)
            _check_transport(source, ("sources", name))
        except Misfit:
            raise
        except ConfigError as error:
            raise Misfit(("sources", name), str(error)) from None
        _check_is_read(app, source.channel, ("sources", name, "channel"))
    _check_sinks(app)
    for name, channel in app.response_channels.items():
        _check_is_read(app, channel, ("sinks", name, "response_channel"))
    _check_duration(("engine", "stuck_after"), app.engine.stuck_after)
    if app.persistence:
        _check_persistence(app.persistence)


def doubtful_patterns(monitors: Iterable[MonitorSpec]) -> list[str]:
    return [
        f"{declared.place}: {spec.name}.{declared.name}: {warning}"
        for spec in monitors
        for declared in spec.cls._engine_declarations.listeners
        for warning in dict.fromkeys(declared.plan.warnings)
    ]


def unfed_inputs(app: App, implicit: Iterable[str]) -> list[str]:
    """Warnings about channels that are read but never written, and the reverse."""
    contexts = app.contexts
    written = {*implicit, *(source.channel for source in app.sources.values())}
    written.update(app.response_channels.values())
    written.update(channel for each in contexts.values() for channel in each.outputs)
    read = {channel for each in contexts.values() for channel in each.channels}
    warnings = []
    for name, context in contexts.items():
        for channel in context.channels:
            if channel and channel not in written:
                hint = suggest(channel, written - {""})
                warnings.append(f"context {name} reads {channel!r}, which nothing writes{hint}")
        for channel in context.outputs:
            if channel not in read:
                warnings.append(f"context {name} sends on {channel!r}, which no context reads")
    return warnings


def describe_channel(channel: str) -> str:
    return f"the channel {channel!r}" if channel else "the default channel"


def _check_is_read(app: App, channel: str, keys: Keys) -> None:
    read = {channel for context in app.contexts.values() for channel in context.channels}
    if channel not in read:
        raise Misfit(keys, f"no context reads {describe_channel(channel)}{suggest(channel, read)}")


def _check_contexts(app: App) -> None:
    if not app.contexts:
        problem = 'the app has no context; add [contexts.main] with monitors = ["module:Class"]'
        raise Misfit((), problem)
    processes = 0
    for name, context in app.contexts.items():
        if not is_name(name):
            raise Misfit(("contexts", name), NAME_RULE)
        processes += context.partitions
        if processes > MAX_PROCESSES:
            problem = f"an app has at most {MAX_PROCESSES} processes, one for each partition"
            raise Misfit(("contexts", name, "partitions"), problem)
        if context.partitions > 1 and context.subscriptions:
            problem = "a partitioned context cannot subscribe, as each partition would on its own"
            raise Misfit(("contexts", name, "subscriptions"), problem)


def _check_transport(source: SourceSettings, keys: Keys) -> None:
    if bool(source.path) == (source.url is not None):
        raise Misfit(keys, "a source has either a path or a url")
    kind = Transport if source.url is None else transport_class(source)
    check_options(source, kind.Options, keys)
    if source.url is not None:
        make_transport(source)


def _check_sinks(app: App) -> None:
    taken = {_identity(app.file): "the app"}
    taken |= {_identity(each.path): "an input" for each in app.sources.values()}
    for keys, sink in app.all_sinks.items():
        if bool(sink.path) == (sink.url is not None):
            raise Misfit(keys, "a sink has either a path or a url")
        try:
            format_of(sink)
            check_times(sink)
            kind = Sink if sink.url is None else sink_class(sink.url)
            check_options(sink, kind.Options, keys)
            if sink.url is not None:
                make_sink(sink)
        except Misfit:
            raise
        except ConfigError as error:
            raise Misfit(keys, str(error)) from None
        if sink.path and is_durable(sink.path):
            if use := taken.get(_identity(sink.path)):
                raise Misfit((*keys, "path"), f"{sink.path} is {use} too, and would be overwritten")
            taken[_identity(sink.path)] = "another output"


def _check_persistence(settings: PersistenceSettings) -> None:
    if bool(settings.path) == (settings.url is not None):
        raise Misfit(("persistence",), "state is kept at either a path or a url")
    _check_duration(("persistence", "interval"), settings.interval)
    _check_duration(("persistence", "lease"), settings.lease)
    if not is_name(settings.name):
        raise Misfit(("persistence", "name"), NAME_RULE)
    if settings.url is not None:
        from ...persistence.remote import check_url

        try:
            check_url(settings.url)
        except ConfigError as error:
            raise Misfit(("persistence", "url"), str(error)) from None


def _identity(path: str) -> object:
    """The same for two names of one file."""
    if not os.path.exists(path):
        return Path(path).resolve()
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _check_duration(keys: Keys, value: object) -> None:
    try:
        positive_seconds(value)
    except ValueError as error:
        raise Misfit(keys, str(error)) from None
