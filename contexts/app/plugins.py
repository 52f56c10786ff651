"""Finds the plug-ins that a config sets up."""

from typing import Any, NamedTuple

from ...runtime.annotations import define_names
from ...runtime.errors import suggest
from ...runtime.plugins import Plugin
from .catalog import Catalog
from .config_file import Misfit, convert

ENTRY_POINTS = "correlator.plugins"

_PACKAGE = __name__.partition(".")[0]
_BUILT_IN = {
    "memstore": f"{_PACKAGE}.memstore.plugin:MemoryStore",
    "time_format": f"{_PACKAGE}.adapters.time_format:TimeFormat",
}


class Configured(NamedTuple):
    cls: type[Plugin]
    settings: Any


def configured_plugins(catalog: Catalog) -> dict[str, Configured]:
    app = catalog.app
    tables = {("plugins", name): table for name, table in app.plugins.items()}
    found = {}
    for keys, table in [*tables.items(), (("memstore",), app.memstore)]:
        if table is not None:
            reference = table.get("class") or _BUILT_IN.get(keys[-1]) or _installed(keys[-1])
            cls = catalog.find(str(reference), Plugin, keys)
            settings = {key: value for key, value in table.items() if key != "class"}
            define_names(cls.Settings)
            found[keys[-1]] = Configured(cls, convert(settings, cls.Settings, keys))
    return found


def implicit_channels(plugins: dict[str, Configured]) -> list[str]:
    return [channel for plugin in plugins.values() for channel in plugin.cls.channels]


def how_to_opt_in(name: str) -> str:
    table = "[memstore]" if name == "memstore" else f"[plugins.{name}]"
    flag = ", --memstore to the command" if name == "memstore" else ""
    return (
        f"the app has no plug-in {name!r}; to opt in add {table} to its config{flag},"
        f" or plugins={{{name!r}: {{}}}} to a Harness"
    )


def _installed(name: str) -> str:
    from importlib.metadata import entry_points

    installed = {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
    if name not in installed:
        hint = suggest(name, [*_BUILT_IN, *installed])
        raise Misfit(("plugins", name), f'it needs class = "module:Class", or a known name{hint}')
    return installed[name]
