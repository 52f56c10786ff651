"""Which event class a row is: the one that it names, or the only one that its columns fit."""

from functools import lru_cache

import msgspec

from ...runtime.events import Event, EventTypes, Record, wire_name
from ..formats.names import fold
from ..formats.problems import AmbiguousRow, RowError, Unreadable, quote, shorten
from ..settings import SourceSettings, format_of

Label = type[Event] | str
"""A row's class, or else the type that it names, which for a `Record` may be empty."""
Columns = tuple[str, ...]


def data_fields(kind: type[Event]) -> list[msgspec.structs.FieldInfo]:
    return [field for field in msgspec.structs.fields(kind) if field.name != "time"]


class Chooser:
    """Chooses the class of each row of one source."""

    def __init__(
        self,
        settings: SourceSettings,
        types: EventTypes,
        listened: list[type[Event]],
        declared: type[Event] | None,
    ) -> None:
        self.types, self.listened, self.declared = types, listened, declared
        wanted = [declared] if declared else list(dict.fromkeys(listened))
        self.takes_records = Record in wanted
        self.candidates = [kind for kind in wanted if kind is not Record]
        declared = None if declared is Record else declared
        self.type_column = settings.type_field or "type"
        self.choose = lru_cache(maxsize=4096)(self._choose)
        self.named = lru_cache(maxsize=4096)(self._named)
        self.has_class = lru_cache(maxsize=4096)(self._has_class)
        self._declared = declared
        self._is_explicit = settings.type_field is not None
        # The keys of JSON are matched exactly, as they are when a file is sent as it stands.
        self._fold = str if format_of(settings).name in ("jsonl", "msgpack") else fold
        self._type_owners = [
            kind
            for kind in self.candidates
            if not self._is_explicit and "type" in map(self._fold, kind.__struct_encode_fields__)
        ]
        self._is_typed = False

    @property
    def trusts_names(self) -> bool:
        """Whether the type column always names a type, and so the other columns do not matter."""
        return self._is_explicit or not (self._declared or self._type_owners)

    def check(self, place: str, sample: list[tuple[str | None, Columns]]) -> None:
        """Refuse a source if none of its first rows has a class: it needs a setting."""
        self._is_typed = self.trusts_names and any(name for name, _ in sample)
        errors = []
        for name, columns in sample:
            try:
                self.choose(name, columns)
                return
            except RowError as error:
                errors.append(error)
        if errors:
            raise Unreadable(place, str(errors[0]))

    def _has_class(self, name: str) -> bool:
        return self._find(name) is not None

    def _find(self, name: str) -> type[Event] | None:
        kind = self.types.find(name)
        if self.takes_records and not (kind and issubclass(kind, tuple(self.candidates))):
            return None
        return None if kind is Record else kind

    def _named(self, name: str | None) -> Label | None:
        """None if the row's columns must tell."""
        kind = self._find(name) if name else None
        if name and self.trusts_names:
            return kind or name
        if kind and self.types.is_heard(kind) and not (self._declared and self._type_owners):
            return kind
        if self._declared or name:
            return self._declared
        if not self.candidates:
            return "" if self.takes_records else None
        return self.candidates[0] if len(self.candidates) == 1 and not self.takes_records else None

    def _choose(self, name: str | None, columns: Columns) -> Label:
        if (name or self._declared) and (label := self._named(name)):
            return label
        if name and all(self._missing(kind, columns) for kind in self._type_owners):
            return self._find(name) or name
        return self._only_fit(columns)

    def _missing(self, kind: type[Event], columns: Columns) -> list[str]:
        present = set(map(self._fold, columns))
        needed = [field.encode_name for field in data_fields(kind) if field.required]
        return [name for name in needed if self._fold(name) not in present]

    def _only_fit(self, columns: Columns) -> Label:
        missing = {kind: self._missing(kind, columns) for kind in self.candidates}
        fits = [kind for kind in self.candidates if not missing[kind]]
        if len(fits) == 1:
            return fits[0]
        if self.takes_records and not fits:
            return ""
        start = f"the row names no {self.type_column!r}, and"
        fix = 'set the source\'s event = "module:Class", or type_field'
        if fits:
            # Among rows that name their type, one that does not is just a bad row.
            error = RowError if self._is_typed else AmbiguousRow
            raise error(f"{start} its columns fit {' and '.join(map(wire_name, fits))}; {fix}")
        if not missing:
            raise RowError(f"{start} nothing listens to this source; {fix}")
        lacks = "; ".join(
            f"{wire_name(kind)} needs {', '.join(map(repr, names))}"
            for kind, names in missing.items()
        )
        raise RowError(
            f"{start} its columns ({shorten(', '.join(map(quote, columns)), 200)}) fit no input"
            f' type: {lacks}; rename the column, or bind the field with field(name="...").'
            ' For a class that only an action listens for, set the source\'s event = "module:Class"'
        )
