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
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from headrace.data.source import matching
from headrace.errors import DataError, quoted

BATCH_ROWS = 1 << 17
TELLING_VALUES = 1 << 14  # from which a column's type is told, where the sample has none
GUESSED = {b"type": b"guessed"}  # the metadata of a field whose type nobody has stated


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

    def select(self, columns: Iterable[str]) -> PartitionedTable:
        """The same rows. Other columns are no longer read."""
        fields = [self.field(column) for column in columns]
        return dataclasses.replace(self, schema=pa.schema(fields))

    def field(self, column: str) -> pa.Field:
        """It has this name, even if the table spells it otherwise."""
        place = column_named(self.schema.names, column, self.name, self.advice)
        return self.schema.field(place).with_name(column)

    def with_types(self, types: Mapping[str, pa.DataType]) -> PartitionedTable:
        """Some columns with other types, and spelt as here. Those that it lacks are left out."""
        fields = list(self.schema)
        for name, type in types.items():
            if matching(self.schema.names, name):
                fields[column_named(self.schema.names, name, self.name)] = pa.field(name, type)
            elif self.knowing(name) is not self:
                fields.append(pa.field(name, type))
        return dataclasses.replace(self, schema=pa.schema(fields))

    def with_gaps(self, field: pa.Field, default: Sequence[str] | None = None) -> pa.Field:
        """The field takes the spellings of a missing cell along to the parts that read it."""
        gaps = default if self.gaps is None else self.gaps
        return field.with_metadata((field.metadata or {}) | {b"gaps": json.dumps(gaps)})

    def batches(self, rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(map(self.with_gaps, self.schema))
        for part in self.parts:
            yield from part.read(schema, rows)


class Misfit(Exception):
    """A cell that does not fit its column. The reader, which knows its place, words the error."""

    def __init__(self, row: int, problem: str | None = None) -> None:
        self.row = row
        self._problem = problem

    def error(self, place: str, field: pa.Field, value: object) -> DataError:
        is_fraction = pa.types.is_integer(field.type) and re.fullmatch(r"[-+\d.,e ]+", str(value))
        wider = "float64" if is_fraction else "string"
        problem = self._problem or (
            f"does not fit the column's type, {field.type}. "
            "Mend it, or give another type, "
            f"as in hr.data.table(..., types={{'{field.name}': '{wider}'}})"
        )
        shown = "the cell" if value in (None, "") else reprlib.repr(value)
        return DataError(f"{place}, column '{field.name}': {shown} {problem}.")


def is_guessed(field: pa.Field) -> bool:
    return GUESSED.items() <= (field.metadata or {}).items()


def gaps_of(field: pa.Field, default: Sequence[str] | None = None) -> Sequence[str] | None:
    """The spellings of a missing cell that `Table.with_gaps` has given a field."""
    gaps: list[str] | None = json.loads((field.metadata or {}).get(b"gaps", "null"))
    return default if gaps is None else gaps


def column_named(names: Sequence[str], column: str, source: str, advice: str = "") -> int:
    found = matching(names, column)
    if not found:
        near = difflib.get_close_matches(column, names, n=3, cutoff=0.5)
        others = f"{quoted(near)}." if near else f"{quoted(names)}. {advice}".rstrip()
        raise DataError(f"There is no column '{column}' in {source}, which has {others}")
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
    return pa.schema([(field.name, plain_type(field.type)) for field in schema])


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
