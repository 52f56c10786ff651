"""How long each case of a process log took. The log is grouped by case, not ordered by time."""

from correlator import Event, Session, field, on


class Step(Event):
    case: str = field(name="Case ID")
    activity: str = field(name="Activity")


class Duration(Event):
    case: str
    hours: float
    steps: int
    closed: bool


class Case(Session):
    correlate_by = "case"
    opened: float = 0.0
    latest: float = 0.0
    steps: int = 0

    def on_load(self) -> None:
        self.opened = self.now

    @on(Step)
    def step(self, step: Step) -> None:
        self.latest = step.time
        self.steps += 1
        if step.activity == "Close":
            self.report(closed=True)
            self.invalidate()

    def on_end(self) -> None:
        self.report(closed=False)

    def report(self, closed: bool) -> None:
        self.emit(Duration(self.key, (self.latest - self.opened) / 3600, self.steps, closed))
