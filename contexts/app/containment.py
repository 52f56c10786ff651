"""Whether an app's monitors can touch nothing but their state and the events that they give out.

If so, a run of them can be thrown away and nobody can tell. In any doubt, the answer is no.
"""

import ast
import inspect
import sys
from pathlib import Path

from .catalog import Catalog

_OURS = __name__.partition(".")[0]
_HARMLESS = {
    *("__future__", "abc", "bisect", "collections", "copy", "dataclasses", "datetime", "decimal"),
    *("enum", "fractions", "functools", "heapq", "itertools", "json", "math", "msgspec"),
    *("operator", "re", "statistics", "string", "typing", "zoneinfo", _OURS),
}
_WAYS_OUT = {"__builtins__", "__import__", "breakpoint", "eval", "exec", "input", "open", "print"}


def is_contained(catalog: Catalog) -> bool:
    app = catalog.app
    if not app.file or app.plugins or app.memstore is not None:
        return False
    classes = [spec.cls for name in app.contexts for spec in catalog.monitors(name)]
    left = {base.__module__ for cls in classes for base in cls.__mro__[:-1]}
    seen: set[str] = set()
    while left:
        seen.add(name := left.pop())
        if (imports := _imports(name, app.folder)) is None:
            return False
        left |= imports - seen
    return True


def _imports(name: str, folder: Path) -> set[str] | None:
    """What the module imports, or None if it has a way out of its own."""
    if name.partition(".")[0] in _HARMLESS:
        return set()
    module = sys.modules.get(name)
    if module is None or Path(getattr(module, "__file__", None) or "").parent != folder:
        return None
    try:
        nodes = ast.walk(ast.parse(inspect.getsource(module)))
    except OSError, SyntaxError, TypeError:
        return None
    found: set[str] = set()
    for node in nodes:
        match node:
            case ast.Import(aliases):
                found.update(alias.name for alias in aliases)
            case ast.ImportFrom(str(source), _, 0):
                found.add(source)
            case ast.ImportFrom() | ast.Attribute(_, "log"):
                return None
            case ast.Name(used) if used in _WAYS_OUT:
                return None
    return found
