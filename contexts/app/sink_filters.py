"""Finds the `events` and `channels` of a sink that nothing in the app can emit.

Monitors do not declare what they emit, so their source is read. A name is faulted only if that
leaves no way for it: a channel that is computed may be any, and so may the type of a `Record`.
"""

import ast
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import escape
from types import ModuleType
from typing import Any

from ...runtime.errors import suggest
from ...runtime.events import Event, Record, descendants, wire_name
from ...runtime.groups import MonitorSpec
from ...runtime.monitors import METRICS, Monitor
from ..operating.amendments import read_code
from .catalog import Catalog
from .config import DEFAULT_CHANNEL
from .config_file import Misfit
from .overlay import RESERVED, imported_files

_ANY = "*"


def unfit_filters(catalog: Catalog) -> Iterator[Misfit]:
    sinks = {name: each for name, each in catalog.app.sinks.items() if each.events or each.channels}
    if not sinks:
        return
    specs = [spec for context in catalog.app.contexts for spec in catalog.monitors(context)]
    if (nodes := _source(catalog, specs)) is None:
        return
    classes = {name for kind in descendants(Event) for name in _names_of(kind)} | {"Event"}
    words = set(_words(nodes)) | {str(each) for spec in specs for each in spec.params.values()}
    types = classes.union(word.rpartition(":")[2] for word in words)
    channels = {DEFAULT_CHANNEL, METRICS, *_Channels(nodes, specs).emitted_on()}
    for name, sink in sinks.items():
        for each in () if Record.__name__ in words else sink.events or ():
            if each not in types and each.rpartition(":")[2] not in types:
                problem = f"no event class is named {each!r}{suggest(each, _own_types())}"
                yield Misfit(("sinks", name, "events"), problem)
        for each in sink.channels or ():
            if not any(fnmatchcase(each, pattern) for pattern in channels):
                problem = f"no monitor emits on the channel {each!r}{suggest(each, channels)}"
                if any(each in context.outputs for context in catalog.app.contexts.values()):
                    problem += ". A sink takes what is emitted, and not what is sent"
                yield Misfit(("sinks", name, "channels"), problem)


class _Channels:
    """Follows the channel of each `emit` through the names that it is assigned to."""

    def __init__(self, nodes: list[ast.AST], specs: list[MonitorSpec]) -> None:
        self._nodes = nodes
        self._values: dict[str, list[ast.AST | None]] = defaultdict(list)
        """None stands for a value that the source does not show."""
        assigned: dict[ast.AST, ast.AST | None] = {}
        for node in nodes:
            match node:
                case ast.Assign(targets=targets, value=given):
                    assigned |= dict.fromkeys(targets, given)
                case ast.AnnAssign(target=target, value=value):
                    assigned[target] = value
                case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()):
                    self._values[name].append(assigned.get(node))
                case (
                    ast.arg(arg=name)
                    | ast.FunctionDef(name=name)
                    | ast.alias(asname=str(name))
                    | ast.MatchAs(name=str(name))
                ):
                    self._values[name].append(None)
        for name, each in (pair for spec in specs for pair in spec.params.items()):
            self._values[name].append(ast.Constant(each))

    def emitted_on(self) -> Iterator[str]:
        """As patterns for `fnmatch`."""
        called = set()
        for node in self._nodes:
            if isinstance(node, ast.Call):
                called.add(node.func)
                if getattr(node.func, "attr", None) == "emit":
                    starred = [each for each in node.args if isinstance(each, ast.Starred)]
                    for given in (*node.args[1:], *starred, *(k.value for k in node.keywords)):
                        yield from self._texts(given, frozenset())
            elif getattr(node, "attr", None) == "emit" and node not in called:
                yield _ANY

    def _texts(self, node: ast.AST | None, inside: frozenset[str]) -> list[str]:
        match node:
            case ast.Constant(value=str(text)):
                return [escape(text)]
            case ast.IfExp(body=one, orelse=other):
                return self._texts(one, inside) + self._texts(other, inside)
            case ast.JoinedStr(values=[ast.Constant(value=str(start)), *_]):
                return [escape(start) + _ANY]
            case ast.Call(func=ast.Name(id="param"), args=[default]):
                return self._texts(default, inside)
            case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="self"), attr=name):
                if name in self._values and name not in inside:
                    values = self._values[name]
                    return [text for each in values for text in self._texts(each, inside | {name})]
        return [_ANY]


def _source(catalog: Catalog, specs: list[MonitorSpec]) -> list[ast.AST] | None:
    """Of the monitors, what they import, and the app's folder. None if a monitor has none."""
    bases = {base for spec in specs for base in spec.cls.__mro__}
    homes = {inspect.getmodule(base) for base in bases if issubclass(base, Monitor)}
    homes.discard(inspect.getmodule(Monitor))
    folder = catalog.app.folder
    texts = {code.text for code in catalog.amendments.code.values()}
    for module in homes:
        if module is None or (text := _text_of(module)) is None:
            return None
        texts.add(text)
    homes |= {sys.modules[name] for name in imported_files(folder)}
    used = {inspect.getmodule(value) for each in homes for value in vars(each).copy().values()}
    others = [_text_of(each) for each in homes | used if each and _is_foreign(each)]
    others += map(read_code, folder.glob("*.py"))  # which an action may import
    nodes: list[ast.AST] = []
    for text in texts.union(filter(None, others)):
        with suppress(SyntaxError, ValueError):
            nodes += ast.walk(ast.parse(text))
    return nodes


def _is_foreign(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] not in RESERVED


def _text_of(module: Any) -> str | None:
    with suppress(OSError, TypeError):
        return inspect.getsource(module)
    return None


def _words(nodes: list[ast.AST]) -> Iterator[str]:
    """All that may name a class which does not exist yet."""
    for node in nodes:
        match node:
            case (
                ast.ClassDef(name=word)
                | ast.alias(name=word)
                | ast.Attribute(attr="Record" as word)
                | ast.Name(id="Record" as word)
            ):
                yield word
            case ast.Call(args=[ast.Constant(value=str(word)), _, *_]):  # as for `defstruct`
                yield word
            case ast.keyword(arg="tag", value=ast.Constant(value=str(word))):
                yield word


def _names_of(kind: type[Event]) -> tuple[str, str]:
    return wire_name(kind), kind.__name__


def _own_types() -> set[str]:
    own = (each for each in descendants(Event) if each.__module__.partition(".")[0] not in RESERVED)
    return {"Metric", *map(wire_name, own)}
