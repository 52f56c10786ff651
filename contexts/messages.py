"""What the coordinator and the hosts of contexts say to each other. Each request gets one reply."""

from typing import Any, Literal

import msgspec

from ..adapters.schema.blocks import Block
from ..runtime.events import Failure
from ..runtime.outbox import Stamp
from ..runtime.storing.records import Changes, Row
from .app.config import ContextSettings
from .operating.amendments import Amendments

WINDOW = 4
"""The most epochs in flight. Feedback from epoch n opens epoch n + WINDOW."""

Hook = Literal[
    "load",
    "on_begin_recovery",
    "on_conclude_recovery",
    "drain",
    "close_batches",
    "on_end",
    "unload",
]


class Message(msgspec.Struct, array_like=True, tag=True):
    pass


class Parcel(msgspec.Struct, array_like=True):
    """The events that one host sent to one address in one epoch."""

    to: str
    by_name: bool
    """Whether `to` is a context, and not a channel."""
    sender: tuple[int, int]
    """The rank of its context, and its partition."""
    kinds: list[str]
    events: bytes
    marks: bytes
    """For each event: the sender's clock, the position of its cause, and the order of sending."""
    count: int
    contexts: list[str]
    """Those made at run time that the sender knows of; the events may hold their names."""
    late: dict[int, float] = {}
    """By position, the time of each cause that was late. An event that has that time is too."""


class Start(Message):
    context: str
    partition: int
    implicit: list[str]
    created: dict[str, ContextSettings]
    heads: list[bytes]
    """From the last snapshot, one for each partition that the context then had."""
    handles: dict[str, Any]
    thorough: bool = False
    """Whether to restore every session at once, to see that each can be."""
    live: bool = False
    amendments: Amendments = msgspec.field(default_factory=Amendments)
    managed: bool = False
    """Whether to count, and to answer Manage."""
    rows: list[Row] = []
    """What goes with `heads`, if a host takes another's place in a run with no snapshots."""


class Epoch(Message):
    number: int | None
    """None for an epoch of recovery, which must not shift the ones that follow."""
    opening: float | None
    closing: float | None
    hook: Hook | None = None
    blocks: list[Block] = []
    in_order: bool = True
    """Whether no event of the blocks is older than the clock."""
    base: int = 0
    """The position of its first feedback event."""
    shift: int = 0
    """What to add to the positions of the blocks: the number of feedback events so far."""
    feedback: list[Parcel] = []
    parcels: list[Parcel] = []
    created: dict[str, ContextSettings] = {}
    skip: list[int] = []
    """Arrivals that are known to kill the process."""
    careful: bool = False
    """Whether to send a Mark before each arrival."""
    ours: bytes = b""
    """If the one block has only this partition's lines, a 1 for each of those, a 0 for others."""
    taps: dict[str, list[str] | None] = {}
    """By name, the channels whose emitted events someone is receiving. None means all."""
    on_wall_clock: bool = False
    wall: float | None = None
    """On live input, the wall clock, by which outages are timed."""
    restarts: bool = False
    """Whether the clock starts anew at `opening`, as the times so far were only stand-ins."""


class Output(msgspec.Struct, array_like=True):
    sink: str
    data: Any
    count: int
    stamps: list[Stamp]


class Done(Message):
    outputs: list[Output] = []
    parcels: list[Parcel] = []
    failures: list[Failure] = []
    rejected: list[Failure] = []
    """Input that cannot be decoded. Each context that reads it says so."""
    ignored: dict[str, dict[str, int]] = {}
    """By channel and type, the input that nothing here listens for."""
    emitted: int = 0
    late: int = 0
    created: dict[str, ContextSettings] = {}
    wants_snapshot: bool = False
    answers_due: list[int] = []
    """The epochs that are to collect the slow work that plug-ins have begun."""
    next_due: float = float("inf")
    """No timer is due before this."""
    unfinished: bool = False
    """Whether `on_end` has more sessions to go to."""
    tapped: list[Output] = []
    closed_batch: bool = False
    """With the hook "close_batches": whether any was unfinished, in it or in the drain before."""
    timed: str | None = None
    """A monitor that depends on time, if there is one."""
    outage_due: float = float("inf")
    """No timer of an outage is due before the wall clock reads this."""


class Mark(Message):
    """Not a reply: says what a careful host does next. `arrival` is None for timers."""

    arrival: int | None


class Ready(Message):
    """Not a reply: on live input, says that slow work has an answer for the next epoch."""


class Save(Message):
    rest: bool = False
    """Asks for the next piece of the same snapshot."""


class Saved(Message):
    changes: Changes
    has_more: bool = False


class Inspect(Message):
    deadline: bool = False
    """Whether to find the last one, which reads every session."""
    horizon: bool = False


class Status(Message):
    listened: dict[str, str]
    """Event classes as "module:Class", by wire name."""
    timed: str | None
    """A monitor that depends on time, if there is one."""
    timers: int
    sessions: int
    last_deadline: float | None
    restored: int
    """The number of instances that came from a snapshot."""
    volatile: list[str]
    """The monitors that are not persistent."""
    horizon: float = float("inf")
    """If asked for: how far the clock can move at once with no want of memory."""


class Job(Message):
    """A stretch of input to check the order of or to decode; and, as the reply, the result."""

    data: bytes
    decodes: bool = False


class Manage(Message):
    """What an operator asks of a host, with its arguments as JSON; and the reply."""

    verb: str
    data: bytes = b"[]"
    problem: str | None = None


class Refusal(Message):
    """In place of any reply. It ends the run."""

    message: str
    exit_status: int


Request = Start | Epoch | Save | Inspect | Job | Manage
Reply = Done | Mark | Ready | Saved | Status | Job | Manage | Refusal
