"""A threshold on readings, whose alert says when its reading was sent."""

from correlator import Event, Monitor, above, on


class Reading(Event):
    sensor: int
    value: int
    sent: float


class Alert(Event):
    sent: float


class TooHigh(Monitor):
    @on(Reading, value=above(97))
    def alert(self, reading: Reading) -> None:
        self.emit(Alert(reading.sent))
