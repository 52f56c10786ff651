"""NAME=VALUE on the command line."""

import json
from typing import Any

from ..runtime.errors import ConfigError


def assignments(pairs: list[str]) -> dict[str, Any]:
    """A value is JSON, or else text."""
    values = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise ConfigError(f"a value is given as NAME=VALUE, not as {pair!r}")
        try:
            values[name] = json.loads(text, parse_constant=str)
        except ValueError:
            values[name] = text
    return values
