"""A sensor that stops reporting, and its return."""

from correlator import Event, Session, every, match, on, param, wait


class Reading(Event):
    sensor: str
    value: float


class Silent(Event):
    sensor: str
    last_value: float


class Back(Event):
    sensor: str


class Watchdog(Session):
    correlate_by = "sensor"
    patience = param("10s")
    is_silent: bool = False

    reading = match(Reading)
    next_reading = match(Reading)

    @on(every(reading) >> (wait(patience) & ~next_reading))
    def silent(self, last: Reading) -> None:
        self.is_silent = True
        self.emit(Silent(last.sensor, last.value))

    @on(Reading)
    def heard(self, reading: Reading) -> None:
        if self.is_silent:
            self.is_silent = False
            self.emit(Back(reading.sensor))
