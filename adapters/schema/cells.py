"""The text of a CSV cell as the value of a field, and the reverse."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import inspect

from ...runtime.events import Event
from ...runtime.source import as_tuple, define
from ..formats.problems import RowError, quote
from .dated import may_set_time, with_times

if TYPE_CHECKING:
    from .numbers import Numbers
    from .times import TimeReader

# A spreadsheet runs text that starts like this as a formula, unless an apostrophe comes first.
# Text that has such apostrophes already gets one more, so that reading can always drop one.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")

TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True)
TRUTHS |= dict.fromkeys(("false", "no", "n", "0"), False)
_NO_VALUE = ("-", "na", "n/a", "#n/a", "none", "null", "\\n")

_TEXT = (inspect.StrType, inspect.AnyType)
_NUMBER = (inspect.IntType, inspect.FloatType, inspect.DecimalType)
_NESTED = (
    inspect.CollectionType,
    inspect.TupleType,
    inspect.DictType,
    inspect.StructType,
    inspect.DataclassType,
    inspect.TypedDictType,
    inspect.NamedTupleType,
)


def to_cell(value: Any) -> str:
    if type(value) is str:
        return "'" + value if _FORMULA.match(value) else value
    if type(value) in (int, float, Decimal):
        return str(value)
    if value is None:
        return ""
    plain = msgspec.to_builtins(value)
    return to_cell(str(plain)) if isinstance(plain, str) else msgspec.json.encode(plain).decode()


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def alternatives(info: inspect.Type) -> list[inspect.Type]:
    if isinstance(info, inspect.Metadata):
        return alternatives(info.type)
    if isinstance(info, inspect.UnionType):
        return [each for member in info.types for each in alternatives(member)]
    return [info]


def constructor(kind: type[Event], fields: Sequence[str]) -> Callable[..., list[Event]]:
    """Makes events from a column of times and one for each of those fields."""

    def by_position(times: list[float], *columns: Sequence[Any]) -> list[Event]:
        return with_times(list(map(kind, *columns)), times)

    is_positional = tuple(fields) == kind.__match_args__[: len(fields)]
    if fields and is_positional and may_set_time(kind):
        return by_position  # over twice as quick as a call with keywords
    names = ["time", *fields]
    values = as_tuple(f"_{at}" for at in range(len(names)))
    keywords = ", ".join(f"{name}=_{at}" for at, name in enumerate(names))
    return define(
        "*columns", [f"return [kind({keywords}) for {values} in zip(*columns)]"], {"kind": kind}
    )


class ColumnReader:
    """Reads the cells of one column as the values of one field."""

    def __init__(
        self,
        field: msgspec.structs.FieldInfo,
        numbers: Numbers,
        clock: TimeReader,
        noun: str = "column",
    ) -> None:
        self._field, self._noun = field, noun
        self._numbers = numbers
        self._clock = clock
        self._list_type: Any = list[field.type]  # type: ignore[name-defined]
        kinds = alternatives(inspect.type_info(field.type))

        def may_be(wanted: Any) -> bool:
            return any(isinstance(kind, wanted) for kind in kinds)

        self._is_text = may_be(_TEXT)
        self._is_number = may_be(_NUMBER) and not self._is_text
        self._is_whole = not may_be((inspect.FloatType, inspect.DecimalType))
        self._is_nested = may_be(_NESTED) and not self._is_text
        self._is_moment = may_be(inspect.DateTimeType)
        self._words: dict[str, bool | None] = {}
        self._words |= dict.fromkeys(_NO_VALUE) if may_be(inspect.NoneType) else {}
        self._words |= TRUTHS if may_be(inspect.BoolType) else {}
        self.fill: Callable[[], Any] | None = None
        if field.default_factory is not msgspec.NODEFAULT:
            self.fill = field.default_factory
        elif not field.required:
            self.fill = lambda: field.default
        elif may_be(inspect.NoneType):
            self.fill = lambda: None

    def read(self, cells: Sequence[str]) -> list[Any]:
        return self.read_text(list(map(unguard, cells)) if "'" in "".join(cells) else cells)

    def read_text(self, cells: Sequence[str]) -> list[Any]:
        """For text that no spreadsheet has guarded."""
        if self.fill is None or all(cells):
            return self._read_filled(cells)
        values = iter(self._read_filled(list(filter(None, cells))))
        return [next(values) if cell else self.fill() for cell in cells]

    def _read_filled(self, cells: Sequence[str]) -> list[Any]:
        plain = self._numbers.respell_all(cells) if self._is_number else cells
        if plain and not self._is_nested:
            with suppress(msgspec.ValidationError):
                values: list[Any] = msgspec.convert(plain, self._list_type, strict=False)
                return values
        return list(map(self._read_one, cells))

    def _read_one(self, cell: str) -> Any:
        name, kind = self._field.encode_name, self._field.type
        text = cell if self._is_text else cell.strip()
        if not text and not self._is_text:
            if self.fill is None:
                raise RowError(f"the {self._noun} {name!r} is empty")
            return self.fill()
        if self._is_number:
            text = self._numbers.respell(text, self._is_whole) or text
        try:
            if self._is_nested:
                return msgspec.json.decode(text, type=kind)
            return msgspec.convert(text, kind, strict=False)
        except msgspec.DecodeError as error:
            if text.lower() in self._words:
                return self._words[text.lower()]
            if self._is_moment:
                return msgspec.convert(self._clock.moment(text), kind)
            expected = str(error).removesuffix(", got `str`")
            raise RowError(f"the {self._noun} {name!r} has {quote(cell)}: {expected}") from None
