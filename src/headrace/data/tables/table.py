"""A table: columns of fixed types, in parts that can be read apart and on other machines."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from headrace.errors import DataError

BATCH_ROWS = 1 << 17


class Part(Protocol):
    """Consecutive rows: a file, a row group, or a slice of memory. It can be pickled."""

    @property
    def path(self) -> str | None:
        """The file that holds the rows, if one does."""

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        """The schema's columns, with its types, in batches of at most `rows`.

        A string column may come dictionary-encoded, so that work on it is done once a value.
        """


@dataclass(frozen=True)
class Table:
    name: str  # as messages give it
    schema: pa.Schema
    parts: tuple[Part, ...]

    def select(self, columns: Iterable[str]) -> Table:
        """The same rows. Other columns are no longer read."""
        fields = [self.field(column) for column in columns]
        return Table(self.name, pa.schema(fields), self.parts)

    def field(self, column: str) -> pa.Field:
        names = self.schema.names
        if column not in names:
            near = difflib.get_close_matches(column, names, n=3, cutoff=0.5) or names[:8]
            listed = ", ".join(f"'{name}'" for name in near)
            raise DataError(f"There is no column '{column}' in {self.name}, which has {listed}.")
        if names.count(column) > 1:
            raise DataError(f"Several columns of {self.name} are named '{column}'. Rename them.")
        return self.schema.field(column)

    def batches(self, rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        for part in self.parts:
            yield from part.read(self.schema, rows)


def is_text(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.binary())


def is_list(type: pa.DataType) -> bool:
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def plain_type(type: pa.DataType) -> pa.DataType:
    """One type for Arrow's several layouts of the same values."""
    if pa.types.is_dictionary(type):
        return plain_type(type.value_type)
    if pa.types.is_fixed_size_list(type):
        return pa.list_(plain_type(type.value_type), type.list_size)
    if is_list(type):
        return pa.list_(plain_type(type.value_type))
    if type in (pa.large_string(), pa.string_view()):
        return pa.string()
    return pa.binary() if type in (pa.large_binary(), pa.binary_view()) else type


def plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(field.name, plain_type(field.type)) for field in schema])


def conformed(batch: pa.RecordBatch, schema: pa.Schema, source: str) -> pa.RecordBatch:
    """The schema's columns of a batch, with its types. A cast that would lose a value fails."""
    if not schema.names:
        return batch.select([])
    columns = []
    for field in schema:
        if field.name not in batch.schema.names:
            raise DataError(f"There is no column '{field.name}' in {source}.")
        columns.append(_as_type(batch.column(field.name), field, source))
    return pa.record_batch(columns, names=schema.names)


def _as_type(column: pa.Array, field: pa.Field, source: str) -> pa.Array:
    encoded = pa.types.is_dictionary(column.type) and is_text(field.type)
    wanted = pa.dictionary(pa.int32(), field.type) if encoded else field.type
    try:
        return column if column.type == wanted else column.cast(wanted)
    except pa.ArrowException as error:
        raise DataError(
            f"The column '{field.name}' of {source} is {plain_type(column.type)}, "
            f"which does not fit {field.type}: {error}."
        ) from None
