"""Files and Arrow tables, as rows for analysis."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.data.source import Kept, Times
from headrace.data.tables.allocator import release_now_and_then, start_pass
from headrace.data.tables.opening import open_table  # first, as it names a missing PyArrow
from headrace.data.tables.options import stated_field
from headrace.data.tables.table import (
    NEEDED,
    Part,
    PartitionedTable,
    divided,
    format_of,
    is_guessed,
    is_list,
    noted,
    time_cell,
)
from headrace.errors import DataError
from headrace.ops.columns import TIME_CELLS, TRIMMED
from headrace.prep.engine.chunks import SAMPLE_ROWS, Batch, ColumnType

import pyarrow as pa  # isort: skip


@dataclass(frozen=True)
class _Chunk:
    """One part of a table, as a chunk."""

    part: Part
    schema: pa.Schema
    columns: tuple[str | Kept, ...]
    rows: int

    @property
    def path(self) -> str | None:
        return self.part.path

    def batches(self) -> Iterator[Batch]:
        for batch in self.part.read(self.schema, self.rows):
            release_now_and_then()
            yield batch.num_rows, dict(zip(self.columns, batch.columns, strict=True))


class TableRows:
    """The rows of a table, with a chunk for each of its parts."""

    def __init__(self, table: PartitionedTable) -> None:
        if all(part.rows == 0 for part in table.parts):
            raise DataError(f"There are no rows in {table.name}.")
        self._table = table
        self._known: set[str] = set()  # the columns whose type and format are settled
        self.header = tuple(table.schema.names)

    @staticmethod
    def open(data: Any, kinds: Mapping[str, ColumnType]) -> TableRows:
        types = {column: _arrow_type(kind) for column, kind in kinds.items()}
        needed = [
            pa.field(c, type, metadata=NEEDED) for c, type in types.items() if type is not None
        ]
        table = open_table(data, types=needed)
        for column, kind in kinds.items():
            if kind.cell in TIME_CELLS and kind.layout == "dense" and not kind.shape:
                table = table.knowing(column).with_times(column, Times(kind.cell, kind.format))
        return TableRows(table)

    def kind(self, column: str) -> ColumnType:
        if column not in self._known:
            self._table = self._table.knowing(column)
            if cell := time_cell(self._table.field(column).type):
                self._table = self._table.with_times(column, Times(cell))
            self._known.add(column)
        field = self._table.field(column)
        if (kind := _kind_of(type := field.type)) is None:
            raise DataError(
                f"The column '{column}' of {self._table.name} is {type}. A column can hold "
                "numbers, strings, booleans or times, lists of one of those, or sparse vectors."
            )
        is_trimmed = self._table.is_text and kind.cell == "string"
        return kind._replace(
            gaps=self._table.gaps, format=TRIMMED if is_trimmed else format_of(field)
        )

    def sample(self, column: str) -> Sequence[Any]:
        return next(
            (x[0].to_pylist() for x in self._table.select([column]).batches(SAMPLE_ROWS)), []
        )

    def retyped(self, types: Mapping[str, str]) -> TableRows | None:
        if any(x == "string" and not is_guessed(self._table.field(c)) for c, x in types.items()):
            return None
        fields = (noted(stated_field(name, cell), NEEDED) for name, cell in types.items())
        return TableRows(self._table.with_types(fields))

    def chunks(
        self, kinds: Mapping[str, ColumnType], rows: int, kept: Sequence[Kept] = ()
    ) -> list[_Chunk]:
        start_pass()
        table = self._table
        fields = (table.with_gaps(table.field(x), kind.gaps) for x, kind in kinds.items())
        schema = pa.schema([*fields, *(column.field for column in kept)])
        return [_Chunk(part, schema, (*kinds, *kept), rows) for part in self._parts]

    @functools.cached_property
    def _parts(self) -> list[Part]:
        return [piece for part in self._table.parts for piece in divided(part)]

    def require_passes(self, count: int) -> None:
        pass


def _kind_of(type: pa.DataType) -> ColumnType | None:
    is_sparse = pa.types.is_struct(type) and {"size", "indices", "values"} <= set(type.names)
    if is_sparse or is_list(type):
        lists = type["values"].type if is_sparse else type
        inner = _kind_of(lists.value_type) if is_list(lists) else None
        if inner is None or inner.layout != "dense":
            return None
        if pa.types.is_fixed_size_list(type):
            return inner._replace(shape=(type.list_size, *inner.shape))
        return inner._replace(layout="sparse" if is_sparse else "ragged")
    if cell := time_cell(type):
        return ColumnType(cell)
    if pa.types.is_decimal(type):
        return ColumnType("float64")
    if pa.types.is_null(type) or type in (pa.string(), pa.binary()):
        return ColumnType("binary" if type == pa.binary() else "string")
    is_number = pa.types.is_integer(type) or pa.types.is_floating(type) or type == pa.bool_()
    # `to_pandas_dtype` would need pandas in PyArrow 19.
    return ColumnType(pa.array([], type).to_numpy(False).dtype.name) if is_number else None


def _arrow_type(kind: ColumnType) -> pa.DataType | None:
    """None where the source's own type serves, since a column takes several."""
    if kind.cell in TIME_CELLS or kind.layout == "sparse":
        return None
    type = functools.reduce(pa.list_, reversed(kind.shape), pa.type_for_alias(kind.cell))
    return pa.list_(type) if kind.layout == "ragged" else type
