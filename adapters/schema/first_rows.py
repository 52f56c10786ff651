"""What the first rows of a source show: where its time is, and whether its settings can work."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ...runtime.errors import suggest
from ...runtime.events import Failure, wire_name
from ..formats.names import fold
from ..formats.problems import RowError, Unreadable
from ..formats.rows import TICK, Row, Rows, Table, dicts_maker
from ..settings import format_of
from .columns import Column
from .kinds import Label
from .records import NoRecords
from .schema import Schema
from .stamps import likely_time

SAMPLE_ROWS = 100


class Sample(NamedTuple):
    place: str
    rows: list[Row]
    """As they came."""
    has_inner: bool
    """Whether any was in a list."""
    problem: str | None
    """That of a `records` which fits no row."""


def sample_of(schema: Schema, cuts: Iterable[Rows | Failure]) -> Sample:
    rows, line, has_inner, problems = list[Row](), 0, False, list[str]()
    for part in _parts(schema, cuts):
        try:
            schema.inner(part, parsed := schema.parsed(part))
        except NoRecords as error:
            problems.append(str(error))
        except Exception:
            continue
        else:
            if isinstance(parsed, Table):  # Columns that nothing reads may share a name.
                parsed = dicts_maker(tuple(map(str.strip, parsed.names)))(*parsed.columns)
            rows += parsed[: SAMPLE_ROWS - len(rows)]
        line, has_inner = line or part.lines[0], has_inner or part.are_inner
        if SAMPLE_ROWS in (len(rows), len(problems)):
            break
    problem = problems[0] if problems and not rows else None
    return Sample(
        f"{schema.reader.source.name}:{schema.reader.header_line or line}", rows, has_inner, problem
    )


def _parts(schema: Schema, cuts: Iterable[Rows | Failure]) -> Iterator[Rows]:
    """Many rows at once, unless one of them is bad or holds others."""
    for rows in (each for each in cuts if isinstance(each, Rows)):
        for at in range(0, len(rows.lines), SAMPLE_ROWS):
            part, is_plain = rows.part(at, at + SAMPLE_ROWS), False
            with suppress(Exception):
                is_plain = schema.inner(part, schema.parsed(part)) is None
            yield from [part] if is_plain else schema.singles(part)


def learn(schema: Schema, sample: Sample) -> list[Row]:
    """Gives the rows as they are after the mapping."""
    for old in schema.mapping.renamed:
        old.is_exact = any(old.name in row for row in sample.rows)
    renamed = _each(lambda rows: schema.mapping.rename(rows, schema.given), sample.rows)
    for column in schema.mapping.changed:
        column.is_exact = any(column.name in row for row in renamed)
    rows = _each(schema.mapped, sample.rows)
    stamps = _each(schema.stamps.of, rows)
    has_stamps = not stamps or any(stamp is not None for stamp in stamps)
    has_stamps |= schema.reader.has_types and schema.stamps.found is not None  # but only as null
    schema.timed = schema.settings.time is not False and has_stamps
    if not sample.has_inner:
        schema.spare_unused_keys()
    return rows


def check(
    schema: Schema, sample: Sample, rows: list[Row], warn: Callable[[str], None] | None
) -> None:
    """Refuse a source that needs a setting. With `warn`, not for what only may be wrong."""

    def doubt(problem: str) -> None:
        if warn is None:
            raise Unreadable(sample.place, problem)
        warn(f"{sample.place}: {problem}")

    place, settings, chooser = sample.place, schema.settings, schema.chooser
    keys = list(dict.fromkeys(key for row in rows for key in row))
    has_names = format_of(settings).name != "evt"
    stated = dict.fromkeys(schema.stamps.stated, "time")
    stated |= dict.fromkeys(schema.type_columns if settings.type_field else (), "type")
    for column, what in stated.items():
        if rows and all(value is None for value in _each(column.values, rows)):
            noun = "column " if schema.reader.has_cells else "key " * schema.reader.has_types
            hint = suggest(column.name, _names(rows))
            raise Unreadable(place, f"no {noun}{column.name!r} for the {what}{hint}")
    try:
        stamps = _each(schema.stamps.of, rows, needs_one=True)
        named = _each(lambda own: list(zip(schema.type_names(own), own)), rows, needs_one=True)  # noqa: B905
        schema.clock.check(place, [stamp for stamp in stamps if stamp not in (None, "")])
        named = [(name and name.strip(), row) for name, row in named if name != TICK]
        chooser.check(place, [(name, schema.columns(row)) for name, row in named])
        by_class: dict[Label, list[Row]] = {}
        for name, row in named:
            with suppress(RowError):
                by_class.setdefault(chooser.choose(name, schema.columns(row)), []).append(row)
        for kind, own in by_class.items():
            if not isinstance(kind, str) and chooser.types.is_heard(kind) and has_names:
                if schema.reader.has_cells and not any(name for name, _ in named):
                    schema.binding(kind).check_header(tuple({*keys, *settings.rename.values()}))
                _check_fields(schema, kind, own, doubt)
    except (RowError, TypeError, NameError) as error:  # The latter two are of annotations.
        raise Unreadable(place, str(error)) from None
    renamed = _each(lambda rows: schema.mapping.rename(rows, schema.given), sample.rows)
    moved = [old for old, new in schema.mapping.renamed.items() if new not in settings.default]
    changed = [each for each in schema.mapping.changed if each.name not in settings.default]
    for columns, own in (moved, sample.rows), (changed, renamed):
        for column in columns:
            if column.is_dotted and own and not column.fits(own):
                doubt(_no_fit(column, own, settings.rename.get(column.name, column.name)))
    if settings.clock == "event" and schema.reader.source.is_live and not schema.timed:
        raise Unreadable(
            schema.reader.source.name,
            'the source has clock = "event", but no column or key named time or timestamp;'
            ' name it in the source, time = "column"',
        )
    is_unset = settings.time is None and settings.clock is None
    if is_unset and not schema.timed and (name := likely_time(rows)):
        doubt(
            f"no column has a usual name for the time, but {name!r} looks like one; set the"
            f' source\'s time = "{name}", or time = false to read the rows with no time'
        )


def _check_fields(schema: Schema, kind: Any, rows: list[Row], doubt: Callable[[str], None]) -> None:
    """Finds a field that would keep its default only for how it is named."""
    keys = {key for row in rows for key in row}
    used = {*kind.__struct_encode_fields__, schema.chooser.type_column}
    unused = {fold(key): key for key in sorted(keys - used)} if schema.reader.has_types else {}
    for field in schema.binding(kind).fields:
        column, is_optional = field.column, not field.info.required
        is_path = column.is_dotted or (column.is_path and schema.reader.has_types)
        if is_path and not column.fits(rows):
            doubt(_no_fit(column, rows, column.name))
        key = unused.get(fold(field.name))
        if key and is_optional and field.name not in keys:
            doubt(
                f"keys match fields exactly, so {wire_name(kind)}.{field.info.name} would keep its"
                f" default beside {key!r}; bind it with field(name={key!r}), or have the source"
                " rename or drop that key",
            )


def _no_fit(column: Column, rows: list[Row], name: str) -> str:
    return (
        f"the path {column.name!r} fits none of the first rows{suggest(column.name, _names(rows))}"
        f" (if only later rows have it, give {name!r} a value in the source's default)"
    )


def _names(rows: Iterable[Any], above: str = "", depth: int = 5) -> set[str]:
    found = set()
    for row in rows:
        for key, value in row.items() if isinstance(row, dict) and depth else ():
            found |= {f"{above}{key}", *_names([value], f"{above}{key}.", depth - 1)}
    return found


def _each(read: Callable[[Any], Any], rows: list[Row], needs_one: bool = False) -> list[Any]:
    """For the rows that can be read. With `needs_one`, raises if there are several and none can."""
    with suppress(RowError):
        return list(read(rows)) if rows else []
    found, errors = [], []
    for row in rows:
        try:
            found += read([row])
        except RowError as error:
            errors.append(error)
    if needs_one and len(errors) == len(rows) > 1:
        raise errors[0]
    return found
