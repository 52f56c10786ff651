"""XPath 1.0 over an event of any format. A plain path walks its dicts; any other runs in lxml."""

import re
from collections.abc import Callable, Mapping
from copy import copy
from functools import lru_cache
from typing import Any, cast

from .documents import TEXT, element_of, value_of
from .errors import DefinitionError, caller

ROOT = "event"
"""What the root is called if the event did not come from XML."""

_NAME = r"[^\W\d][\w.-]*"
_STEP = rf"@?{_NAME}(?::{_NAME})*"
_PLAIN = rf"(\.?//?)?{_STEP}(//?{_STEP})*"
_TOKEN = rf"""\s*("[^"]*"|'[^']*'|[\d.]+|\$?{_NAME}(?::(?:{_NAME}|\*))?|::|\S)"""
_MARKS = re.compile(r"[/|]|^[@(]|^\.$|^[\w:*-]+[(\[]")
_BEFORE_A_NAME = ("@", "::", "(", "[", ",", "/", "|", "+", "-", "=", "<", ">")


class XPath:
    """Raises ValueError if the expression is malformed.

    A name with no prefix matches in any namespace. Without `namespaces` so does one with a prefix.
    """

    def __init__(self, expression: str, namespaces: Mapping[str, str] | None = None) -> None:
        self.expression = expression
        self.steps: list[tuple[bool, str]] = []
        """Of a plain path: whether each name may be at any depth, and the name."""
        path = expression.strip().removesuffix("/text()")
        self._compiled: Callable[[Any], Any]
        self._from_top = path.startswith("/")
        # With a second //, walking could reach a node twice.
        is_plain = re.fullmatch(_PLAIN, path) and path.count("//") < 2
        if is_plain and (namespaces is None or ":" not in path):
            found = re.findall(rf"(/*)({_STEP})", path)
            self.steps = [(slashes == "//", name) for slashes, name in found]
        else:
            self._compiled = _compile(expression, namespaces)
        named = re.match(rf"\s*/(?:{_NAME}:)?({_NAME})", expression)
        self._root = named and named[1]
        self._anywhere = path[2:] if re.fullmatch(rf"//@?{_NAME}", path) else None

    def __repr__(self) -> str:
        return f"xpath({self.expression!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, XPath) and other.expression == self.expression

    def __hash__(self) -> int:
        return hash(self.expression)

    def find(self, fields: dict[str, Any], root: str = ROOT) -> list[Any]:
        """What it matches. A path from the top takes the root to have the name that it gives."""
        steps = self.steps
        found: list[Any] = []
        if self._anywhere:  # the commonest key
            _collect(fields, self._anywhere, True, found)
            return found
        if not steps:
            return self.evaluate(element_of(self._root or root, fields))
        nodes: list[Any] = [fields]
        if self._root or (self._from_top and len(steps) > 1 and steps[0][1] in (root, ROOT)):
            nodes = [{steps[0][1]: fields}]
        for deep, name in steps:
            found = []
            for node in nodes:
                if isinstance(node, dict):
                    _collect(node, name, deep, found)
                    if not found and ":" in name:
                        _collect(node, re.sub(r"[^@:]+:", "", name, count=1), deep, found)
            nodes = found
        return nodes

    def evaluate(self, element: Any) -> list[Any]:
        """What a path that is not plain matches, with `element` as the root of the document."""
        from lxml import etree

        try:
            result = self._compiled(element if element.getparent() is None else copy(element))
        except etree.XPathError as error:  # A predicate is checked only when a node reaches it.
            raise ValueError(f"{self.expression!r} is not valid XPath 1.0: {error}") from None
        if type(result) is list:
            values = (value_of(node) if hasattr(node, "tag") else str(node) for node in result)
            return [value for value in values if value is not None]
        if type(result) is float and result.is_integer():
            return [int(result)]
        return [] if result == "" or result != result else [result]


def xpath(expression: str) -> XPath:
    """A session's key as an XPath, as in `correlate_by = xpath("//process-instance-ID")`."""
    try:
        return compiled(expression)
    except ValueError as error:
        raise DefinitionError(f"{caller()}: {error}") from None


@lru_cache(maxsize=1024)
def compiled(expression: str) -> XPath:
    return XPath(expression)


def is_path(name: str) -> bool:
    """Whether the name of a field or column has the marks of an XPath."""
    return _MARKS.search(name) is not None


def own_text(node: Any) -> Any:
    """The text of an element that has attributes too; any other value as it is."""
    return node.get(TEXT, node) if type(node) is dict else node


def _collect(node: dict[str, Any], name: str, deep: bool, found: list[Any]) -> None:
    if name in node:
        value = node[name]
        if type(value) is list:
            found += [item for item in value if item is not None]
        elif value is not None:
            found.append(value)
    if deep:
        for value in node.values():
            if type(value) is str:
                continue
            if type(value) is dict:
                _collect(value, name, deep, found)
            elif type(value) is list:
                for item in value:
                    if type(item) is dict:
                        _collect(item, name, deep, found)


def _compile(expression: str, namespaces: Mapping[str, str] | None) -> Callable[[Any], Any]:
    from lxml import etree

    tokens = re.findall(_TOKEN, expression.strip())
    parts, wants_name = [], True
    for token, after in zip(tokens, [*tokens[1:], ""], strict=False):
        is_name = token == "*" or re.match(_NAME, token) is not None
        is_test = is_name and wants_name and after not in ("(", "::")
        # Where no name can stand, `*` multiplies and a word is an operator.
        wants_name = token in _BEFORE_A_NAME or (is_name and not wants_name)
        prefix, _, name = token.rpartition(":")
        if is_test and prefix and namespaces is not None:
            if prefix not in namespaces and prefix != "xml":
                raise ValueError(
                    f"the XPath {expression!r} has the unknown prefix {prefix!r};"
                    f' set the source\'s namespaces = {{ {prefix} = "..." }}'
                )
        elif is_test:
            token = name if name == "*" else f'*[local-name()="{name}"]'
        parts.append(f" {token} " if is_name and not is_test else token)
    try:
        run = etree.XPath("".join(parts), namespaces=dict(namespaces or {}), smart_strings=False)
        run(etree.Element(ROOT))  # Only this finds an unknown function.
    except etree.XPathError as error:
        raise ValueError(f"{expression!r} is not valid XPath 1.0: {error}") from None
    return cast(Callable[[Any], Any], run)
