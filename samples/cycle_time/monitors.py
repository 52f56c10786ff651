"""Cycle times of an order process that two systems report on.

A workflow engine sends XML as an order starts and completes, and an ERP system records
cancellations in a table. cycle_time.xml gives the session its triggers, key, timeout and storage.
The metrics go to metrics.db, and an evaluator speaks up about each order that took over three days.

    correlator run app.toml

Or live, with the XML pushed and the table polled:

    correlator run live.toml
    curl --data-binary @workflow.xml http://127.0.0.1:8470/workflow
"""

from correlator import Record, Session, on


class CycleTime(Session):
    started: float | None = None
    ended: float | None = None
    outcome: str = ""

    @on(Record, type="PROCESS_STARTED")
    def start(self, event: Record) -> None:
        self.started = event.time
        self.measure()

    @on(Record, lambda event: event.type != "PROCESS_STARTED")
    def end(self, event: Record) -> None:
        self.ended, self.outcome = event.time, event.type.removeprefix("PROCESS_").lower()
        self.measure()

    def measure(self) -> None:
        """The two systems report on their own schedules, so either event may come first."""
        if self.started is not None and self.ended is not None:
            seconds = self.ended - self.started
            self.publish("CycleTime", seconds, order=self.key, outcome=self.outcome)
            self.invalidate()

    def on_timeout(self) -> None:
        self.publish("Abandoned", 1, order=self.key)
