"""Columns that are arrays, in memory or mapped from files."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.data.background import read_ahead
from headrace.data.containers import is_sparse
from headrace.data.source import (
    IN_ORDER,
    Array,
    Batch,
    Batches,
    Column,
    Epoch,
    Form,
    Forms,
    Kept,
    Source,
    name_of,
    rows_in,
    taken,
)
from headrace.data.splitting import Share
from headrace.errors import DataError

# Small batches are gathered many at a time, up to what stays in a core's cache.
_BLOCK_BYTES = 1 << 18
# A smaller block is copied in about the time that it takes to wake another thread.
_BACKGROUND_BYTES = 1 << 22


class Arrays(Source):
    """A dict of arrays with one row for each example. They are never copied whole."""

    def __init__(self, arrays: Mapping[Column, Any], numbers: Array | None = None) -> None:
        self._given, self._arrays = dict(arrays), checked(arrays, "The data")
        self._numbers = numbers  # of the rows in use, if not all
        if not self.rows:
            raise DataError("The data has no rows.")

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self._arrays)

    @property
    def rows(self) -> int:
        return rows_in(self._arrays) if self._numbers is None else len(self._numbers)

    def whole(self, column: Column) -> Array:
        values: Array = self._arrays[column]
        return values if self._numbers is None or not values.ndim else values[self._numbers]

    def share(self, share: Share) -> Arrays:
        numbers = share.numbers(self.rows)
        return Arrays(self._given, numbers if self._numbers is None else self._numbers[numbers])

    def _column(self, column: Column, form: Form) -> Array:
        if not isinstance(column, Kept):
            return suited(self._arrays[column], column, form)
        values: Array = self._arrays[column.name]
        given = self._given[column.name]
        if is_sparse(values):
            raise DataError(f"The column '{column.name}' is a sparse matrix, and cannot be kept.")
        if values.dtype.kind != "f" or values.ndim != 1 or isinstance(given, np.ndarray):
            return values
        # NumPy has rounded any integers that stood beside a missing cell.
        cells = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
        if not any(isinstance(x, int | np.integer) and abs(int(x)) > 2**53 for x in cells):
            return values
        exact = np.array(cells, object)
        exact[np.isnan(values)] = None
        return exact

    def _batches(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches:
        arrays = {x: self._column(x, form) for x, form in forms.items()}
        batches = self._cut(arrays, size, epoch)
        if not any(map(is_sparse, arrays.values())):
            return batches
        return ({x: dense(batch[x], form) for x, form in forms.items()} for batch in batches)

    def _cut(self, arrays: Batch, size: int, epoch: Epoch | None) -> Batches:
        row_bytes = sum(x.dtype.itemsize * math.prod(x.shape[1:]) for x in arrays.values())
        epoch = epoch or IN_ORDER
        order = self._numbers
        if epoch.shuffle:
            order = epoch.random().permutation(self.rows if order is None else order)
        mapped = any(isinstance(x, np.memmap) for x in arrays.values())
        if order is None and not mapped:
            yield from cut(arrays, size, epoch.start * size, self.rows)
            return
        order = np.arange(self.rows) if order is None else order
        step = size * max(1, _BLOCK_BYTES // max(1, row_bytes * size))
        starts = range(epoch.start * size, self.rows, step)
        blocks = (taken(arrays, order[start : start + step]) for start in starts)
        if mapped or row_bytes * size >= _BACKGROUND_BYTES:
            blocks = read_ahead(blocks)
        with contextlib.closing(blocks):
            for start, block in zip(starts, blocks, strict=True):
                yield from cut(block, size, 0, min(step, self.rows - start))


def columns_of_records(data: Any, *, with_lists: bool = True) -> Any:
    """A list of dicts that are single rows, as a dict of lists. Other data stays as it is."""
    if not isinstance(data, list | tuple) or not data or not is_record(data[0], with_lists):
        return data
    return by_column(data)


def is_record(item: object, with_lists: bool) -> bool:
    """A dict of lists and scalars could also be a batch, and counts as a row only `with_lists`."""
    if not isinstance(item, Mapping):
        return False
    cells = (x for x in item.values() if not isinstance(x, str | bytes | Mapping))
    sized = [x for x in cells if hasattr(x, "__len__") and getattr(x, "shape", None) != ()]
    is_batch = len(sized) == len(item) or any(hasattr(x, "shape") for x in sized)
    return not sized or (with_lists and not is_batch)


def by_column(records: Sequence[Any]) -> dict[Column, list[Any]]:
    for record in records:
        if not isinstance(record, Mapping):
            raise DataError(f"Each record is a dict, but one is a {type(record).__name__}.")
    keys = dict.fromkeys(key for record in records for key in record)
    return {key: [record.get(key) for record in records] for key in keys}


def dense(values: Any, form: Form) -> Any:
    """A batch of a sparse matrix is filled in for a tensor that takes it whole."""
    return values.toarray() if is_sparse(values) and form.dtype is not None else values


def suited(values: Array, column: Column, form: Form) -> Array:
    """A column of single values as its tensor takes it: whole floats as integers, [n] as [n, 1]."""
    if values.shape[1:] not in ((), (1,)) or not values.ndim or is_sparse(values):
        return values
    if values.dtype == object and form.dtype is not None and _are_uneven(values):
        raise DataError(
            f"The data has rows of unequal shapes in the column '{name_of(column)}'. "
            "Pad them, give a list of batches, or read it with hr.data.table."
        )
    if values.dtype.kind == "f" and form.dtype is not None and form.dtype.kind in "iu":
        with np.errstate(invalid="ignore"):
            whole = values.astype(form.dtype)
        values = whole if np.array_equal(whole, values) else values
    if form.shape and form.shape[1:] in ((), (1,)):
        return values.reshape(-1, *(1 for _ in form.shape[1:]))
    return values


def _are_uneven(rows: Array) -> bool:
    lists = (list, tuple, np.ndarray)
    if set(lists).isdisjoint(map(type, rows.flat)):
        return False
    return len({len(x) if isinstance(x, lists) else -1 for x in rows.flat if x is not None}) > 1


def cut(block: Batch, size: int, start: int, stop: int) -> Batches:
    """Batches that are views of a block."""
    for first in range(start, stop, size):
        yield taken(block, slice(first, first + size))


def checked(columns: Mapping[Column, Any], subject: str) -> Batch:
    """Each column as an array, all of one length. A scalar is fed with every batch."""
    arrays = {column: as_array(values) for column, values in columns.items()}
    lengths = {column: values.shape[0] for column, values in arrays.items() if values.ndim}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"'{name_of(column)}' has {n}" for column, n in lengths.items())
        raise DataError(f"{subject} has columns with unequal numbers of rows: {counts}.")
    return arrays


def as_array(values: Any) -> Array:
    """Lists of unequal lengths stay one object for each row, and a sparse matrix stays sparse."""
    if is_sparse(values):
        rows: Array = values.tocsr()
        return rows
    if isinstance(values, np.memmap):
        return values
    if hasattr(values, "filled") and values.mask.any():  # NumPy would drop the mask
        is_float = values.dtype.kind == "f"
        return np.asarray(values.filled(np.nan) if is_float else np.array(values.tolist(), object))
    try:
        array = np.asarray(values)
    except ValueError:
        return np.fromiter(values, object, len(values))
    # NumPy would drop the zeros that end a string, and turn numbers among strings into text.
    return np.array(values, object) if array.dtype.kind in "SU" and array is not values else array
