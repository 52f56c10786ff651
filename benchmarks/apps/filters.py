"""Many templates: a listener for each line of the file that the variable RULES names."""

import json
import os

from correlator import Event, Monitor, above, between, every, match


class Tick(Event):
    symbol: str
    price: int
    volume: int


class Hit(Event):
    rule: int


class Filters(Monitor):
    def on_load(self) -> None:
        with open(os.environ["RULES"]) as lines:
            for rule in map(json.loads, lines):
                price, volume = between(rule["lo"], rule["hi"]), above(rule["v"])
                tick = match(Tick, symbol=rule["symbol"], price=price, volume=volume)
                self.listen(every(tick), self.report, rule["rule"])

    def report(self, rule: int, tick: Tick) -> None:
        self.emit(Hit(rule))
