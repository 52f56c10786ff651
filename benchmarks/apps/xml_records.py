"""Cycle times from workflow XML that has no event classes."""

from correlator import Record, Session, on, xpath


class CycleTime(Session):
    correlate_by = xpath("//process-instance-ID")
    timeout = "30d"
    started: float = 0.0

    @on(Record)
    def note(self, event: Record) -> None:
        if event.type == "PROCESS_STARTED":
            self.started = event.time
        else:
            self.publish("CycleTime", event.time - self.started, case=self.key)
            self.invalidate()
