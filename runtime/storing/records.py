"""The stored form of a context: a head, and a row for each instance and each node."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ..declarations import Declared
from ..events import Event, wire_name
from ..expressions import without_paths
from .names import plain_name
from .row_keys import digest

if TYPE_CHECKING:
    from ..groups import Group

Row = tuple[bytes, bytes]

_MOST_PARTITIONS = 1024


class Changes(msgspec.Struct, array_like=True):
    """What one process adds to a snapshot. The deletions come first."""

    head: bytes
    delete: list[bytes]
    put: list[Row]


class Code(msgspec.Struct):
    """What state depends on in a monitor's class and config."""

    version: int
    keyed: bool
    correlate_by: str
    timeout: float | None
    fingerprints: dict[str, bytes]  # of the declared listeners that each instance has a copy of
    params: dict[str, str]  # what the config said, `concealed`
    shapes: dict[str, str]  # the class of each attribute's default
    attributes: list[str] | None = None  # those that the class declares or assigns

    def __post_init__(self) -> None:
        self.params = {name: concealed(text) for name, text in self.params.items()}


class Loaded(msgspec.Struct):
    """How a monitor was just after `on_load`. What is still so can be copied to any partition."""

    serial: int = 0  # the listeners below it were made by then
    digests: dict[str, bytes] = {}  # see InstanceRow.parts


class GroupHead(msgspec.Struct):
    code: Code
    ranks: dict[str, int] = {}
    forms: dict[bytes, bytes] = {}  # of the listeners made at run time
    sessions: int = 0
    timers: int = 0  # in those sessions
    loaded: Loaded = msgspec.field(default_factory=Loaded)


class EndMark(msgspec.Struct):
    """How far the calls of `on_end` have come."""

    epoch: int
    finished: bool = False
    done: list[str] = []  # monitors
    ages: dict[str, list[int]] = {}  # by monitor: the sessions between these two are left


class Head(msgspec.Struct):
    now: float
    started: bool
    position: int
    serial: int  # greater than any in use
    groups: dict[str, GroupHead]
    broadcast: list[str]  # the event types that every partition was given
    end_mark: EndMark | None


class InstanceRow(NamedTuple):
    key: Any
    age: int  # of a session: a serial number, so later ones have greater ones
    names: list[str]
    values: list[Any]
    shared_args: Sequence[tuple[int, Any]] = ()  # of listeners; they may be part of the state
    idle: tuple[float, int, int] | None = None
    wake: tuple[float, int] | None = None  # the time of its wake-up row, and its number of timers
    listens: bool = False  # whether rows of nodes follow
    deadline: float | None = None  # the last of a session's listeners, of timers that do not recur

    def parts(self) -> dict[str, Any]:
        """Its attributes by name, and its listeners' shared arguments by their serial."""
        shared = {str(serial): args for serial, args in self.shared_args}
        return dict(zip(self.names, self.values, strict=True)) | shared


class ListenerPart(NamedTuple):
    """What the row of a listener's root says of a listener made at run time."""

    form: bytes
    constants: list[Any]
    function: str
    is_method: bool
    args: list[Any]


class NodeRow(NamedTuple):
    step: int
    parent: int  # a node's serial; for a root, that of its listener
    fired: bool
    has_matched: bool
    bound: list[Any] | None
    state: Any
    listener: str | Sequence[Any] | None  # a root has a declared name or a ListenerPart


def serials_after(serial: int, partition: int) -> Iterator[int]:
    """No two partitions use the same one, so their state can be put together."""
    return count((serial // _MOST_PARTITIONS + 1) * _MOST_PARTITIONS + partition, _MOST_PARTITIONS)


def code_of(group: Group) -> Code:
    if group.code is None:
        declarations = group.declarations
        group.code = Code(
            declarations.version,
            group.cls._engine_keyed,
            stable_text(declarations.correlate_by),
            declarations.timeout,
            {declared.name: fingerprint(declared) for declared, _ in group.started_with},
            {name: stable_text(value) for name, value in group.spec.params.items()},
            declarations.shapes,
            sorted(declarations.attributes),
        )
    return group.code


def fingerprint(declared: Declared) -> bytes:
    """Changes with the pattern, but not with the code of its predicates or its action."""
    pattern = without_paths(declared.form), declared.constants
    return digest(stable_text(pattern).encode(errors="replace"))


def concealed(text: str) -> str:
    """A digest of a `stable_text` that may hold a secret. Older snapshots have the text itself."""
    is_done = not text or text.startswith("#")
    return text if is_done else "#" + digest(text.encode(errors="replace")).hex()


def stable_text(value: Any) -> str:
    """Like repr, but the same in every process."""
    if isinstance(value, tuple | list):
        return f"({','.join(map(stable_text, value))})"
    if isinstance(value, set | frozenset | dict):
        items = value.items() if isinstance(value, dict) else value
        return f"{{{','.join(sorted(map(stable_text, items)))}}}"
    if isinstance(value, type):
        return wire_name(value) if issubclass(value, Event) else plain_name(value)
    text = repr(value)
    return "object" if callable(value) or " at 0x" in text else text
