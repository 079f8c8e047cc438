"""Tables in memory: Arrow's, pandas's, Polars's, and dicts of columns."""

from __future__ import annotations

import contextlib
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
    unreadable,
)
from headrace.errors import DataError

_NAME = "the table"
_REFUSALS = (pa.ArrowException, ValueError, TypeError, OverflowError)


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
    table = arrow_table(data)
    batches = table.to_batches(BATCH_ROWS)
    parts = map(MemoryPart, batches, itertools.accumulate(map(len, batches), initial=0))
    return PartitionedTable(_NAME, plain_schema(table.schema), tuple(parts))


def arrow_table(data: Any) -> pa.Table:
    """A column that Arrow cannot hold is kept as an unreadable one."""
    if isinstance(data, Mapping):
        return _from_columns(list(data.items()))
    if hasattr(data, "iloc") and data.ndim == 2:
        data = _with_plain_dtypes(data)
    try:
        return pa.table(data)
    except _REFUSALS as error:
        if hasattr(data, "iloc") and data.ndim == 2:  # pandas, which converts all columns or none
            named = [name for name in data.index.names if name and name not in data.columns]
            return _from_columns(list((data.reset_index(named) if named else data).items()))
        if hasattr(data, "get_columns"):  # and so does Polars
            return _from_columns([(series.name, series) for series in data.get_columns()])
        raise DataError(
            f"The {type(data).__name__} is no table whose columns each have one type: {error}. "
            "Give a single record as a dict."
        ) from None


def _with_plain_dtypes(frame: Any) -> Any:
    """A pandas period becomes its start, and an interval its text. Arrow has neither."""
    for place, dtype in enumerate(frame.dtypes):
        values = getattr(dtype, "categories", None)
        name = (dtype if values is None else values.dtype).name
        if name.startswith(("period", "interval")):
            frame, cells = frame.copy(deep=False), frame.iloc[:, place]
            if name.startswith("period"):
                frame.isetitem(place, cells.astype(name).dt.start_time)
            else:
                frame.isetitem(place, cells.astype("category").cat.rename_categories(str))
    return frame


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


def _from_columns(items: list[tuple[Any, Any]]) -> pa.Table:
    names = [str(name) for name, _ in items]
    columns = [_column_or_error(values) for _, values in items]
    counts = {
        x: len(c) for x, c in zip(names, columns, strict=True) if not isinstance(c, Exception)
    }
    if len(set(counts.values())) > 1:
        lengths = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
        raise DataError(f"All columns must have as many rows, but {lengths}.")
    fields, nothing = [], pa.nulls(max(counts.values(), default=1))
    for name, column in zip(names, columns, strict=True):
        if isinstance(column, Exception):
            reason = f"The column '{name}' must hold values of one type: {column}."
            fields.append(unreadable(name, reason))
        else:
            fields.append(pa.field(name, column.type))
    return pa.table(
        [nothing if isinstance(x, Exception) else x for x in columns], schema=pa.schema(fields)
    )


def _column_or_error(values: Any) -> pa.Array | Exception:
    try:
        is_polars = hasattr(values, "to_arrow")
        return values.to_arrow() if is_polars else arrow_column(values)
    except _REFUSALS as error:
        if hasattr(values, "iloc"):
            with contextlib.suppress(*_REFUSALS):
                return _from_series(values)
        return error


def _from_series(series: Any) -> pa.Array:
    """One that is sparse, or in which `pd.read_csv` has taken some of the text for numbers."""
    cells = np.asarray(series)
    if cells.dtype != object:
        return pa.array(cells, from_pandas=True)
    texts = [str(x) if isinstance(x, int | float) else x for x in cells.tolist()]
    return pa.array(texts, mask=np.asarray(series.isna()))
