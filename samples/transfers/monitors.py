"""Transfers between accounts that two processes share. No money is made or lost.

The tellers do not run in step, so two transfers that compete for the same funds may go either way.
None in this input do.
"""

from correlator import Event, Monitor, on


class Transfer(Event):
    id: str
    source: str
    target: str
    cents: int


class Refused(Event):
    id: str
    reason: str


class Statement(Event):
    balances: dict[str, int]
    total: int


class Teller(Monitor):
    @on(Transfer)
    def move(self, transfer: Transfer) -> None:
        balances = self.store.table("balances", int)
        with self.store.transaction():
            if transfer.source not in balances or transfer.target not in balances:
                self.emit(Refused(transfer.id, "no such account"))
            elif not 0 < transfer.cents <= balances[transfer.source]:
                self.emit(Refused(transfer.id, "the funds do not cover it"))
            else:
                balances[transfer.source] -= transfer.cents
                balances[transfer.target] += transfer.cents


class Auditor(Monitor):
    def on_end(self) -> None:
        balances = dict(self.store.table("balances", int))
        self.emit(Statement(balances, sum(balances.values())))
