"""Reads a TOML app, and words what is wrong with it by file and line."""

import os
import re
import typing
from pathlib import Path
from typing import Any

import msgspec

from ...adapters.settings import STANDARD_STREAM, SinkSettings, SourceSettings
from ...persistence.urls import resolved
from ...runtime.errors import ConfigError, suggest
from .config import App, ContextSettings
from .variables import Variables

Keys = tuple[str | int, ...]


class Misfit(ConfigError):
    """A wrong value at `keys` in the config. `located` adds the file and line."""

    def __init__(self, keys: Keys, problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, keys))}: {problem}" if keys else problem)
        self.keys = keys

    def located(self, file: str) -> ConfigError:
        if not is_config(file):
            return ConfigError(str(self))
        lines = Path(file).read_text("utf-8-sig").split("\n")
        number = 0
        for key in self.keys:  # each is looked for from the line of the one before
            word = re.compile(rf"""(?:^|[\[.{{,])\s*["']?{re.escape(str(key))}["']?\s*[=.\]]""")
            number = next((n for n in range(number, len(lines)) if word.search(lines[n])), number)
        return ConfigError(f"{file}:{number + 1}: {self}")


def is_config(file: str | Path) -> bool:
    return Path(file).suffix.lower() == ".toml"


def read_app(file: str) -> App:
    """A `.py` file is an app with all of its monitors in one context."""
    path = Path(file)
    if not (is_config(file) or path.suffix == ".py"):
        raise ConfigError(f"{file}: an app is a .toml config, or a .py file of monitors")
    if not path.is_file():
        raise ConfigError(f"{file}: no such file")
    if path.suffix == ".py":
        return App({"main": ContextSettings([f"{path.name}:*"])}, file=file)
    import tomllib

    variables = Variables()
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        tables = expanded(tables, (), variables)
    except Misfit as misfit:
        raise misfit.located(file) from None
    except RecursionError:
        raise ConfigError(f"{file}: its tables or lists are nested too deeply") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file}: {error}") from None
    for key in tables.keys() & _INTERNAL:
        raise Misfit((key,), "unknown key").located(file)
    try:
        app: App = convert(_with_options(tables), App, ())
    except Misfit as misfit:
        raise misfit.located(file) from None
    app.file, app.variables = file, variables
    ends: list[Any] = [*app.sources.values(), *app.all_sinks.values()]
    for each in (*ends, app.persistence):
        if each is not None and each.url:
            each.url = resolved(each.url, path.parent)
        if each is not None and each.path not in ("", STANDARD_STREAM):
            each.path = str(path.parent / os.path.expanduser(each.path))
    for end in ends:
        for key in ("ca_file", "certificate", "private_key"):
            if isinstance(end.options.get(key), str):
                end.options[key] = str(path.parent / os.path.expanduser(end.options[key]))
    if any(type(each) is not str for context in app.contexts.values() for each in context.monitors):
        from .descriptors import apply_descriptors

        try:
            apply_descriptors(app)
        except Misfit as misfit:
            raise misfit.located(file) from None
    return app


def _with_options(tables: dict[str, Any]) -> dict[str, Any]:
    """In a source or sink with a url, the keys that depend on its scheme move to `options`."""
    ends: list[tuple[Any, Any]] = [(tables.get("errors"), SinkSettings)]
    for key, kind in ("sources", SourceSettings), ("sinks", SinkSettings):
        if isinstance(tables.get(key), dict):
            ends += [(table, kind) for table in tables[key].values()]
    for table, kind in ends:
        if isinstance(table, dict) and ("url" in table or "options" in table):
            common = set(kind.__struct_encode_fields__) - {"options"}
            table["options"] = {key: table.pop(key) for key in list(table) if key not in common}
    return tables


def check_options(end: Any, kind: Any, keys: Keys) -> None:
    """Raises Misfit unless the `options` of a source or sink fit the struct `kind`."""
    for key in end.options.keys() - kind.__struct_encode_fields__:
        known = {*kind.__struct_encode_fields__, *end.__struct_encode_fields__} - {"options"}
        raise Misfit((*keys, key), f"unknown key{suggest(key, known)}")
    convert(end.options, kind, keys)


def convert(value: Any, kind: Any, keys: Keys) -> Any:
    """Raises Misfit. Text may stand for a number, since `${NAME}` can only give text."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).partition(" - at `")[0]
    # msgspec does not say which key of a table was wrong, so each part is tried alone.
    for option in (kind, *typing.get_args(kind)):
        if isinstance(value, dict) and hasattr(option, "__struct_fields__"):
            fields = {each.encode_name: each.type for each in msgspec.structs.fields(option)}
            for key, part in value.items():
                if key not in fields:
                    raise Misfit(
                        (*keys, key), f"unknown key{suggest(key, fields.keys() - _INTERNAL)}"
                    )
                convert(part, fields[key], (*keys, key))
        elif isinstance(value, dict | list) and typing.get_origin(option) is type(value):
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                convert(part, typing.get_args(option)[-1], (*keys, key))
    for theirs, ours in _TOML_WORDS.items():
        problem = problem.replace(theirs, ours)
    raise Misfit(keys, problem.replace("`", ""))


_INTERNAL = {"file", "options", "variables"}
_TOML_WORDS = {
    "Object missing required field": "needs the key",
    "Expected": "expected",
    " | null": "",
    "object": "table",
    "array": "list",
}


def expanded(value: Any, keys: Keys, variables: Variables) -> Any:
    if isinstance(value, dict):
        return {key: expanded(part, (*keys, key), variables) for key, part in value.items()}
    if isinstance(value, list):
        return [expanded(part, keys, variables) for part in value]
    try:
        return variables.expand(value) if isinstance(value, str) else value
    except ConfigError as error:
        raise Misfit(keys, str(error)) from None
