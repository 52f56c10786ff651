"""Five failed logins in a minute and then a success: one alert an hour for each address."""

from correlator import Event, Monitor, count, on, param, stream


class Login(Event):
    address: str
    user: str
    ok: bool


class Alert(Event):
    address: str
    user: str
    failures: int


class PasswordGuessing(Monitor):
    least = param(5)

    bursts = (
        stream(Login, ok=False)
        .by("address")
        .within("1m")
        .aggregate(count())
        .having(lambda login, failures, least: failures >= least, least)
    )
    successes = stream(Login, ok=True).by("address")

    # A success pairs with its address's latest burst, if that is under five minutes old.
    @on(bursts.within("5m").last(1).join(successes).once_per("1h"))
    def alert(self, failure: Login, failures: int, success: Login) -> None:
        self.emit(Alert(success.address, success.user, failures))
