"""State outlasts edits of the code. What cannot is refused by name, and left as it was."""

import pytest

from correlator import StateError
from support.resuming import Installation
from support.running import correlator

ORDERS = """
from dataclasses import dataclass

@dataclass
class Line:
    size: int

class Orders(Session):
    correlate_by = "n"
    total: int = 0

    @on(A)
    def add(self, a):
        self.total += 1
        self.line = Line(a.n)

    @on(every(match(B)) >> match(C))
    def pair(self, b, c):
        self.emit(Note(f"pair {self.key}"))

    @on(every(match(D)) >> wait(10))
    def late(self, d):
        self.emit(Note(f"late {self.key} at {self.now}"))

    @on(F)
    def show(self, f):
        self.emit(Note(repr(self.total)))
"""
SETTING = '    correlate_by = "n"\n'


def edited(*pairs, settings=""):
    code = ORDERS.replace(SETTING, f"{SETTING}    {settings}\n")
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in code
        code = code.replace(old, new)
    return code


@pytest.fixture
def app(tmp_path):
    app = Installation(tmp_path, ORDERS, "Orders")
    assert app.run("A1 A1 A2 B1 D2") == []
    return app


def refusal(app, code, *monitors):
    """The message. The old code must then go on as if nothing had been tried."""
    before = app.snapshot
    app.edit(code, *monitors)
    with pytest.raises(StateError) as caught:
        app.run("F1 C1@20")
    assert app.snapshot == before
    app.edit(ORDERS, "Orders")
    assert app.run() == ["2", "late 2 at 10.0", "pair 1"]
    assert "monitor Orders in context main" in str(caught.value)
    return str(caught.value)


def test_added_attributes_and_fields_take_their_defaults(app):
    shown = "repr((self.total, self.tags, self.line))"
    added = "size: int\n    unit: str = 'kg'"
    app.edit(edited("repr(self.total)", shown, "size: int", added, settings="tags: list = [7]"))
    assert app.run("F1") == ["(2, [7], Line(size=1, unit='kg'))"]


def test_untouched_listeners_keep_their_partial_matches_as_others_come_and_go(app):
    app.edit(edited("@on(F)", "@on(every(match(E) >> match(E)))", "show(self, f)", "new(self, *_)"))
    assert app.run("F1 E1 E1 C1@20") == ["2", "late 2 at 10.0", "pair 1"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (("match(C)", "match(E)"), "listener pair has partial matches"),
        (("wait(10)", "wait(11)"), "listener late has partial matches"),
        (("def pair", "def couple"), "listener pair has partial matches"),
        (("total: int = 0", "total: list = []"), "'total' was a number, and is now a list"),
        (("size: int", "size: int\n    unit: str"), "new field 'unit' with no default"),
        (("Line", "Item"), "Line no longer exists"),
        (('= "n"', '= ("n", "time")'), "correlate_by was 'n'"),
        (('(Session):\n    correlate_by = "n"', "(Monitor):"), "it was a Session"),
        ((SETTING, f"{SETTING}    version = 0\n"), "it has version 1"),
        ((SETTING, f"{SETTING}    persistent = False\n"), "no longer has it as a persistent"),
    ],
)
def test_a_misfit_is_named_and_the_state_is_left_alone(app, change, said):
    assert said in refusal(app, edited(*change))


MIGRATION = """version = 2

    def on_migrate(self, state, version):
        state["total"] = [version, state["total"], state.pop("line")]
"""


def test_a_higher_version_migrates_once_and_drops_only_what_does_not_fit(app):
    changes = ("total: int = 0", "total: list = []", "match(C)", "match(E)", "size:", "amount:")
    app.edit(edited(*changes, settings=MIGRATION))
    assert app.run("F1 E1 F2@20") == [
        "[1, 2, {'size': 1}]",
        "late 2 at 10.0",
        "[1, 1, {'size': 2}]",
    ]
    assert "migrated from version 1 to 2" in app.log
    assert "'pair': 1" in app.log
    assert app.run("F1@21 B1 E1") == ["[1, 2, {'size': 1}]", "pair 1"]
    assert "migrated" not in app.log


def test_a_migration_that_fails_shows_the_users_line(app):
    said = refusal(app, edited(settings=MIGRATION.replace('"line"', '"lines"')))
    assert "in on_migrate" in said
    assert "KeyError: 'lines'" in said


def test_a_renamed_monitor_is_refused_until_it_says_where_it_came_from(app):
    assert 'renamed_from = "Orders"' in refusal(app, edited("Orders", "Sales"), "Sales")
    app.run("B2@21")
    app.edit(edited("class Orders", "class Sales", settings='renamed_from = "Orders"'), "Sales")
    assert app.run("F1@22") == ["2"]
    app.edit(edited("Orders", "Sales"))
    assert app.run("F1@23 C2") == ["2", "pair 2"]


def test_a_new_monitor_is_loaded_beside_the_restored_ones(app):
    new = "class New(Monitor):\n    def on_load(self):\n        self.emit(Note('loaded'))"
    app.edit(ORDERS + new, "Orders", "New")
    assert app.run("F1") == ["loaded", "2"]
    assert app.run("F2") == ["1"]


def test_a_changed_timeout_counts_from_the_last_event(tmp_path):
    code = """
    class Idle(Session):
        correlate_by = "n"
        timeout = 100

        @on(A)
        def see(self, a): ...

        def on_timeout(self):
            self.emit(Note([self.key, self.now]))
    """
    app = Installation(tmp_path, code, "Idle")
    app.run("A1@0 A2@20 A3@50")
    app.edit(code.replace("100", "40"))
    assert app.run("A4@95") == [[1, 50], [2, 60], [3, 90]]


def test_a_run_time_listener_needs_its_method(tmp_path):
    code = """
    class Waits(Monitor):
        @on(A)
        def start(self, a):
            self.listen(match(B, n=a.n), self.found)

        def found(self, b):
            self.emit(Note(b.n))
    """
    app = Installation(tmp_path, code, "Waits")
    app.run("A1")
    app.edit(code.replace("found", "arrived"))
    with pytest.raises(StateError, match=r"monitor Waits.*'found'"):
        app.run("B1")
    app.edit(code.replace("b.n", "-b.n"))
    assert app.run() == [-1]


def test_a_context_that_has_state_cannot_just_go(tmp_path):
    app = Installation(tmp_path, ORDERS, "Orders")
    app.run("A1", more='[contexts.other]\nmonitors = ["resumed_monitors:Orders"]')
    with pytest.raises(StateError, match="has the context other, which the app no longer has"):
        app.run("F1")
    correlator(tmp_path, "state", "drop", "state", "Orders", "--context", "other")
    assert app.run() == ["1"]
