"""Finds the class that serves a URL."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from ..persistence.urls import scheme_of
from ..runtime.errors import ConfigError, suggest


def find(url: str, built_in: Mapping[str, str], group: str) -> Any:
    """By scheme: a "module:Class" of this package, or else an entry point of `group`."""
    scheme = scheme_of(url)
    if scheme in built_in:
        module, _, name = built_in[scheme].partition(":")
        return getattr(import_module(f"{__package__}.{module}"), name)
    from importlib.metadata import entry_points

    added = entry_points(group=group)
    if scheme in added.names:
        return added[scheme].load()
    if scheme in ("mysql", "mariadb"):
        raise ConfigError("MySQL and MariaDB are not supported; use PostgreSQL or SQLite")
    problem = f"unknown scheme {scheme!r}" if scheme else 'a url starts with a scheme and "://"'
    raise ConfigError(problem + suggest(scheme, {*built_in, *added.names}))
