"""Sessions: how long each process instance ran."""

from correlator import Event, Session, on


class ProcessStarted(Event):
    id: str


class ProcessCompleted(Event):
    id: str


class ProcessCanceled(Event):
    id: str


class CycleTime(Event):
    id: str
    seconds: float


class Process(Session):
    correlate_by = "id"
    began: float | None = None

    @on(ProcessStarted)
    def begin(self, start: ProcessStarted) -> None:
        self.began = start.time

    @on(ProcessCompleted, ProcessCanceled)
    def end(self, end: ProcessCompleted | ProcessCanceled) -> None:
        if self.began is not None:
            self.emit(CycleTime(end.id, end.time - self.began))
        self.invalidate()
