"""How long each case of a process log took."""

from correlator import Event, Session, field, on


class Activity(Event):
    case: str = field(name="case:concept:name")
    name: str = field(name="concept:name")


class Took(Event):
    case: str
    seconds: float


class CaseDuration(Session):
    correlate_by = "case"
    began: float | None = None
    ended: float = 0.0

    @on(Activity)
    def note(self, activity: Activity) -> None:
        self.ended = activity.time
        if self.began is None:
            self.began = activity.time

    def on_end(self) -> None:
        self.emit(Took(self.key, self.ended - self.began))
