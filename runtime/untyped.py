"""How a value with no declared class is read, to be hashed or put in order.

A `Record` has 17 from JSON where it has "17" from CSV or XML, and both must give the same alerts.
Each function gives None for a value that it cannot read.
"""

import re
from collections.abc import Callable, Collection, Hashable
from decimal import Decimal
from typing import Any

from .documents import text_of
from .fields import NUMBERS
from .paths import own_text

Reading = Callable[[Any], Any]

_NUMBER = re.compile(r"\s*[-+]?(?:(\d{1,400})|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_FLAGS = {"true": True, "false": False, "1": True, "0": False}


def as_text(value: Any) -> str | None:
    if type(value) is str:
        return value
    value = _alone(value)
    if value is None or isinstance(value, dict | list) or value != value:
        return None
    return text_of(value)


def as_text_key(value: Any) -> str | None:
    """Empty text is how CSV and XML say that there is none."""
    text = value if type(value) is str else as_text(value)
    return (text and text.strip()) or None


def as_text_or_whole(value: Any) -> Hashable:
    """For equality, in which a list or an object is not the same as nothing."""
    if type(value) is str:
        return value.strip() or None
    value = _alone(value)
    return as_hashable(value) if isinstance(value, dict | list) else as_text_key(value)


def as_number(value: Any) -> Any:
    if type(value) is int or type(value) is float:
        return value
    value = _alone(value)
    if isinstance(value, str):
        found = _NUMBER.fullmatch(value)
        return found and (int if found[1] else float)(value)
    if isinstance(value, Decimal):
        return float(value)  # or 19.99 would not equal the 19.99 of JSON
    return value if isinstance(value, NUMBERS) else None


def as_number_if_any(value: Any) -> Any:
    """Other values stay, so that whatever needs a number can say what it got."""
    return as_given(value) if (number := as_number(value)) is None else number


def as_given(value: Any) -> Any:
    return None if isinstance(value, str) and not value.strip() else value


def as_number_or_text(value: Any) -> Hashable:
    """The same for a value and for any member of `one_of` that it `is_among`."""
    number = as_number(value)
    return as_text_or_whole(value) if number is None or type(value) is bool else number


def as_member(value: Any) -> Hashable:
    is_number = isinstance(value, NUMBERS) and type(value) is not bool
    return as_number(value) if is_number else as_text_or_whole(value)


def is_among(value: Any, members: Collection[Any]) -> bool:
    """It tries each spelling, as a set may be large. The text "7.0" is 7, but is not "7"."""
    text = as_text_or_whole(value)
    if text in members:
        return True
    if text is None:
        return "" in members
    if text in ("true", "false"):
        return (text == "true") in members
    if (number := as_number(value)) is None:
        return False
    return number in members or (type(number) is float and Decimal(repr(number)) in members)


def as_flag(value: Any) -> bool | None:
    return _FLAGS.get((as_text_key(value) or "").lower())


def as_hashable(value: Any) -> Hashable:
    """Equal values give equal results."""
    if type(value) is str or type(value) is int:
        return value
    if isinstance(value, list | tuple):
        return tuple(map(as_hashable, value))
    if isinstance(value, dict):
        return frozenset(zip(value, map(as_hashable, value.values()), strict=True))
    if isinstance(value, set):
        return frozenset(value)
    return value if isinstance(value, Hashable) else None


def _alone(value: Any) -> Any:
    """In XML a list of one item is that item, and an element may have attributes beside text."""
    return own_text(value[0] if isinstance(value, list) and len(value) == 1 else value)


READINGS: dict[Reading, tuple[type, ...]] = {
    as_text: (str,),
    as_text_key: (str,),
    as_text_or_whole: (Hashable,),
    as_number: (int, float),
    as_number_if_any: (object,),
    as_number_or_text: (Hashable,),
    as_member: (Hashable,),
    as_given: (object,),
    as_flag: (bool,),
    as_hashable: (Hashable,),
}
"""The classes that each gives, besides None."""
