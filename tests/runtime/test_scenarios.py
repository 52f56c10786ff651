"""Scenarios as they run: transitions, commands, instances from the config, and recovery."""

import random
import tracemalloc

import pytest

from correlator import (
    CreateScenario,
    DefinitionError,
    DeleteScenario,
    EditScenario,
    Monitor,
    Scenario,
    ScenarioStatus,
    State,
    above,
    every,
    match,
    on,
    output,
    param,
    repeat,
    transition,
)
from correlator.testing import Harness
from support.letters import A, B, C, D, Note, label, stream


class Job(Scenario):
    floor = param(0)
    goal = param(10)
    patience = param("1m")
    total = output(0)

    idle = State()
    busy = State()
    done = State(final=True)

    start = transition(idle, busy, on=match(A, n=above(floor)))

    @transition(busy, on=B)
    def add(self, event):
        self.total += event.n

    reach = transition(busy, done, when=lambda self: self.total >= self.goal)
    rest = transition(busy, idle, after=patience)
    renew = transition(busy, busy, on=C)
    abort = transition([idle, busy], done, on=D, when=lambda self, event: event.n == self.goal)


def create(instance="x", scenario="Job", **params):
    return CreateScenario(scenario, instance, params)


def edit(instance="x", scenario="Job", **params):
    return EditScenario(scenario, instance, params)


def play(cls, *steps, params=None, restarts=False):
    """A step is an event, a stream of letters, or seconds to let pass."""
    harness = Harness(cls, params=params, start=0)
    for step in steps:
        for each in stream(step) if isinstance(step, str) else [step]:
            (harness.advance if isinstance(each, int) else harness.send)(each)
            if restarts:
                harness.restart()
    return harness


def story(harness, errors=0):
    assert len(harness.errors) == errors
    return [
        each.what if isinstance(each, Note) else f"{each.instance} {each.change} {each.state}"
        for each in harness.emitted
    ]


def latest(harness):
    return {each.instance: each for each in harness.emitted if isinstance(each, ScenarioStatus)}


both_ways = pytest.mark.parametrize("restarts", [False, True], ids=["straight", "restarting"])


@both_ways
def test_each_change_is_shown_once(restarts):
    harness = play(Job, "A1", create(goal=5), "B9 A0 A1@1 B2@2 B0 B3@3 A1", restarts=restarts)
    params = {"floor": 0, "goal": 5, "patience": "1m"}
    assert harness.emitted == [
        ScenarioStatus("Job", "x", change, state, params, {"total": total}, time=time)
        for time, change, state, total in [
            (0, "created", "idle", 0),
            (1, "changed", "busy", 0),
            (2, "changed", "busy", 2),
            (3, "finished", "done", 5),
        ]
    ]
    assert (harness.open_timers, harness.errors) == (0, [])


@both_ways
def test_each_instance_has_its_own_parameters_and_outputs(restarts):
    harness = play(Job, create(), create("y", floor=5), "A1 B2 A6 B3", restarts=restarts)
    assert {name: s.outputs["total"] for name, s in latest(harness).items()} == {"x": 5, "y": 3}


@both_ways
@pytest.mark.parametrize(("events", "due"), [("A1@5", 65), ("A1@5 B1@9", 65), ("A1@5 C@9", 69)])
def test_a_timeout_counts_from_the_last_entry_into_its_state(events, due, restarts):
    status = play(Job, create(), events, 500, restarts=restarts).emitted[-1]
    assert (status.state, status.time) == ("idle", due)


@both_ways
def test_a_template_goes_on_waiting_when_its_guard_refuses(restarts):
    harness = play(Job, create(), create("y", goal=2), "D1 D2 A1 D3 D10", restarts=restarts)
    assert story(harness)[2:] == ["y finished done", "x changed busy", "x finished done"]


def test_the_first_transition_takes_an_event_and_the_next_state_misses_it():
    class Fork(Scenario):
        first, left, right, last = State(), State(), State(), State()
        go_left = transition(first, left, on=A)
        go_right = transition(first, right, on=A)
        go_on = transition(left, last, on=A)

    assert story(play(Fork, create(scenario="Fork"), "A")) == ["x created first", "x changed left"]


@both_ways
def test_a_pattern_passes_its_events_and_is_dropped_as_its_state_is_left(restarts):
    class Steps(Scenario):
        open, shut = State(), State()
        close = transition(open, shut, on=C)
        reopen = transition(shut, open, on=C)

        @transition(open, on=every(repeat(2, match(A)) >> match(B)))
        def see(self, several, last):
            self.emit(Note(f"{label(several)} {label(last)}"))

    harness = play(Steps, create(scenario="Steps"), "A1 A2 C C B1 A3 A4 B2", restarts=restarts)
    assert story(harness)[3:] == ["[A3 A4] B2"]


@both_ways
def test_a_pattern_follows_an_output(restarts):
    class Record(Scenario):
        best = output(0)
        watching = State()

        @transition(watching, on=match(A, n=above(best)))
        def beat(self, event):
            self.best = event.n

    harness = play(Record, create(scenario="Record"), "A3 A2 A5 A4", restarts=restarts)
    assert [status.outputs["best"] for status in harness.emitted] == [0, 3, 5]


@both_ways
def test_an_output_that_changes_in_place_is_shown(restarts):
    class Log(Job):
        seen = output([])

        def add(self, event):
            self.seen.append(event.n)

    harness = play(Log, create("x", "Log"), "A1 B1", create("y", "Log"), "B2", restarts=restarts)
    assert [status.outputs["seen"] for status in harness.emitted] == [[], [], [1], [], [1, 2]]


class Noisy(Job):
    def note(self, what):
        self.emit(Note(f"{self.instance} {what}"))

    def start(self, event):
        self.note(f"leaves {self.state}")

    def busy(self):
        self.note(f"enters {self.state}")

    def add(self, event):
        super().add(event)
        if event.n < 0:
            self.die()

    def on_load(self):
        self.note("load")

    def on_edit(self, previous):
        self.note(f"was {previous}")

    def on_begin_recovery(self):
        self.note("begin")

    def on_conclude_recovery(self):
        self.note("conclude")

    def on_end(self):
        self.note("end")

    def on_die(self):
        self.note("die")


def test_hooks_and_actions_run_for_named_instances_only():
    harness = play(Noisy, create(scenario="Noisy"), "A1", edit(scenario="Noisy", goal=3))
    harness.restart()
    harness.end()
    harness.send(B(-1), B(20))
    assert story(harness) == [
        *["x load", "x created idle", "x leaves idle", "x enters busy", "x changed busy"],
        *["x was {'goal': 10}", "x edited busy", "x begin", "x conclude", "x end"],
        *["x deleted busy", "x die"],
    ]
    assert latest(harness)["x"].outputs == {"total": -1}


def test_a_state_may_have_an_action_and_a_subclass_may_add_and_remove_parts():
    class Paused(Job):
        rest = None

        @State()
        def paused(self):
            self.emit(Note(self.state == self.paused))

        pause = transition(Job.busy, paused, after=5)
        resume = transition(paused, "idle", on=A)

    harness = play(Paused, create(scenario="Paused"), "A1", 100, "A1")
    assert story(harness)[2:] == [True, "x changed paused", "x changed idle"]


@both_ways
def test_an_edit_reaches_the_waiting_pattern_and_the_guards(restarts):
    steps = [create(floor=9), "A5", edit(floor=4), "A5 B3", edit(goal=3)]
    assert story(play(Job, *steps, restarts=restarts)) == [
        *["x created idle", "x edited idle", "x changed busy", "x changed busy"],
        *["x edited busy", "x finished done"],
    ]


@both_ways
def test_a_name_is_free_again_once_its_instance_has_ended(restarts):
    steps = [create(), "A1", DeleteScenario("Job", "x"), 100, create(), "D10", create()]
    assert story(play(Job, *steps, restarts=restarts))[2:] == [
        *["x deleted busy", "x created idle", "x finished done", "x created idle"]
    ]


@both_ways
@pytest.mark.parametrize(
    ("command", "message"),
    [
        (create("xray"), "already has an instance 'xray'"),
        (create(""), "not empty"),
        (create(gaol=1), "no parameter 'gaol'; did you mean 'goal'"),
        (create(total=1), "it is an output"),
        (create(instances={}), "no parameter 'instances'"),
        (create(floor="low"), "cannot be 'low'"),
        (create(patience="soon"), "'patience' of Job: 'soon' is not a duration"),
        (edit("xray", floor=7, goal=None), "cannot be None"),
        (edit("xary"), "no instance 'xary'; did you mean 'xray'"),
        (DeleteScenario("Job", "x"), "no instance 'x'"),
    ],
)
def test_a_wrong_command_goes_to_the_error_table_and_changes_nothing(command, message, restarts):
    harness = play(Job, create("xray"), command, "A1", restarts=restarts)
    assert story(harness, errors=1) == ["xray created idle", "xray changed busy"]
    assert message in harness.errors[0].cause
    assert harness.errors[0].event["type"] == type(command).__name__


def test_hooks_refuse_an_instance_or_an_edit_by_raising():
    class Picky(Job):
        def on_load(self):
            assert self.floor < 5

        def on_edit(self, previous):
            self.on_load()

    steps = [create("x", "Picky", floor=5), create("x", "Picky"), edit("x", "Picky", floor=5), "A1"]
    assert story(play(Picky, *steps), errors=2) == ["x created idle", "x changed busy"]


def test_a_transition_whose_action_raises_is_not_taken():
    class Fragile(Job):
        def start(self, event):
            self.total = 6 // (event.n - 1)

    harness = play(Fragile, create(scenario="Fragile"), "A1 A3")
    assert story(harness, errors=1) == ["x created idle", "x changed busy"]
    assert latest(harness)["x"].outputs == {"total": 3}


def test_a_state_whose_action_raises_is_entered_all_the_same():
    class Fragile(Job):
        def busy(self):
            raise ValueError

        done = busy

    harness = play(Fragile, create(scenario="Fragile"), "A1 B10")
    assert story(harness, errors=2)[1:] == ["x changed busy", "x finished done"]


@pytest.mark.parametrize("trigger", [{"after": 0}, {"when": lambda self: True}, {"on": ~match(A)}])
def test_a_loop_at_one_instant_is_stopped(trigger):
    class Spin(Scenario):
        only = State()
        again = transition(only, only, **trigger)

    [failure] = play(Spin, create(scenario="Spin"), 1).errors
    assert "100 transitions at one instant" in failure.cause


def test_many_events_at_one_instant_are_no_loop():
    harness = play(Job, create(goal=150), "A1" + " B1" * 150)
    assert story(harness)[-1] == "x finished done"


def test_other_monitors_command_instances_and_hear_of_them():
    class Boss(Monitor):
        def on_load(self):
            self.route(create("first"))

        @on(ScenarioStatus, instance="first", change="finished")
        def follow_up(self, status):
            self.route(create("second", goal=status.params["goal"] + 1))

    harness = Harness(Boss, Job)
    harness.send(D(10), D(11))
    assert story(harness)[2:] == ["second created idle", "second finished done"]


def test_the_config_gives_defaults_and_instances():
    harness = play(Job, create("c"), params={"goal": 3, "instances": {"a": {}, "b": {"goal": 4}}})
    assert {n: s.params["goal"] for n, s in latest(harness).items()} == {"a": 3, "b": 4, "c": 3}


def test_a_class_may_name_its_instances_itself():
    class Standing(Job):
        instances = {"a": {"floor": 1}, "b": {}}

    assert story(play(Standing, "A1")) == ["a created idle", "b created idle", "b changed busy"]


@pytest.mark.parametrize("instances", [{"a": {"gaol": 1}}, {"a": 5}, {"a": {"patience": "soon"}}])
def test_a_wrong_instance_in_the_config_is_refused_at_load(instances):
    with pytest.raises(DefinitionError, match="the instance 'a' in the config"):
        Harness(Job, params={"instances": instances})


def test_recovery_follows_what_was_edited_in_the_config_and_nothing_else():
    before = {"same": {}, "over": {"goal": 1}, "gone": {}, "edited": {"goal": 5, "floor": 1}}
    harness = play(Job, "D1", edit("edited", patience="5s"), params={"instances": before})
    harness.emitted.clear()
    harness.restart()
    after = {"same": {}, "over": {"goal": 2}, "edited": {"goal": 6}, "new": {}}
    harness.restart(params={"instances": after})
    harness.restart()
    assert story(harness) == ["gone deleted idle", "edited edited idle", "new created idle"]
    assert latest(harness)["edited"].params == {"floor": 0, "goal": 6, "patience": "5s"}


def test_recovery_does_not_copy_the_config_for_each_instance():
    def peak_bytes(count):
        harness = Harness(Job, params={"instances": {str(n): {} for n in range(count)}})
        tracemalloc.start()
        try:
            harness.restart(params={"instances": {str(n): {} for n in range(count + 1)}})
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(400) < 5 * peak_bytes(100)


def test_an_edited_default_is_for_new_instances_only():
    harness = play(Job, create("stated", floor=0), create("own", floor=2), create("default"))
    harness.restart(params={"floor": 7})
    harness.send(create("new"), A(3))
    shown = {name: (s.params["floor"], s.state) for name, s in latest(harness).items()}
    assert shown == {
        "stated": (0, "busy"),
        "own": (2, "busy"),
        "default": (0, "busy"),
        "new": (7, "idle"),
    }


def edited_job(**parts):
    return type("Job", (Job,), parts)


def test_waiting_instances_take_up_edited_transitions():
    harness = play(Job, create(), "A1", 30)
    skip = transition(Job.busy, Job.done, on=match(A, n=9))
    harness.restart(edited_job(abort=None, skip=skip, renew=transition("busy", "busy", on=D)))
    harness.send(C())
    harness.advance(30)
    harness.send(A(1), D(10), A(9))
    assert story(harness)[2:] == ["x changed idle", "x changed busy", "x finished done"]


def test_recovery_refuses_a_state_that_is_gone():
    harness = play(Job, create(), "A1")
    with pytest.raises(BaseException, match=r"instance 'x' of scenario Job.*state busy"):
        harness.restart(
            edited_job(
                **dict.fromkeys(["busy", "start", "add", "reach", "rest", "renew"]),
                abort=transition("idle", "done", on=D),
            )
        )


def test_recovery_refuses_a_changed_transition_with_partial_matches():
    def job(last):
        return edited_job(start=transition("idle", "busy", on=match(A) >> match(last)))

    harness = play(job(B), create(), "A1")
    with pytest.raises(BaseException, match="transition start has partial matches"):
        harness.restart(job(C))


@pytest.mark.parametrize("seed", range(5))
def test_recovery_at_every_step_changes_nothing(seed):
    rng = random.Random(seed)

    def step():
        name, n = rng.choice("xyz"), rng.randrange(6)
        commands = [create(name, goal=n * 3), edit(name, floor=n), DeleteScenario("Job", name)]
        return rng.choice([*commands, create(name), A(n), A(n), B(n), B(n), C(), D(n), 25])

    steps = [step() for _ in range(80)]
    straight, restarting = play(Job, *steps), play(Job, *steps, restarts=True)
    assert (restarting.emitted, restarting.errors) == (straight.emitted, straight.errors)
    assert len(straight.emitted) > 10


def test_a_renamed_scenario_takes_commands_under_its_new_name():
    class Task(Job):
        renamed_from = "Job"

    harness = Harness(Job)
    harness.send(CreateScenario("Job", "old"))
    harness.restart(Task)
    harness.send(DeleteScenario("Job", "old"))
    harness.send(DeleteScenario("Task", "old"), CreateScenario("Task", "new"))
    assert [each.change for each in harness.emitted] == ["created", "deleted", "created"]
    assert [each.cause for each in harness.errors] == [
        "ValueError: there is no scenario 'Job'; choose from 'Task'"
    ]
