"""Classes and functions as stored state names them: "module:name"."""

import sys
from collections.abc import Collection
from functools import reduce
from importlib import import_module
from types import NoneType
from typing import Any

from .own_names import PLACES

_PACKAGE = __name__.partition(".")[0]
_PLACES = {f"{_PACKAGE}:{key}": f"{_PACKAGE}.{place}" for key, place in PLACES.items()}
_OWN_NAMES = {place: name for name, place in _PLACES.items()}


class Names:
    def __init__(self) -> None:
        self.allow_local = False
        """Lets a test use classes defined in a function, which only this process can find."""
        self.homes: list[str] = []
        """The modules of the monitors."""
        self.lost_fields: set[str] = set()
        """As "Class.field", those that a value was read with and that its class no longer has."""
        self._things: dict[str, Any] = {"types:NoneType": NoneType}
        self._names: dict[Any, str] = {NoneType: "types:NoneType"}

    def name(self, thing: Any) -> str:
        """Raises TypeError for what a later run could not find again."""
        if thing not in self._names:
            name = stored_name(thing)
            if self.allow_local and isinstance(thing, type) and not name.startswith(f"{_PACKAGE}:"):
                while self._things.get(name, thing) is not thing:
                    name += "'"
            elif _imported(name) is not thing:
                raise TypeError(
                    f"{getattr(thing, '__qualname__', None) or repr(thing)} cannot be found again"
                    " by name; define it at the top level of a module"
                )
            self._things[name], self._names[thing] = thing, name
        return self._names[thing]

    def action(self, function: Any, method_of: type | None) -> str:
        """The name of a function, or of a method within its class."""
        if method_of is None:
            return self.name(function)
        plain: str = function.__name__
        if getattr(method_of, plain, None) is function:
            return plain
        for base in method_of.__mro__:
            mangled = f"_{base.__name__}{plain}"
            if getattr(method_of, mangled, None) is function:
                return mangled
        raise TypeError(f"{function.__qualname__} cannot be found again by name")

    def forget(self, modules: Collection[str]) -> None:
        """They may be imported again, with other classes of the same names."""
        self._things = {n: t for n, t in self._things.items() if n.partition(":")[0] not in modules}

    def known(self, name: str) -> Any:
        """What has been given or found under this name, or None."""
        return self._things.get(name)

    def find(self, name: str) -> Any:
        """Raises LookupError if the code no longer has it."""
        if name not in self._things:
            module, _, path = _PLACES.get(name, name).partition(":")
            try:
                thing = _walk(import_module(module), path)
            except ImportError:
                thing = None
            for home in self.homes:  # it may have moved to another file
                thing = _walk(sys.modules.get(home), path) if thing is None else thing
            if thing is None:
                raise LookupError(f"{name} no longer exists")
            self._things[name] = thing
        return self._things[name]


def stored_name(thing: Any) -> str:
    """It does not depend on the files of the engine, nor on those of the standard library."""
    module, path = str(getattr(thing, "__module__", None)), getattr(thing, "__qualname__", "")
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names and _imported(f"{top}:{path}") is thing:
        module = top
    return _OWN_NAMES.get(f"{module}:{path}") or f"{stored_module(module)}:{path}"


def plain_name(cls: type) -> str:
    """With no module."""
    return _OWN_NAMES.get(f"{cls.__module__}:{cls.__qualname__}", cls.__name__)


def stored_module(module: str) -> str:
    return _PACKAGE if module.startswith(f"{_PACKAGE}.") else module


def _imported(name: str) -> Any:
    module, _, path = _PLACES.get(name, name).partition(":")
    return _walk(sys.modules.get(module), path)


def _walk(module: Any, path: str) -> Any:
    return reduce(lambda found, part: getattr(found, part, None), path.split("."), module)
