"""Tables in memory: Arrow's, pandas's, Polars's, and dicts of columns."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.data.tables.casting import conformed
from headrace.data.tables.table import (
    BATCH_ROWS,
    PartitionedTable,
    is_list,
    is_text,
    plain_schema,
    plain_type,
    slices,
)
from headrace.errors import DataError

_NAME = "the table"


@dataclass(frozen=True)
class MemoryPart:
    """A slice of an Arrow table, as one part of a table."""

    batch: pa.RecordBatch
    before: int  # the table's earlier rows
    path = None

    @property
    def rows(self) -> int:
        return len(self.batch)

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        for number, batch in enumerate(slices(self.batch, rows)):
            yield conformed(batch, schema, _NAME, self.before + number * rows)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a slice would send the whole of the buffers that it lies in.
        return MemoryPart, (pa.concat_batches([self.batch]), self.before)


def is_in_memory(data: object) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "__arrow_c_stream__")


def memory_table(data: Any) -> PartitionedTable:
    try:
        table = _from_columns(data) if isinstance(data, Mapping) else pa.table(data)
    except DataError:
        raise
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"Cannot read {_NAME}: {error}.") from None
    batches = table.to_batches(BATCH_ROWS)
    parts = map(MemoryPart, batches, itertools.accumulate(map(len, batches), initial=0))
    return PartitionedTable(_NAME, plain_schema(table.schema), tuple(parts))


def with_fixed_sizes(table: pa.Table) -> pa.Table:
    """Lists of numbers that are all equally long become further axes, as in a dict of columns."""
    columns = []
    for column in table.columns:
        if isinstance(column.type, pa.BaseExtensionType):
            column = pa.chunked_array([x.storage for x in column.chunks], column.type.storage_type)
        columns.append(column.cast(_fixed_type(column)))
    return pa.table(columns, table.column_names)


def _fixed_type(cells: pa.ChunkedArray) -> pa.DataType:
    if not is_list(cells.type) or cells.null_count or is_text(plain_type(cells.type.value_type)):
        return cells.type
    lengths = pc.list_value_length(cells).unique().to_pylist()
    if len(lengths) != 1 or lengths == [0]:
        return cells.type
    return pa.list_(_fixed_type(pc.list_flatten(cells)), lengths[0])


def arrow_column(values: Any) -> pa.Array:
    """An array's further axes become lists of fixed size. Numbers are not copied."""
    if not isinstance(values, np.ndarray):
        return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    column = pa.array(values.reshape(-1))
    for size in values.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def _from_columns(data: Mapping[str, Any]) -> pa.Table:
    columns = {}
    for name, values in data.items():
        try:
            columns[name] = arrow_column(values)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise DataError(f"The column '{name}' must hold values of one type: {error}.") from None
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"'{name}' has {len(column)}" for name, column in columns.items())
        raise DataError(f"All columns must have as many rows, but {lengths}.")
    return pa.table(columns)
