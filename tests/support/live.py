"""A shop with a payment deadline, run live, and a clock that can be put forward."""

import json
import signal
import subprocess
from contextlib import contextmanager

from correlator.contexts.feeds.live_state import decode_turn
from correlator.persistence.input_log import FOLDER_NAME, InputLog

from .running import rows, started, wait_until, write

MONITORS = """
import os, time
from correlator import Event, Monitor, every, match, on, param, wait
from correlator import SourceDown, SourceUp

class Order(Event):
    id: str

class Payment(Event):
    id: str

class Stall(Event):
    seconds: float

class Note(Event):
    what: str
    id: str = ""

class Shop(Monitor):
    deadline = param("1h")
    order = match(Order)
    payment = match(Payment, id=order.id)

    @on(every(order) >> (wait(deadline) & ~payment))
    def unpaid(self, order):
        self.emit(Note("unpaid", order.id))

    @on(Order, Payment)
    def seen(self, event):
        self.emit(Note(type(event).__name__.lower(), event.id))

    @on(Stall)
    def stall(self, event):
        time.sleep(event.seconds)

    @on(SourceDown, SourceUp)
    def source(self, event):
        self.emit(Note(type(event).__name__, event.source))
"""

_SHIFTED_CLOCK = """
import os, time
real, shift = time.time, float(os.environ["HOURS_LATER"]) * 3600
time.time = lambda: real() + shift
"""


def shop(folder, source='path = "-"', deadline="1h", interval=None, more=""):
    """Writes the app. With an `interval` it has persistence."""
    state = f'[persistence]\npath = "state"\ninterval = "{interval}"' if interval else ""
    write(folder, monitors_py=MONITORS)
    (folder / "app.toml").write_text(
        f"""
        [contexts.shop]
        monitors = [{{ class = "monitors:Shop", params = {{ deadline = "{deadline}" }} }}]
        [sinks.out]
        path = "out.jsonl"
        [sources.shop]
        {source}
        {more}
        {state}
        """
    )


def line(kind, id, time=None):
    stamp = {} if time is None else {"time": time}
    return json.dumps({"type": kind, "id": id, **stamp}) + "\n"


def append(path, *lines):
    with path.open("a") as file:
        file.write("".join(lines))


def notes(folder):
    """The whole lines of the output, as "what id"."""
    path = folder / "out.jsonl"
    text = path.read_text().rpartition("\n")[0] if path.exists() else ""
    return [f"{row['what']} {row['id']}" for row in rows(text)]


def hours_later(folder, hours):
    """The environment of a process whose wall clock is that far ahead."""
    (folder / "site").mkdir(exist_ok=True)
    (folder / "site/sitecustomize.py").write_text(_SHIFTED_CLOCK)
    return {"PYTHONPATH": str(folder / "site"), "HOURS_LATER": str(hours)}


def little_room(folder):
    """The environment of a run that sorts a backlog within 2 MiB."""
    (folder / "site").mkdir(exist_ok=True)
    patch = "from correlator.adapters.live import hold\nhold.MOST_BYTES = 2 << 20\n"
    (folder / "site/sitecustomize.py").write_text(patch)
    return {"PYTHONPATH": str(folder / "site")}


def logged_turns(folder):
    return [decode_turn(record) for _, record in InputLog(folder / "state" / FOLDER_NAME).read(0)]


class Live:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process

    def send(self, *lines):
        self.process.stdin.write("".join(lines).encode())
        self.process.stdin.flush()

    def until(self, condition):
        assert wait_until(condition, self.process), self.log()

    def expect(self, note):
        self.until(lambda: note in notes(self.folder))

    def log(self):
        return (self.folder / "log.txt").read_text()

    def finish(self, status=0):
        self.process.stdin.close()
        assert self.process.wait() == status, self.log()

    def stop(self, status=0):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait() == status, self.log()


@contextmanager
def live(folder, *arguments, **options):
    """`correlator run app.toml`, which is killed with all its processes on leaving."""
    with started(
        folder, "run", "app.toml", *arguments, stdin=subprocess.PIPE, **options
    ) as process:
        yield Live(folder, process)
