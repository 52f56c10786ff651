"""A session whose attributes are a row of the MemoryStore, so that any partition can act on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from inspect import getattr_static
from typing import Any

from ...runtime.events import Event
from ...runtime.fields import ATOMS
from ...runtime.groups import Group
from ...runtime.monitors import Session
from ...runtime.storing.row_keys import key_bytes

_SERIAL = "_engine_serial"  # tells a session from an earlier or later one with its key


class Visit:
    """One action's or hook's use of a session. `session` is the `self` that it gets."""

    def __init__(self, cls: type[Session], group: Group, table: str, key: Any) -> None:
        """`cls` comes from `stored_class`."""
        self._context, self._key, self._declarations = group.context, key, cls._engine_declarations
        self._store = self._context.plugins["memstore"]
        self._table = self._store.table(table)
        self._row_key = key if isinstance(key, str) else "\0" + key_bytes(key).decode("latin-1")
        self._row: dict[str, Any] = {}  # as it was last read
        self._held: dict[str, tuple[Any, Any]] = {}  # what may be changed in place, and a copy
        self._has_ended_it = False
        self.session: Any = object.__new__(cls)
        vars(self.session).update(
            deepcopy(group.parameters),
            key=key,
            _engine_context=self._context,
            _engine_group=group,
            _engine_alive=False,  # which keeps it out of the context's own snapshot
            _engine_visit=self,
        )

    def find(self) -> bool:
        """Whether the key has a session."""
        self._row = self._table.get(self._row_key, {})
        return bool(self._row)

    def open(self, event: Event | None) -> None:
        """Find the key's session or start one, which nobody sees until `on_load` is done."""
        if not self.find():
            with self._store.transaction():
                if not self.find():
                    self._row = {"key": self._key, _SERIAL: next(self._context.serials)}
                    self._table.put(self._row_key, self._row)
                    self.session.__init__()
                    self.call(event, self.session.on_load)

    def call(self, event: Event | None, action: Callable[..., object], *args: Any) -> None:
        try:
            try:
                action(*args)
            finally:
                self._write_back()
        except Exception as error:
            self._context.fail(self.session, event, error)
            self._write_back()

    def read(self, name: str) -> Any:
        if name in self._held:
            return self._held[name][0]
        self._refresh()
        if name in self._row:
            return self._hold(name, self._row[name])
        if name in self._declarations.defaults:
            return self._hold(name, self._declarations.defaults[name]())
        return object.__getattribute__(self.session, name)

    def write(self, name: str, value: Any) -> None:
        self._change(lambda row: row.update({name: value}))
        self._hold(name, value)

    def delete(self, name: str) -> None:
        self._change(lambda row: row.pop(name, None))
        self._held.pop(name, None)

    def end(self) -> None:
        with self._store.transaction():
            if was_alive := self._refresh():
                self._table.discard(self._row_key)
        self._has_ended_it = True
        if was_alive:
            self.call(None, self.session.on_die)

    @contextmanager
    def serialized(self) -> Iterator[None]:
        self._write_back()
        with self._store.transaction():
            if not self._has_ended_it and not self._refresh():
                self.open(None)
            try:
                yield
                self._write_back()
            finally:
                self._held.clear()

    def _refresh(self) -> bool:
        """False if the session has ended. Its last row then serves the rest of the visit."""
        row = self._table.get(self._row_key, {})
        if is_alive := row.get(_SERIAL) == self._row[_SERIAL]:
            self._row = row
        return bool(is_alive)

    def _change(self, edit: Callable[[dict[str, Any]], object]) -> None:
        with self._store.transaction():
            is_alive = self._refresh()
            edit(self._row)
            if is_alive:
                self._table.put(self._row_key, self._row)

    def _hold(self, name: str, value: Any) -> Any:
        if isinstance(value, ATOMS):
            self._held.pop(name, None)
        else:
            self._held[name] = value, deepcopy(value)
        return value

    def _write_back(self) -> None:
        held, self._held = self._held, {}
        if changed := {name: value for name, (value, was) in held.items() if value != was}:
            self._change(lambda row: row.update(changed))


def stored_class(cls: type[Session]) -> type[Session]:
    """A subclass whose instances belong to a Visit."""
    fixed = {"key", *cls._engine_declarations.parameters}
    fixed.update(name for name in dir(cls) if hasattr(getattr_static(cls, name), "__get__"))

    def get(self: Any, name: str) -> Any:
        if name in fixed or name.startswith(("_engine_", "__")):
            return object.__getattribute__(self, name)
        return self._engine_visit.read(name)

    def put(self: Any, name: str, value: Any) -> None:
        if name not in fixed:
            self._engine_visit.write(name, value)
        elif isinstance(getattr_static(cls, name, None), property):
            object.__setattr__(self, name, value)
        else:
            raise AttributeError(f"a session that is read uncommitted cannot set {name}")

    def route(self: Any, event: Event) -> None:
        context = self._engine_context
        if context.partition_rules is not None and context.types.is_heard(type(event)):
            raise TypeError(
                "a session that is read uncommitted cannot route among partitions;"
                f" write self.send(event, {context.name!r})"
            )
        cls.route(self, event)

    def refuse(self: Any, *args: Any, **options: Any) -> None:
        raise TypeError("a session that is read uncommitted can neither listen() nor spawn()")

    def end(self: Any) -> None:
        self._engine_visit.end()

    members = {
        "__module__": cls.__module__,
        "__getattribute__": get,
        "__setattr__": put,
        "__delattr__": lambda self, name: self._engine_visit.delete(name),
        "serialized": lambda self: self._engine_visit.serialized(),
        "route": route,
        **dict.fromkeys(("listen", "spawn"), refuse),
        **{name: end for name in ("die", "invalidate") if getattr(cls, name) is Session.die},
    }
    return type(cls.__name__, (cls,), members)
