"""A table: columns of fixed types, in parts that can be read apart and on other machines."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import difflib
import json
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.compute as pc

from headrace.data import times
from headrace.data.source import LateFraction, Times, matching
from headrace.errors import DataError, quoted

BATCH_ROWS = 1 << 17
TELLING_VALUES = 1 << 14  # from which a column's type is told, where the sample has none
GUESSED = {b"type": b"guessed"}  # the metadata of a field whose type nobody has stated
NEEDED = {b"type": b"needed"}  # and of one whose type a graph's input decides
TIME_TYPES = {"timestamp": pa.timestamp("us"), "duration": pa.duration("us")}


class Part(Protocol):
    """Consecutive rows: a file, a row group, or a slice of memory. It can be pickled."""

    @property
    def path(self) -> str | None:
        """The file that holds the rows, if one does."""

    @property
    def rows(self) -> int | None:
        """Their number, where it is known without reading them."""

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        """The schema's columns, with its types, in batches of at most `rows`.

        A string column may come dictionary-encoded, so that work on it is done once a value.
        A missing cell is an error in a field that is not nullable.
        """


@runtime_checkable
class Divisible(Protocol):
    """A part that may be large, and can be cut into smaller ones."""

    def divided(self) -> Iterable[Part]: ...


def divided(part: Part) -> Sequence[Part]:
    """For several threads or workers. The cuts depend on the data alone."""
    return list(part.divided()) if isinstance(part, Divisible) else [part]


class Sampled(Protocol):
    """A file whose columns' types were told from only its start."""

    def type_further_on(self, column: str) -> pa.DataType:
        """From the column's first values, wherever they are. The null type if it has none."""


@dataclass(frozen=True)
class PartitionedTable:
    """A schema, and the parts that hold its rows."""

    name: str  # as messages give it
    schema: pa.Schema
    parts: tuple[Part, ...]
    sampled: tuple[Sampled, ...] = ()
    gaps: tuple[str, ...] | None = None  # the spellings of a missing cell that its user has stated
    advice: str = ""  # for when a column is not found
    is_text: bool = False  # whether all its cells are stored as text, whatever their types

    def knowing(self, column: str) -> PartitionedTable:
        """With the type of a column that the starts of the files have no value of."""
        names = self.schema.names
        if matching(names, column) and self.field(column).type != pa.null():
            return self
        for file in self.sampled:
            if (type := file.type_further_on(column)) != pa.null():
                field, old = pa.field(column, type, metadata=GUESSED), matching(names, column)
                others = [x for x in self.schema if x.name not in old]
                return dataclasses.replace(self, schema=pa.schema([*others, field]))
        return self

    def with_times(self, column: str, wanted: Times) -> PartitionedTable:
        """The column as times, in the format that is stated, or it shows, or else is wanted."""
        if not matching(self.schema.names, column):
            return self
        place = column_named(self.schema.names, column, self.name)
        field = self.field(self.schema.names[place])
        if time_cell(field.type) != wanted.cell:
            field = noted(read_as(field, TIME_TYPES[wanted.cell]), NEEDED)
        is_open = wanted.cell == "timestamp" and not format_of(field)
        if is_open and (format := self._order_shown(field.name, wanted.format) or wanted.format):
            field = noted(field, {b"format": format.encode()})
        return dataclasses.replace(self, schema=self.schema.set(place, field))

    def _order_shown(self, column: str, usual: str | None) -> str | None:
        """Reads on for as long as the dates could have their day or their month first."""
        if usual and usual.replace("%y", "%Y") not in (times.DAY_FIRST, times.MONTH_FIRST):
            return None
        for batch in self.with_types([pa.field(column, pa.string())]).select([column]).batches():
            texts = pc.utf8_trim_whitespace(batch[0].unique().cast(pa.string()).drop_null())
            dates = texts.filter(pc.match_substring_regex(texts, times.ORDERED_PATTERN))
            if order := times.order_shown(dates.to_pylist()):
                return order.lower() if "%y" in (usual or "") else order
            if len(texts) and not len(dates):
                break
        return None

    def select(self, columns: Iterable[str]) -> PartitionedTable:
        """The same rows. Other columns are no longer read."""
        fields = [self.field(column) for column in columns]
        return dataclasses.replace(self, schema=pa.schema(fields))

    def field(self, column: str) -> pa.Field:
        """It has this name, even if the table spells it otherwise."""
        place = column_named(self.schema.names, column, self.name, self.advice)
        return require_readable(self.schema.field(place)).with_name(column)

    def with_types(self, stated: Iterable[pa.Field]) -> PartitionedTable:
        """Some columns with other types, and spelt as here. Those that it lacks are left out."""
        fields = list(self.schema)
        for field in stated:
            if matching(self.schema.names, field.name):
                fields[column_named(self.schema.names, field.name, self.name)] = field
            elif self.knowing(field.name) is not self:
                fields.append(field)
        return dataclasses.replace(self, schema=pa.schema(fields))

    def with_gaps(self, field: pa.Field, default: Sequence[str] | None = None) -> pa.Field:
        """The field takes the spellings of a missing cell along to the parts that read it."""
        gaps = default if self.gaps is None else self.gaps
        return noted(field, {b"gaps": json.dumps(gaps).encode()})

    def batches(self, rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(map(self.with_gaps, self.schema))
        for part in self.parts:
            yield from part.read(schema, rows)


class Misfit(Exception):
    """A cell that does not fit its column. The reader, which knows its place, words the error."""

    def __init__(self, row: int, problem: str | None = None, formats: Sequence[str] = ()) -> None:
        self.row, self.problem = row, problem
        self._formats = formats  # that would make it a time

    def error(self, place: str, field: pa.Field, value: object) -> DataError:
        text = str(value).strip()
        is_fraction = pa.types.is_integer(field.type) and re.fullmatch(r"[-+\d.,e ]*\d", text)
        shown = "the cell" if value in (None, "") else reprlib.repr(value)
        problem = self._problem(field, text, bool(is_fraction))
        message = f"{place}, column '{field.name}': {shown} {problem}."
        if is_fraction and is_guessed(field) and not self.problem:
            error = LateFraction(message)
            error.column = field.name
            return error
        return DataError(message)

    def _problem(self, field: pa.Field, text: str, is_fraction: bool) -> str:
        """With advice that helps: no other type does, where the graph decides it."""

        def typed(type: str) -> str:
            return f"hr.data.table(..., types={{{field.name!r}: {type!r}}})"

        if self._formats:
            others = "".join(f", or {format!r}" for format in self._formats[1:])
            return f"{self.problem}. Give the format, as in {typed(self._formats[0])}{others}"
        if self.problem and not time_cell(field.type):
            return self.problem
        is_needed = NEEDED.items() <= (field.metadata or {}).items()
        whose = "the type of its input" if is_needed else "the column's type"
        problem = self.problem or f"does not fit {whose}, {field.type}"
        if is_fraction and is_needed:
            return (
                f"{problem}. Round it, or unless it is an id, analyse again with {typed('float64')}"
            )
        if is_fraction or (times.is_time(text) and not is_needed and not self.problem):
            other = "float64" if is_fraction else "timestamp"
            return f"{problem}. Correct it, or give another type, as in {typed(other)}"
        gap = f"list it in hr.data.table(..., missing=[{text[:100]!r}]) if it means missing"
        if (
            time_cell(field.type) == "timestamp"
            and re.search(r"\d", text)
            and not times.is_time(text)
        ):
            spelling = "give the column's format in types=, with strptime's codes such as %Y"
            return f"{problem}. Correct it, {gap}, or {spelling}"
        if is_needed:
            return f"{problem}. Correct it, or {gap}"
        return f"{problem}. Correct it, {gap}, or give another type, as in {typed('string')}"


def noted(field: pa.Field, metadata: Mapping[bytes, bytes]) -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), **metadata})


def read_as(field: pa.Field, type: pa.DataType) -> pa.Field:
    """With another type. It remembers the first, for a column that is kept."""
    stored = pa.schema({"": stored_type_of(field)}).serialize().to_pybytes()
    return noted(field.with_type(type), {b"stored": stored})


def stored_type_of(field: pa.Field) -> pa.DataType:
    stored = (field.metadata or {}).get(b"stored")
    return pa.ipc.read_schema(pa.py_buffer(stored)).types[0] if stored else field.type


def unreadable(name: str, reason: str) -> pa.Field:
    """A column that fails only those who read it."""
    return pa.field(name, pa.null(), metadata={b"fault": reason.encode()})


def require_readable(field: pa.Field) -> pa.Field:
    if reason := fault_of(field):
        raise DataError(reason)
    return field


def fault_of(field: pa.Field) -> str:
    reason: bytes = (field.metadata or {}).get(b"fault", b"")
    return reason.decode()


def format_of(field: pa.Field) -> str | None:
    """How a column's times are spelt, where that is stated or has been found."""
    format: bytes = (field.metadata or {}).get(b"format", b"")
    return format.decode() or None


def is_guessed(field: pa.Field) -> bool:
    return GUESSED.items() <= (field.metadata or {}).items()


def gaps_of(field: pa.Field, default: Sequence[str] | None = None) -> Sequence[str] | None:
    """The spellings of a missing cell that `Table.with_gaps` has given a field."""
    gaps: list[str] | None = json.loads((field.metadata or {}).get(b"gaps", "null"))
    return default if gaps is None else gaps


def column_named(names: Sequence[str], column: str, source: str, advice: str = "") -> int:
    found = matching(names, column)
    if not found:
        near = difflib.get_close_matches(column, names, n=1, cutoff=0.5)
        hint = f"Did you mean {quoted(near)}?" if near else advice
        problem = f"There is no column '{column}' in {source}, which has {quoted(names)}."
        raise DataError(f"{problem} {hint}".rstrip())
    if len(found) > 1:
        raise DataError(f"Several columns of {source} are named like '{column}'. Rename them.")
    return names.index(found[0])


def slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    return (
        batch.slice(start, min(rows, len(batch) - start)) for start in range(0, len(batch), rows)
    )


def batch_of(columns: Sequence[pa.Array], schema: pa.Schema, rows: int) -> pa.RecordBatch:
    """Without columns, it still has its number of rows."""
    if columns:
        return pa.record_batch(columns, names=schema.names)
    return pa.record_batch({"": pa.nulls(rows)}).select([])


def is_text(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.binary())


def time_cell(type: pa.DataType) -> str | None:
    """Whether it is a "timestamp" or a "duration", as which a time of day counts."""
    if pa.types.is_timestamp(type) or pa.types.is_date(type):
        return "timestamp"
    return "duration" if pa.types.is_duration(type) or pa.types.is_time(type) else None


def is_list(type: pa.DataType) -> bool:
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def plain_type(type: pa.DataType) -> pa.DataType:
    """One type for Arrow's several layouts of the same values."""
    if isinstance(type, pa.BaseExtensionType):
        return plain_type(type.storage_type)
    if pa.types.is_dictionary(type):
        return plain_type(type.value_type)
    if pa.types.is_fixed_size_list(type):
        return pa.list_(plain_type(type.value_type), type.list_size)
    if is_list(type):
        return pa.list_(plain_type(type.value_type))
    if pa.types.is_decimal(type):
        return pa.float64()
    if type in (pa.large_string(), pa.string_view()):
        return pa.string()
    return pa.binary() if type in (pa.large_binary(), pa.binary_view()) else type


def plain_schema(schema: pa.Schema) -> pa.Schema:
    def plain(field: pa.Field) -> pa.Field:
        inner = field.type
        while is_list(inner) or pa.types.is_dictionary(inner):
            inner = inner.value_type
        if pa.types.is_decimal(inner) or inner == pa.uuid():  # which their plain types lose
            return read_as(pa.field(field.name, field.type), plain_type(field.type))
        return field if fault_of(field) else pa.field(field.name, plain_type(field.type))

    return pa.schema(map(plain, schema))


def cast(column: pa.Array, type: pa.DataType) -> pa.Array:
    """The first cell that would lose more than a float's precision raises `Misfit`."""
    if column.type == type:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), type)
    if type == pa.bool_() and (
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    ):
        # Arrow takes any number but 0 for true, even NaN.
        fits = pc.equal(column.cast(type).cast(column.type), column)
        if fits.false_count:
            raise Misfit(pc.index(fits, False).as_py())
    is_exact = not pa.types.is_floating(type)
    with contextlib.suppress(pa.ArrowException):
        return column.cast(type, safe=is_exact)

    def fails_within(count: int) -> bool:
        try:
            column.slice(0, count).cast(type, safe=is_exact)
        except pa.ArrowException:
            return True
        return False

    raise Misfit(bisect.bisect_left(range(1, len(column)), True, key=fails_within))


def require_present(column: pa.Array, field: pa.Field) -> pa.Array:
    if column.null_count and not field.nullable:
        raise Misfit(
            column.is_null().index(True).as_py(),
            "is missing, and only a float can be fed as NaN. Fill it in, as hr.prep can",
        )
    return column
