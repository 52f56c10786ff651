"""Topic filters whose wildcards can have names."""

import re
from functools import lru_cache
from itertools import combinations, zip_longest

from ...runtime.errors import ConfigError

_NAMED = re.compile(r"\{([^{}/]+?)(\.\.\.)?\}")


class Topics:
    """A level "{name}" is a "+", and a last level "{name...}" a "#", whose text is a field."""

    def __init__(self, topics: list[str]) -> None:
        parsed = list(map(_parse, topics))
        self.filters = [wire for wire, _, _ in parsed]
        for left, right in combinations(self.filters, 2):
            if _overlap(left, right):
                raise ConfigError(
                    f"a message can fit both {left} and {right}, and the broker would send it"
                    " twice; write topics that do not overlap"
                )
        self.has_fields = any(names for _, _, names in parsed)
        self._patterns = [(pattern, names) for _, pattern, names in parsed]
        self.fields_of = lru_cache(maxsize=1 << 14)(self._fields_of)

    def _fields_of(self, topic: str) -> dict[str, str] | None:
        """None if no filter takes it."""
        for pattern, names in self._patterns:
            if found := pattern.fullmatch(f"/{topic}"):
                return dict(zip(names, found.groups(""), strict=True))
        return None


def _overlap(*filters: str) -> bool:
    left, right = (re.sub(r"^\$share/[^/]*/", "", each) for each in filters)
    if left.startswith("$") != right.startswith("$"):  # no wildcard stands for such a first level
        return False
    for levels in zip_longest(left.split("/"), right.split("/")):
        if "#" in levels:
            return True
        if None in levels or (levels[0] != levels[1] and "+" not in levels):
            return False
    return True


def _parse(topic: str) -> tuple[str, re.Pattern[str], list[str]]:
    levels = topic.split("/")
    shared = 2 if levels[0] == "$share" else 0
    wire, pattern, names = levels[:shared], "", []
    for level in levels[shared:]:
        if wire[-1:] == ["#"]:
            raise ConfigError(f"topic {topic!r}: # and {{name...}} must be the last level")
        if named := _NAMED.fullmatch(level):
            names.append(named[1])
            level = "#" if named[2] else "+"
        elif level not in ("+", "#") and re.search("[+#{}\0]", level):
            raise ConfigError(f"topic {topic!r}: a wildcard or {{name}} must be a whole level")
        group = "(" if named else "(?:"
        wild = {"+": f"/{group}[^/]*)", "#": f"(?:/{group}.*))?"}
        pattern += wild.get(level) or f"/{re.escape(level)}"
        wire.append(level)
    if not "".join(levels[shared:]):
        raise ConfigError("a topic cannot be empty")
    return "/".join(wire), re.compile(pattern, re.DOTALL), names
