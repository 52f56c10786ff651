"""Readings more than three deviations from their sensor's mean of the last hour."""

from correlator import Event, Monitor, count, mean, on, param, stddev, stream


class Reading(Event):
    sensor: str
    degrees: float | None


class Anomaly(Event):
    sensor: str
    degrees: float | None
    usual: float


def is_unusual(reading: Reading, usual: float, spread: float, n: int, sigmas: float) -> bool:
    if reading.degrees is None or n < 12:
        return False
    return abs(reading.degrees - usual) > sigmas * spread


class Anomalies(Monitor):
    sigmas = param(3.0)

    @on(
        stream(Reading)
        .by("sensor")
        .within("1h")
        .aggregate(mean("degrees"), stddev("degrees"), count("degrees"))
        .having(is_unusual, sigmas)
        .once_per("15m")
    )
    def report(self, reading: Reading, usual: float, spread: float, n: int) -> None:
        self.emit(Anomaly(reading.sensor, reading.degrees, round(usual, 1)))
