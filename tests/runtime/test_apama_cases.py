"""The examples of Apama's manual. They are not part of this repository, so they may be absent."""

import json
import re
from pathlib import Path

import pytest

from correlator import Event, Monitor, below, completed, every, match, on, unmatched
from correlator.testing import Harness
from support.letters import LETTERS, A, D, E, F, Letter, Note, label, notes, run, stream, watcher

PATH = Path(__file__).parents[3] / "shared" / "reference" / "apama-cases.json"
if not PATH.exists():
    pytest.skip("the examples of Apama's manual are not here", allow_module_level=True)
CASES = {case["id"]: case for case in json.loads(PATH.read_text())}

LOOSEST_FIRST = [("->", "__rshift__"), ("or", "__or__"), ("xor", "__xor__"), ("and", "__and__")]


def parse(tokens, level=0):
    """Apama's precedence is not Python's."""
    if level < len(LOOSEST_FIRST):
        word, method = LOOSEST_FIRST[level]
        pattern = parse(tokens, level + 1)
        while tokens[:1] == [word]:
            del tokens[0]
            pattern = getattr(pattern, method)(parse(tokens, level + 1))
        return pattern
    token = tokens.pop(0)
    if token == "(":
        pattern = parse(tokens)
        assert tokens.pop(0) == ")"
        return pattern
    if token in ("all", "not"):
        return every(parse(tokens, level)) if token == "all" else ~parse(tokens, level)
    return match(LETTERS[token])


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["kind"] != "program"])
def test_expression(name):
    case = CASES[name]
    tokens = re.findall(r"->|\w+|[()]", case["expr"])
    harness = run(watcher(parse(tokens)), " ".join(case["input"]))
    assert tokens == []
    fired = [sorted(note.replace("-", "").split()) for note in notes(harness)]
    assert sorted(fired) == sorted(map(sorted, case["matches"]))


def unmatched_completed(inputs):
    class Named(Event):
        name: str
        n: int

    class Program(Monitor):
        def note(self, what, event):
            self.emit(Note([what, f'A("{event.name}",{event.n})']))

        @on(Named, name="foo", n=below(10))
        def ordinary(self, event):
            self.note("match", event)
            self.route(Named("foo", event.n + 1))

        @on(every(completed(match(Named, name="foo", n=below(10)))))
        def done(self, event):
            self.note("completed", event)

        @on(every(unmatched(match(Named))))
        def missed(self, event):
            self.note("unmatched", event)

    harness = Harness(Program)
    harness.send(*(Named(*json.loads(f"[{text[2:-1]}]")) for text in inputs))
    return notes(harness)


def route_not_route(inputs):
    class Program(Monitor):
        def on_load(self):
            self.route(D())
            self.listen(~match(E), self.absent)
            self.route(F())

        def absent(self):
            self.emit(Note(["fired", "not E"]))

        @on(D, F)
        def processed(self, event):
            self.emit(Note(["processed", type(event).__name__]))

    return notes(run(Program, " ".join(inputs)))


def two_listeners(inputs):
    class Program(Monitor):
        @on(A)
        def first(self, event):
            self.emit(Note([label(event)]))

        @on(A)
        def second(self, event):
            self.emit(Note([label(event)]))

    return notes(run(Program, " ".join(inputs)))


def external_timestamps(inputs):
    class Program(Monitor):
        @on(Letter)
        def stamp(self, event):
            self.emit(Note([event.time, label(event)]))

    harness = Harness(Program, start=0)
    for text in inputs:
        if text.startswith("&TIME"):
            harness.advance(float(text[6:-1]) - harness.now)
        else:
            [event] = stream(text)
            harness.send(type(event)(event.n))
    return notes(harness)


PROGRAMS = {
    "program-unmatched-completed": unmatched_completed,
    "program-route-not-route": route_not_route,
    "program-two-listeners": two_listeners,
    "program-external-timestamps": external_timestamps,
}


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["kind"] == "program"])
def test_program(name):
    assert PROGRAMS[name](CASES[name]["input"]) == CASES[name]["matches"]
