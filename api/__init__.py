"""An event correlation engine: patterns across events and time, as Python classes."""

import importlib
import typing

if typing.TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:
    # Nothing is imported until it is used, so that the command can start a host first.

    def __getattr__(name: str) -> object:
        public = importlib.import_module("._public", __name__)
        if name != "__all__" and name not in public.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(public, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
