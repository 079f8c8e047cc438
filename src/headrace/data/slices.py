"""Slices of a batch: the rows that share a value of some column, or that fit a budget."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import length_hint
from typing import Any

import numpy as np

from headrace.data.source import (
    Array,
    Batch,
    Batches,
    Column,
    Epoch,
    Form,
    Forms,
    Kept,
    Source,
    SourceWrapper,
    rows_in,
    taken,
)
from headrace.errors import DataError


def rows_by_value(cells: Any, column: Kept) -> dict[Any, Array]:
    """The numbers of the rows that have each value. All missing cells have the value None."""
    keys, codes = coded(cells, column)
    order = np.argsort(codes, kind="stable")
    return dict(zip(keys, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=True))


def coded(cells: Any, column: Kept) -> tuple[list[Any], Array]:
    """The distinct values in order, and each row's place among them."""
    values = np.asarray(cells)
    if values.shape[1:] not in ((), (1,)) or not values.ndim:
        raise _no_keys(column)
    if values.dtype != object:
        distinct, codes = np.unique(values.ravel(), return_inverse=True)
        items = list(distinct) if values.dtype.kind in "mM" else distinct.tolist()
        return list(map(_key, items)), codes
    items = values.ravel().tolist()
    try:
        keys = {x: _key(x) for x in set(items)}
    except TypeError:
        raise _no_keys(column) from None
    places = {key: n for n, key in enumerate(sorted(set(keys.values()), key=sort_key))}
    return list(places), np.array([places[keys[x]] for x in items])


def sort_key(value: Any) -> tuple[bool, bool, Any]:
    """Numbers, then text, then None."""
    return value is None, isinstance(value, str), value


def _key(item: Any) -> Any:
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return None if type(item).__name__ == "NAType" or item != item else item


def _no_keys(column: Kept) -> DataError:
    return DataError(f"The column '{column.name}' must have a single value in each row.")


def sliced(source: Source, column: Kept) -> Source:
    """With its batches cut up, so that the rows of each share their value of a column."""
    return source.beneath(lambda inner: _Recut(inner, partial(_by_value, column), [column]))


def bounded(source: Source, limits: Mapping[Column, int], least: int) -> Source:
    """With its batches cut up where the lists or texts in some columns are too long together.

    Each limit is the total length that a column may have alone. No cut leaves under `least` rows
    before it.
    """
    return source.beneath(lambda inner: _Recut(inner, partial(_runs, limits, least)))


def _by_value(column: Kept, batch: Batch) -> Iterable[Array]:
    return rows_by_value(batch[column], column).values()


def _runs(limits: Mapping[Column, int], least: int, batch: Batch) -> Iterator[slice]:
    shares = np.zeros(rows := rows_in(batch))
    for column, cells in batch.items():
        if column in limits and cells.ndim:
            shares += np.fromiter(map(length_hint, cells), float, rows) / max(1, limits[column])
    totals, start = np.append(0, shares.cumsum()), 0
    while start < rows:
        stop = max(start + least, int(totals.searchsorted(totals[start] + 1, "right")) - 1)
        yield slice(start, stop)
        start = stop


class _Recut(SourceWrapper):
    """A source that gives several batches for each of another's. `parts` chooses their rows."""

    def __init__(
        self,
        source: Source,
        parts: Callable[[Batch], Iterable[Array | slice]],
        also: Sequence[Column] = (),
    ) -> None:
        self._source, self._parts, self._also = source, parts, also

    @property
    def columns(self) -> tuple[Column, ...]:
        return self._source.columns

    def columns_spelt_as(self, names: Iterable[str]) -> tuple[Column, ...]:
        return self._source.columns_spelt_as(names)

    def require_columns(self, wanted: Iterable[Column]) -> None:
        self._source.require_columns(wanted)

    def count_batches(self, size: int) -> None:
        return None

    def _around(self, source: Source) -> Source:
        return _Recut(source, self._parts, self._also)

    def _batches(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches:
        wanted = {**forms, **dict.fromkeys(self._also, Form())}
        with contextlib.closing(self._source.batches(wanted, size, epoch)) as batches:
            for batch in batches:
                for rows in self._parts(batch):
                    yield taken(batch, rows)
