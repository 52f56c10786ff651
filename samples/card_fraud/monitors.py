"""Card fraud in two partitioned contexts that share a blocklist.

One context has its events by card, and blocks a card that is used in two countries within ten
minutes. The other has them by merchant, and reports those where blocked cards keep turning up.
"""

from dataclasses import dataclass

from correlator import Event, Monitor, Session, count, on, stream


class Payment(Event):
    card: str
    merchant: str
    country: str
    amount: float


class Blocked(Event):
    card: str
    reason: str


class Declined(Event):
    card: str
    merchant: str
    reason: str


class SuspectMerchant(Event):
    merchant: str
    declined: int


@dataclass
class Block:
    reason: str
    since: float = 0.0


class ImpossibleTravel(Session):
    correlate_by = "card"
    timeout = "10m"
    country: str | None = None

    @on(Payment)
    def screen(self, payment: Payment) -> None:
        if self.country not in (None, payment.country):
            block = Block(f"used in {self.country} and {payment.country}", since=self.now)
            if self.store.table("blocklist", Block).add(payment.card, block):
                self.emit(Blocked(payment.card, block.reason))
        self.country = payment.country
        self.send(payment, "screened")


class BlockedCardUse(Monitor):
    @on(Payment)
    def decide(self, payment: Payment) -> None:
        block = self.store.table("blocklist", Block).get(payment.card)
        # The other context may be ahead of this one, so a block counts only from its own time.
        if block is not None and block.since <= payment.time:
            declined = Declined(payment.card, payment.merchant, block.reason)
            self.emit(declined)
            self.route(declined)

    @on(stream(Declined).by("merchant").within("1h").aggregate(count()))
    def watch(self, declined: Declined, number: int) -> None:
        if number == 3:
            self.emit(SuspectMerchant(declined.merchant, number))
