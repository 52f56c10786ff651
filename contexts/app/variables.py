"""`${NAME}` in a config, and keeping what it stands for out of what a run stores and shows."""

import os
import re
from typing import Any
from urllib.parse import quote, unquote

from msgspec.structs import replace

from ...runtime.errors import ConfigError
from ...runtime.events import Failure

_START = re.compile(r"(\$?)\$\{(\w+)(\}|:?[-=?+])")
_SHORTEST = 4
_DISTINCTIVE = 8


class Variables:
    """Any value may be a secret, so each is remembered with the way that it was written."""

    def __init__(self) -> None:
        self._written: dict[str, str] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variables) and self._written == other._written

    def __bool__(self) -> bool:
        return bool(self._written)

    def expand(self, text: str) -> str:
        """As a shell does `${NAME}` and `${NAME:-default}`. `$${NAME}` is the text `${NAME}`."""
        done, rest, has_read = "", text, False
        while found := _START.search(rest):
            escape, name, operator = found.groups()
            done, rest = done + rest[: found.start()], rest[found.end() :]
            if escape:
                done += found[0][1:]
                continue
            value = os.environ.get(name)
            if operator == ":-":
                default, rest = _to_closing_brace(rest, name)
                if not value:
                    done += (filled := self.expand(default))
                    has_read |= filled in self._written
                    continue
            elif operator != "}":
                raise ConfigError(
                    f"{found[0]} is neither ${{{name}}} nor ${{{name}:-default}};"
                    " for the text itself, double the $"
                )
            elif value is None:
                raise ConfigError(f"the environment variable {name} is not set")
            for form in {value, quote(value, safe="", errors="replace"), unquote(value)} - {""}:
                self._written[form], has_read = f"${{{name}}}", True
            done += value
        if has_read:
            self._written.setdefault(done + rest, text)
        return done + rest

    def as_written(self, given: Any) -> Any:
        """A value of the config, with each text that came from the environment as it was."""
        if isinstance(given, dict):
            return {key: self.as_written(part) for key, part in given.items()}
        if isinstance(given, list):
            return list(map(self.as_written, given))
        return self._written.get(given, given) if isinstance(given, str) else given

    def masked(self, shown: Any) -> Any:
        """Any text or JSON data with the values taken out. Short ones must stand as words."""
        if isinstance(shown, dict):
            return {self.masked(key): self.masked(part) for key, part in shown.items()}
        if isinstance(shown, list):
            return list(map(self.masked, shown))
        if not isinstance(shown, str):
            return shown
        found = [each for each in self._written if len(each) >= _SHORTEST and each in shown]
        patterns = [
            re.escape(each) if len(each) >= _DISTINCTIVE else rf"(?<!\w){re.escape(each)}(?!\w)"
            for each in sorted(found, key=len, reverse=True)
        ]
        pattern = "|".join([*patterns, r"\$\{\w+\}"])  # so that what is masked stays as it is
        return re.sub(pattern, lambda m: self._written.get(m[0], m[0]), shown) if found else shown

    def masked_failure(self, failure: Failure) -> Failure:
        """The row or event stays whole, as it may be resubmitted."""
        if not self._written:
            return failure
        names = "cause", "file", "traceback"
        return replace(failure, **{name: self.masked(getattr(failure, name)) for name in names})


def _to_closing_brace(text: str, name: str) -> tuple[str, str]:
    depth = 1
    for brace in re.finditer(r"[{}]", text):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return text[: brace.start()], text[brace.end() :]
    raise ConfigError(f"${{{name}:- has no closing brace")
