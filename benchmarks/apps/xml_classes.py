"""Cycle times from workflow XML, with fields bound by XPath."""

from correlator import Event, Session, field, on, xpath


class Workflow(Event):
    instance: str = field(name="business-process-event/process-instance-ID")
    process: str = field(name="//process-ID")


class Started(Workflow, tag="PROCESS_STARTED"):
    pass


class Completed(Workflow, tag="PROCESS_COMPLETED"):
    pass


class CycleTime(Session):
    correlate_by = xpath("//process-instance-ID")
    timeout = "30d"
    started: float = 0.0

    @on(Started)
    def start(self, event: Started) -> None:
        self.started = event.time

    @on(Completed)
    def finish(self, event: Completed) -> None:
        self.publish("CycleTime", event.time - self.started, case=self.key)
        self.invalidate()
