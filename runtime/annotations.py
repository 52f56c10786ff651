"""Annotations that are needed at run time, but name what only a type checker imports."""

import ast
import inspect
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

import msgspec

_PACKAGE = __name__.partition(".")[0]


def define_names(kind: Any) -> None:
    """Give their modules the names under `if TYPE_CHECKING:` that decoding `kind` needs.

    Any other name that is missing stays so: it may yet be defined.
    """
    while True:
        try:
            msgspec.json.Decoder(kind)
        except NameError as error:
            # A lazy annotation fails in its own module. One that is text fails in the library.
            places = [inspect.trace(0)[-1].frame.f_globals.get("__name__", "")]
            places += [base.__module__ for base in getattr(kind, "__mro__", ())]
            modules = filter(None, map(sys.modules.get, dict.fromkeys(places)))
            if (name := error.name) and any(_define(module, name) for module in modules):
                continue
        except TypeError, AttributeError:  # said by whatever has to decode one
            pass
        return


def _define(module: ModuleType, name: str) -> bool:
    names = dict(vars(module))
    is_users = module.__name__.partition(".")[0] not in (_PACKAGE, *sys.stdlib_module_names)
    if name in names or not is_users:
        return False
    for statement in _for_type_checkers(module):
        with suppress(Exception):  # such as a circle of imports, which a later try gets past
            try:
                exec(compile(ast.Module([statement], []), "<type checking>", "exec"), names)
            except ModuleNotFoundError:  # it has only stubs here
                names |= {each.asname or each.name: Any for each in getattr(statement, "names", ())}
        if name in names:
            setattr(module, name, names[name])
            return True
    return False


def _for_type_checkers(module: ModuleType) -> list[ast.stmt]:
    try:
        body = ast.parse(inspect.getsource(module)).body
    except OSError, TypeError, SyntaxError:
        return []
    blocks = [each for each in body if isinstance(each, ast.If)]
    wanted = ("TYPE_CHECKING", "typing.TYPE_CHECKING")
    return [each for block in blocks if ast.unparse(block.test) in wanted for each in block.body]
