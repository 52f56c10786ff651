"""A stream that cannot work is refused as its monitor is defined, with the line and the remedy."""

import re
from decimal import Decimal

import pytest

import correlator
from correlator import Aggregate, DefinitionError, Event, Monitor, match, on, stream


class Tick(Event):
    symbol: str
    price: float
    tags: list[str] = []
    firm: bool = True
    fee: Decimal = Decimal(0)


class Growing(Aggregate):
    def add(self, value):
        pass

    def value(self):
        return 0


NAMES = {name: getattr(correlator, name) for name in correlator.__all__}
NAMES |= {"Tick": Tick, "Growing": Growing, "s": stream(Tick), "t": match(Tick)}

MISUSES = {
    "stream('Tick')": "stream() takes an Event class",
    "stream(Tick, Tick)": "stream() takes an Event class",
    "s.aggregate(count(lambda tick: tick.price > 5))": "count(where=...)",
    "s.aggregate(count('firm'))": "write total('firm')",
    "s.last(1).join(s, on='price', other_on='fee')": "cannot pair float with Decimal",
    "s.within(0)": "a microsecond or more",
    "s.within('soon')": "'soon' is not a duration",
    "s.last(2.5)": "a whole number of 1 or more",
    "s.within(5)": "nothing uses this window",
    "s.within(5).by('symbol').aggregate(count())": "by() and where() go before it",
    "s.within(5).aggregate(count()).by('symbol')": "by() has no effect here",
    "s.by('symbl').aggregate(count())": "did you mean 'symbol'",
    "s.by('tags').aggregate(count())": "cannot be a key",
    "s.by(t.symbol)": "not a parameter or a field of a template",
    "s.where(above(3))": "those go in the source",
    "s.tumble(5)": "did you mean 'tumbling'",
    "s.aggregate(mean)": 'as in aggregate(mean("price"), count())',
    "s.aggregate(mean('symbol'))": "symbol is str, but this needs a number",
    "s.aggregate(percentile('price', 101))": "from 0 to 100",
    "s.aggregate(count()).having(lambda n: n > 3)": "the row here is (Tick, a value)",
    "s.aggregate(Growing)": 'Growing.of("price")',
    "s.aggregate(Growing.of('price', 'price'))": "Growing.add() cannot take 2",
    "s.aggregate(Growing.of('price', depth=3))": "unexpected keyword argument 'depth'",
    "s.last(3).aggregate(Growing.of('price'))": "Growing needs a remove()",
    "s.within(5).tumbling(5).on_close()": "put aggregate() between them",
    "s.within(5).on_close()": "on_close() needs tumbling()",
    "s.on_leave()": "needs a window that items leave",
    "s.tumbling('1h', tz='Mars/Olympus')": "there is no time zone",
    "s.tumbling('7h', tz='UTC')": "must divide a day",
    "s.join(s)": "needs a window on one side",
    "s.by('symbol').last(1).join(s)": "as many fields as each other in by()",
    "s.last(1).join(s, on='symbol', other_on='price')": "cannot pair str with float",
    "s >> match(Tick, price=s[1])": "beyond the stream's row",
    "every(stream(Tick) >> t)": "a stream repeats by itself",
    "every(stream(Tick) & ~t)": "a stream repeats by itself",
}


@pytest.mark.parametrize(("source", "cause"), MISUSES.items())
def test_misuse(source, cause):
    with pytest.raises(DefinitionError, match=f"monitors.py:1: .*{re.escape(cause)}"):

        class Wrong(Monitor):
            @on(eval(compile(source, "monitors.py", "eval"), {**NAMES, "__name__": "monitors"}))
            def see(self, *row):
                pass


def test_an_action_must_take_the_whole_row():
    with pytest.raises(DefinitionError, match="one for each value of a stream's row"):

        class Wrong(Monitor):
            @on(stream(Tick).aggregate(correlator.count()))
            def see(self, n):
                pass
