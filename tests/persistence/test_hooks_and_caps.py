"""The order of a recovery, and the limits that keep state from growing without end."""

from support.resuming import Installation

HOOKS = """
class Speaks:
    def say(self, what):
        self.emit(Note(f"{type(self).__name__} {what}"))

    def on_load(self):
        self.say("load")

    def on_begin_recovery(self):
        self.say("begin")
        self.route(E())

    def on_conclude_recovery(self):
        self.say("conclude")

    def on_end(self):
        self.say("end")

    def on_unload(self):
        self.say("unload")

class Volatile(Speaks, Monitor):
    persistent = False
    seen: int = 0

    @on(A)
    def see(self, a):
        self.seen += 1
        self.say(f"saw {self.seen}")

class Kept(Speaks, Monitor):
    @on(E)
    def hear(self, e):
        self.say("heard")

    @on(wait(5))
    def ring(self):
        self.say("timer")

class Keyed(Speaks, Session):
    correlate_by = "n"

    @on(A)
    def see(self, a): ...
"""


def test_hooks_run_in_the_documented_order(tmp_path):
    app = Installation(tmp_path, HOOKS, "Volatile", "Kept", "Keyed")
    ending = ["Volatile end", "Kept end", "Keyed end", "Volatile unload"]
    assert app.run("A1") == ["Volatile load", "Kept load", "Keyed load", "Volatile saw 1", *ending]
    assert app.run("A1@9") == [
        *("Kept begin", "Kept heard", "Keyed begin", "Kept heard"),
        "Volatile load",
        *("Kept conclude", "Keyed conclude"),
        *("Kept timer", "Volatile saw 1"),
        *ending,
    ]


def test_the_cap_on_partial_matches_names_the_monitor_and_line_and_holds_after_a_restart(tmp_path):
    code = """
    class Hoarder(Monitor):
        a = match(A)

        @on(every(a) >> match(B, n=a.n))
        def pair(self, a, b):
            self.emit(Note(a.n))
    """
    app, cap = Installation(tmp_path, code, "Hoarder"), "max_partial_matches = 4"
    app.run("A1 A2", more=cap)
    assert app.run("A3 A4 B4 B1 A5 B5 B2 B3", more=cap) == [1, 5, 2, 3]
    [error] = app.errors
    assert (error["monitor"], error["event"]["n"]) == ("Hoarder", 4)
    assert "partial matches in the listener pair at " in error["cause"]
    assert "resumed_monitors.py:8, which is the limit" in error["cause"]
    assert "max_partial_matches" in error["cause"]


def test_the_cap_on_listeners_names_the_monitor_and_line(tmp_path):
    code = """
    class Leaky(Monitor):
        @on(A)
        def start(self, a):
            self.listen(match(B), self.start)
    """
    app = Installation(tmp_path, code, "Leaky")
    app.run("A A A", more="max_partial_matches = 3")
    [error] = app.errors
    assert error["monitor"] == "Leaky"
    assert "3 listeners in one instance" in error["cause"]
    assert 'resumed_monitors.py", line 8' in error["traceback"]


def test_a_routing_loop_is_ended_and_the_next_input_is_taken(tmp_path):
    code = """
    class Echo(Monitor):
        @on(A)
        def again(self, a):
            self.route(A(a.n + 1))

        @on(B)
        def other(self, b):
            self.emit(Note("went on"))
    """
    app = Installation(tmp_path, code, "Echo")
    assert app.run("A B A", more="max_routed = 50") == ["went on"]
    assert [(each["monitor"], each["event"]["n"]) for each in app.errors] == [("Echo", 50)] * 2
    assert "raise max_routed" in app.errors[0]["cause"]
    assert 'resumed_monitors.py", line 8' in app.errors[0]["traceback"]


def test_an_event_is_tried_only_on_the_partial_matches_of_its_key(tmp_path):
    code = """
    TRIED = []

    def counted(event):
        TRIED.append(event)
        return True

    class Waits(Monitor):
        a = match(A)

        @on(every(a) >> within("6h", match(B, counted, n=a.n)))
        def pair(self, a, b):
            self.emit(Note(len(TRIED)))
    """
    app = Installation(tmp_path, code, "Waits")
    app.run(" ".join(f"A{n}" for n in range(2000)))
    assert app.run("B5000 B77") == [1]
