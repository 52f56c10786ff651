"""What rows have under one name, as the values of one field. UNSET stands for its default."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from types import NoneType
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType, inspect

from ...runtime.documents import TEXT, text_of
from ...runtime.paths import own_text
from ..formats.problems import RowError, quote
from ..formats.values import alternatives, with_floats
from .columns import Column
from .numbers import Numbers

TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True)
TRUTHS |= dict.fromkeys(("false", "no", "n", "0"), False)
_NO_VALUE = ("-", "na", "n/a", "#n/a", "none", "null", "\\n")

_NUMBER = (inspect.IntType, inspect.FloatType, inspect.DecimalType)
_SEVERAL = (inspect.CollectionType, inspect.TupleType)
_NAMED_PARTS = (inspect.StructType, inspect.DataclassType, inspect.TypedDictType)
_NESTED = (*_SEVERAL, *_NAMED_PARTS, inspect.DictType, inspect.NamedTupleType)
_as_json = msgspec.json.Encoder(decimal_format="number").encode


class Field:
    def __init__(self, field: msgspec.structs.FieldInfo, column: Column) -> None:
        self.info, self.column, self.name = field, column, field.encode_name
        self._type, self._list_type = field.type, list[field.type]  # type: ignore[name-defined]
        self._as_is = {field.type} if field.type in (str, int, float, bool) else None
        self._shape = inspect.type_info(field.type)
        self._kinds = alternatives(self._shape)
        self.needs_digits = "DecimalType" in repr(self._shape)

    def read(self, values: Sequence[Any], has_decimals: bool) -> Sequence[Any]:
        """Raises if any is wrong. `has_decimals` says that fractions may come as Decimals."""
        raise NotImplementedError

    def _may_be(self, *wanted: type) -> bool:
        return any(isinstance(kind, wanted) for kind in self._kinds)


class TypedField(Field):
    """Takes values as they are. If not `strict`, those of a DataFrame, where None is a gap."""

    def __init__(self, field: msgspec.structs.FieldInfo, column: Column, strict: bool) -> None:
        super().__init__(field, column)
        self._strict, self._takes_none = strict, self._may_be(inspect.NoneType, inspect.AnyType)
        self._gaps: dict[type, Any] = {UnsetType: UNSET} if not field.required else {}
        if not self._takes_none and (column.is_path or not strict):
            if not field.required:
                self._gaps[NoneType] = UNSET
            elif not strict and self._may_be(inspect.FloatType):
                self._gaps[NoneType] = math.nan
        elif column.is_path and self._may_be(inspect.NoneType):
            self._gaps.setdefault(UnsetType, None)

    def read(self, values: Sequence[Any], has_decimals: bool) -> Sequence[Any]:
        kinds, gaps = set(map(type, values)), self._gaps
        if kinds == self._as_is:
            return values
        if not kinds.isdisjoint(gaps):
            found = iter(
                self.read([each for each in values if type(each) not in gaps], has_decimals)
            )
            return [gaps[type(each)] if type(each) in gaps else next(found) for each in values]
        if UnsetType in kinds:
            raise RowError(f"Object missing required field `{self.name}`")
        try:
            if has_decimals and not self.needs_digits:
                values = with_floats(list(values))
            elif has_decimals and kinds & {dict, list}:  # to tell its Decimals from its floats
                with suppress(TypeError, msgspec.DecodeError):
                    return msgspec.json.decode(_as_json(values), type=self._list_type)
            return msgspec.convert(values, self._list_type, strict=self._strict, str_keys=True)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).rpartition("`$[")
            raise RowError(f"{problem}`$.{self.name}{place.partition(']')[2]}") from None


class Spelling(NamedTuple):
    """How a source writes its values as text."""

    numbers: Numbers
    moment: Callable[[str], datetime]
    has_cells: bool


class TextField(Field):
    """Reads values from text, or from elements and other values as if they were text."""

    def __init__(self, field: msgspec.structs.FieldInfo, column: Column, how: Spelling) -> None:
        super().__init__(field, column)
        self._numbers, self._moment, self._has_cells = how
        self._what = f"the {'column' if how.has_cells else 'field'} {self.name!r}"
        self._is_any = self._may_be(inspect.AnyType)
        self._is_text = self._is_any or self._may_be(inspect.StrType)
        self._is_number = self._may_be(*_NUMBER) and not self._is_text
        self._is_whole = not self._may_be(inspect.FloatType, inspect.DecimalType)
        self._has_parts = self._may_be(*_NESTED)
        self._words: dict[str, bool | None] = {}
        self._words |= dict.fromkeys(_NO_VALUE) if self._may_be(inspect.NoneType) else {}
        self._words |= TRUTHS if self._may_be(inspect.BoolType) else {}
        self._may_lack = not field.required or self._may_be(inspect.NoneType)
        self._fill = None if field.required else UNSET

    def read(self, values: Sequence[Any], has_decimals: bool) -> Sequence[Any]:
        kinds = set(map(type, values))
        if kinds == self._as_is and str not in kinds:
            return values
        if self._has_cells or not self._has_parts:
            if kinds == {str}:
                return self.read_text(values)
            if self._may_lack and kinds <= {str, NoneType, UnsetType}:
                return self.read_text([value or "" for value in values])
        return list(map(self._read_value, values))

    def read_text(self, cells: Sequence[str]) -> Sequence[Any]:
        if self._may_lack and not all(cells):
            values = iter(self.read_text(list(filter(None, cells))))
            return [next(values) if cell else self._fill for cell in cells]
        if self._type is str:
            return cells
        plain = self._numbers.respell_all(cells) if self._is_number else cells
        if plain and (self._is_text or not self._has_parts):
            with suppress(msgspec.ValidationError):
                return msgspec.convert(plain, self._list_type, strict=False)
        return list(map(self._read_cell, cells))

    def _read_cell(self, cell: str) -> Any:
        text = cell if self._is_text else cell.strip()
        if not text and not self._is_text:
            if not self._may_lack:
                raise RowError(f"{self._what} is empty")
            return self._fill
        if self._is_number:
            text = self._numbers.respell(text, self._is_whole) or text
        try:
            if self._has_parts and not self._is_text:
                return msgspec.json.decode(text, type=self._type)
            return msgspec.convert(text, self._type, strict=False)
        except msgspec.DecodeError as error:
            if text.lower() in self._words:
                return self._words[text.lower()]
            if self._may_be(inspect.DateTimeType):
                return msgspec.convert(self._moment(text), self._type)
            expected = str(error).removesuffix(", got `str`")
            raise RowError(f"{self._what} has {quote(cell)}: {expected}") from None

    def _read_value(self, value: Any) -> Any:
        if value is None or value is UNSET:
            if self._may_lack:
                return self._fill
            if self._has_cells or not self._may_be(*_SEVERAL):
                raise RowError(f"{self._what} is missing")
            value = None
        if self._is_any:
            return value
        if not self._has_parts or (self._has_cells and type(value) is str):
            return self.read_text(as_texts(self._what, [value]))[0]
        if type(value) is str and value.startswith(("[", "{")):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(value, type=self._type)
        try:
            return msgspec.convert(_shaped(value, self._shape), self._type, strict=False)
        except msgspec.ValidationError as error:
            raise RowError(f"{self._what} has {quote(value)}: {error}") from None


def as_texts(what: str, values: Sequence[Any]) -> Sequence[Any]:
    """The values as text or None. Raises RowError for one that is not a single value."""
    if (kinds := set(map(type, values))) <= {str, NoneType}:
        return values
    if kinds <= {int, float}:
        return list(map(str if kinds == {int} else text_of, values))
    texts = []
    for value in map(own_text, values):
        if type(value) is list:
            raise RowError(f"{what} matches {len(value)} nodes, and must match one")
        if type(value) is dict:
            if not all(key.startswith("@") for key in value):
                raise RowError(f"{what} holds other elements, not text")
            value = ""
        texts.append(None if value is None else text_of(value))
    return texts


def _shaped(value: Any, info: inspect.Type) -> Any:
    """XML cannot tell a list of one item from the item, nor an empty element from empty text."""
    for kind in alternatives(info):
        if isinstance(kind, _SEVERAL):
            items = [] if value is None else value if type(value) is list else [value]
            if isinstance(kind, inspect.TupleType):
                return items
            items = [_unwrapped(item, kind.item_type) for item in items]
            return [_shaped(item, kind.item_type) for item in items]
        if value is None or type(value) is list:
            continue
        parts = value if type(value) is dict else {TEXT: value} if value else {}
        if isinstance(kind, inspect.DictType):
            return {key: _shaped(part, kind.value_type) for key, part in parts.items()}
        if isinstance(kind, _NAMED_PARTS):
            shaped = dict(parts) if isinstance(kind, inspect.StructType) and kind.tag else {}
            for field in kind.fields:
                [part] = Column(field.encode_name, folds=True).values([parts])
                if part is not None or field.required:
                    shaped[field.encode_name] = _shaped(part, field.type)
            return shaped
        if isinstance(kind, inspect.AnyType):
            return value
    return own_text(value)


def _unwrapped(item: Any, info: inspect.Type) -> Any:
    """A list in a list is written as `item` elements."""
    is_list = any(isinstance(kind, _SEVERAL) for kind in alternatives(info))
    if is_list and (item == "" or (type(item) is dict and item.keys() == {"item"})):
        return item["item"] if item else []
    return item
