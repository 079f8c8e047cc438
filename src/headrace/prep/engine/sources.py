"""Opens dicts of arrays and sources of batches as rows for analysis."""

from __future__ import annotations

import abc
import contextlib
import copy
import datetime
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from headrace.data.arrays import columns_of_records
from headrace.data.containers import is_sparse, is_table, stored_table
from headrace.data.opening import as_source
from headrace.data.pairs import columns_of_pair
from headrace.data.source import Form, Kept, Source, listed, require_columns, rows_in
from headrace.data.streams import IterableSource
from headrace.data.times import order_shown
from headrace.errors import DataError
from headrace.functional.ragged import Ragged, Sparse
from headrace.ir.dtypes import Array, as_dtype, name_of
from headrace.prep.engine.chunks import SAMPLE_ROWS, Batch, ColumnType, Rows
from headrace.runtime.records import SPANS, is_arrow, is_null


def rows_of(data: Any, kinds: Mapping[str, ColumnType] | None = None) -> Rows:
    """With `kinds`, those columns are read as they were in an earlier analysis."""
    data = columns_of_records(columns_of_pair(stored_table(data)))
    if isinstance(data, Mapping):
        if not any(map(is_arrow, data.values())):
            return _Columns(data)
    elif not is_table(data):
        source = as_source(data, with_lists=True)
        if not source.is_table:
            return _SourceRows(source)
    from headrace.prep.engine.table_rows import TableRows

    return TableRows.open(data, kinds or {})


@dataclass(frozen=True)
class _Slice:
    """A chunk of columns in memory."""

    rows: int
    cells: Mapping[Any, Any]
    path = None

    def batches(self) -> Iterator[Batch]:
        yield self.rows, self.cells


class _PythonRows(abc.ABC):
    """Rows whose cells are converted as a record's are, so that text can be read as any type."""

    stated: Mapping[str, ColumnType] = {}

    @abc.abstractmethod
    def cells(self, column: str) -> Any:
        """All that are at hand."""

    def kind(self, column: str) -> ColumnType:
        return self.stated.get(column) or _kind_of(column, self.cells(column))

    def sample(self, column: str) -> Sequence[Any]:
        return list(self.cells(column)[:SAMPLE_ROWS])

    def retyped(self, types: Mapping[str, str]) -> Self | None:
        if "string" in types.values():
            return None
        rows = copy.copy(self)
        for column, cell in types.items():
            texts = (x.strip() for x in self.cells(column) if isinstance(x, str))
            rows.stated = {**rows.stated, column: ColumnType(cell, format=order_shown(texts))}
        return rows


class _Columns(_PythonRows):
    """A dict of arrays or lists. This needs no PyArrow."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns = {name: _sliceable(name, values) for name, values in columns.items()}
        self.header = tuple(self._columns)
        lengths = {name: _length(x) for name, x in self._columns.items() if x is not None}
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"'{name}' has {n}" for name, n in lengths.items())
            raise DataError(f"All columns must have as many rows, but {counts}.")
        self._rows = next(iter(lengths.values()), 0)
        if not self._rows:
            self._require(self.header)
            raise DataError("The data has no rows.")

    def cells(self, column: str) -> Any:
        self._require([column])
        return self._columns[column]

    def chunks(
        self, kinds: Mapping[str, ColumnType], rows: int, kept: Sequence[Kept] = ()
    ) -> list[_Slice]:
        self._require(kinds)
        columns = {name: self._columns[name] for name in kinds} | {x: self._whole(x) for x in kept}
        bounds = itertools.pairwise([*range(0, self._rows, rows), self._rows])
        return [
            _Slice(stop - start, {key: _cut(x, start, stop) for key, x in columns.items()})
            for start, stop in bounds
        ]

    def require_passes(self, count: int) -> None:
        pass

    def _whole(self, column: Kept) -> Any:
        """As Arrow's, so that all chunks have one type."""
        from headrace.data.tables.memory import arrow_table
        from headrace.data.tables.table import require_readable

        table = arrow_table({column.name: self.cells(column.name)})
        require_readable(table.field(0))
        return table[0].combine_chunks()

    def _require(self, columns: Collection[str]) -> None:
        require_columns(self.header, columns, "The data")
        for column in (x for x in columns if self._columns[x] is None):
            raise DataError(f"The column '{column}' must be an array or a list, with a cell a row.")


@dataclass(frozen=True)
class _SourceChunk:
    """A whole source of batches, as one chunk."""

    source: Source
    kinds: Mapping[str, ColumnType]
    rows: int
    kept: Sequence[Kept]
    path = None

    def batches(self) -> Iterator[Batch]:
        wanted = [*self.kinds, *self.kept]
        forms: dict[Any, Form] = dict.fromkeys(wanted or self.source.columns[:1], Form())
        batches = self.source.batches(forms, self.rows)
        with contextlib.closing(batches):
            for batch in batches:
                yield rows_in(batch), {column: batch[column] for column in wanted}


class _SourceRows(_PythonRows):
    """The rows of any other source of batches."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.header = tuple(map(str, source.columns))
        self._samples: dict[str, Array] = {}
        self.require_passes = source.require_passes
        if isinstance(source, IterableSource):
            _require_no_scalars(source)

    def cells(self, column: str) -> Any:
        self._source.require_columns([column])
        if column not in self._samples:
            self._samples[column] = self._source.sample(column)
        return self._samples[column]

    def chunks(
        self, kinds: Mapping[str, ColumnType], rows: int, kept: Sequence[Kept] = ()
    ) -> list[_SourceChunk]:
        self._source.require_columns(kinds)
        return [_SourceChunk(self._source, kinds, rows, kept)]


def _require_no_scalars(stream: IterableSource) -> None:
    """A vector beside a single value may be one row, whose elements would each count as a row."""
    if scalars := [column for column in stream.columns if not stream.sample(column).ndim]:
        raise DataError(
            f"The data's dicts have arrays, but a single value for {listed(scalars)}, so each may "
            "be a batch or a record. Give a batch only arrays, and a record lists for its arrays."
        )


def _sliceable(column: str, values: Any) -> Any:
    """None for what is no column, which is an error only if it is read."""
    if is_sparse(values):
        return values.tocsr()
    if isinstance(values, Ragged):
        return Ragged._make(map(np.asarray, values))
    if isinstance(values, Sparse):
        indices, cells, shape = (np.asarray(part) for part in tuple[Any, ...](values))
        if shape.shape != (2,):
            raise DataError(f"The sparse column '{column}' must be a matrix, not {shape}.")
        order = np.argsort(indices.reshape(-1, 2)[:, 0], kind="stable")
        return Sparse._make([indices.reshape(-1, 2)[order], cells[order], shape])
    if isinstance(values, str | bytes | Mapping) or not getattr(values, "shape", (0,)):
        return None
    if not hasattr(values, "__len__"):
        return None
    return values if isinstance(values, list | tuple | np.ndarray) else np.asarray(values)


def _length(values: Any) -> int:
    columns: Any = values
    if isinstance(values, Ragged):
        return len(columns.row_splits) - 1
    if is_sparse(values):
        return int(values.shape[0])
    return int(columns.dense_shape[0]) if isinstance(values, Sparse) else len(values)


def _cut(values: Any, start: int, stop: int) -> Any:
    if type(values) is Ragged:
        cells, splits = tuple[Any, ...](values)
        splits = splits[start : stop + 1]
        return Ragged(cells[splits[0] : splits[-1]], splits - splits[0])
    if type(values) is Sparse:
        indices, cells, shape = tuple[Any, ...](values)
        span = slice(*np.searchsorted(indices[:, 0], [start, stop]))
        return Sparse._make([indices[span] - [start, 0], cells[span], [stop - start, shape[1]]])
    return values[start:stop]


def _kind_of(column: str, values: Any) -> ColumnType:
    """Lists of numbers that are all equally long are a matrix, and other lists are ragged."""
    if is_sparse(values):
        return _kind_of(column, values.data)._replace(layout="sparse")
    if isinstance(values, Ragged | Sparse):
        layout: Any = type(values).__name__.lower()
        return _kind_of(column, values.values)._replace(layout=layout)
    if isinstance(values, np.ndarray) and values.dtype != object:
        times = {"M": "timestamp", "m": "duration"}
        cell = times.get(values.dtype.kind) or name_of(as_dtype(values.dtype))
        return ColumnType(cell, values.shape[1:])
    if isinstance(values, np.ndarray) and values.ndim > 1:
        return _kind_of(column, values.ravel())._replace(shape=values.shape[1:])
    types = set(map(type, values))
    if types.isdisjoint((dict, list, tuple, np.ndarray)):
        return ColumnType(_cell_of(column, values, types))
    rows = [row for row in values if not is_null(row)]
    if all(isinstance(row, dict) and "values" in row for row in rows):
        return _kind_of(column, [x for row in rows for x in row["values"]])._replace(
            layout="sparse"
        )
    if not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        raise DataError(f"The column '{column}' must hold either lists or single values.")
    inner = _kind_of(column, list(itertools.chain.from_iterable(rows)))
    if inner.layout != "dense":
        raise DataError(f"The column '{column}' holds lists of uneven lists. Flatten one level.")
    is_matrix = inner.cell != "string" and {len(row) for row in rows} == {len(rows[0])} != {0}
    if is_matrix and len(rows) == len(values):
        return inner._replace(shape=(len(rows[0]), *inner.shape))
    return inner._replace(layout="ragged")


def _cell_of(column: str, values: Any, types: set[type]) -> str:
    examples = {type(x): x for x in values if not is_null(x)} if types - {str, bytes} else {}
    types = set(examples) if types - {str, bytes} else types
    if types and all(issubclass(kind, str | bytes) for kind in types):
        return "string"
    if types and all(issubclass(kind, datetime.date | np.datetime64) for kind in types):
        return "timestamp"
    if types and all(issubclass(kind, SPANS) for kind in types):
        return "duration"
    if not all(issubclass(kind, int | float | np.number | np.bool_) for kind in types):
        mixed = " and ".join(repr(x) for x in examples.values())
        raise DataError(f"The column '{column}' must hold numbers or strings, but has {mixed}.")
    return np.result_type(*types or [float]).name
