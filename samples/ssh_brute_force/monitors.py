"""Addresses that fail five SSH logins in a minute, and those that then get in."""

from correlator import Event, Session, count, on, param, stream


class Failed(Event):
    user: str
    address: str


class Accepted(Event):
    user: str
    address: str


class Attack(Event):
    address: str
    failures: int


class BreakIn(Event):
    address: str
    user: str


class BruteForce(Session):
    correlate_by = "address"
    timeout = "10m"
    limit = param(5)
    attacking: bool = False

    @on(stream(Failed).within("1m").aggregate(count()))
    def failed(self, attempt: Failed, failures: int) -> None:
        if failures >= self.limit and not self.attacking:
            self.attacking = True
            self.emit(Attack(self.key, failures))

    @on(Accepted)
    def accepted(self, login: Accepted) -> None:
        if self.attacking:
            self.emit(BreakIn(self.key, login.user))
