"""Batches or records that the user's own code makes."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from headrace.data.arrays import as_array, by_column, checked, dense, is_record, suited
from headrace.data.background import read_ahead
from headrace.data.containers import gives_rows
from headrace.data.pairs import LABELS, columns_of_pair
from headrace.data.source import (
    Array,
    Batch,
    Batches,
    Column,
    Epoch,
    Forms,
    Source,
    require_columns,
    rows_in,
    stored,
    taken,
)
from headrace.data.splitting import Share
from headrace.errors import DataError

_BLOCK_RECORDS = 256  # the first so many tell the columns and their types


class IterableSource(Source):
    """An iterable of dicts, in their order. Batches keep their sizes, and records are batched."""

    def __init__(
        self, iterable: Iterable[Any], shares: tuple[Share, ...] = (), *, with_lists: bool = False
    ) -> None:
        self._iterable = iterable
        self._shares = shares
        self._with_lists = with_lists
        self._has_records = False  # known once its first item is read
        self._passes = 0
        self._columns: tuple[Column, ...] | None = None
        self._begun: tuple[Batch, Batches] | None = None

    @property
    def columns(self) -> tuple[Column, ...]:
        if self._columns is None:
            # The first pass goes on from this batch, so the user's code runs once for each pass.
            rest = self._read()
            self._begun = next(rest), rest
            self._columns = tuple(self._begun[0])
        return self._columns

    def sample(self, column: Column) -> Array:
        if self.columns and self._begun:  # without using up a pass
            cells: Array = self._begun[0][column]
            return as_array(cells.tolist()) if self._has_records else cells
        return super().sample(column)

    def count_batches(self, size: int) -> int | None:
        return len(self._iterable) if isinstance(self._iterable, list | tuple) else None

    def require_passes(self, count: int) -> None:
        if isinstance(self._iterable, Iterator) and self._passes + count > 1:
            raise DataError(
                f"The data is a {type(self._iterable).__name__}, which can be read only once, but "
                f"{self._passes + count} passes are needed. Give a list of batches, or an object "
                "whose __iter__ starts again."
            )

    def share(self, share: Share) -> IterableSource:
        self.require_passes(2)
        return IterableSource(self._iterable, (*self._shares, share), with_lists=self._with_lists)

    def _batches(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches:
        self.require_passes(1)
        self._passes += 1
        batches = self._selected(forms, size, epoch.start if epoch else 0)
        return batches if isinstance(self._iterable, list | tuple) else read_ahead(batches)

    def _selected(self, forms: Forms, size: int, start: int) -> Batches:
        begun, self._begun = self._begun, None
        rest = begun[1] if begun else self._read()
        with contextlib.closing(rest):
            batches: Iterator[Batch] = itertools.chain([begun[0] if begun else next(rest)], rest)
            if self._has_records:
                batches = _batched(batches, forms, size)
            for number, batch in enumerate(batches):
                if number >= start:
                    require_columns(batch, forms, f"Batch {number}")
                    yield {
                        column: suited(dense(batch[stored(column)], form), column, form)
                        for column, form in forms.items()
                    }

    def _blocks(self) -> Iterator[Batch]:
        """Each batch, or some records at a time, with an object for each cell."""
        items = map(columns_of_pair, self._iterable)
        for number, given in enumerate(items):
            if not isinstance(given, Mapping):
                raise DataError(
                    f"Batch {number} is a {type(given).__name__}, but a batch is a dict of arrays, "
                    "such as {'x': x, 'label': y}, or a pair (x, y)."
                )
            if not number:
                is_example = any(x is LABELS and np.ndim(given[x]) == 0 for x in given)
                is_row = is_example or is_record(given, self._with_lists)
                self._has_records = gives_rows(self._iterable) or is_row
            # Its maker may fill the same dict or arrays again while these are in use.
            if self._has_records:
                records = itertools.chain([given], itertools.islice(items, _BLOCK_RECORDS - 1))
                copied = copy.copy if gives_rows(self._iterable) else copy.deepcopy
                columns = by_column(list(map(copied, records)))
                yield {name: np.fromiter(x, object, len(x)) for name, x in columns.items()}
            elif isinstance(self._iterable, list | tuple):
                yield checked(given, f"Batch {number}")
            else:
                yield {name: x.copy() for name, x in checked(given, f"Batch {number}").items()}

    def _read(self) -> Batches:
        """The blocks that have rows on this side of any split. There must be some."""
        seen = [0] * (len(self._shares) + 1)
        for batch in self._blocks():
            for depth, share in enumerate(self._shares):
                count = rows_in(batch)
                batch = taken(batch, share.mask(seen[depth], count))
                seen[depth] += count
            if count := rows_in(batch):
                seen[-1] += count
                yield batch
        if not seen[-1]:
            raise self._shares[-1].nothing_left(seen[-2]) if seen[0] else self._no_rows()

    def _no_rows(self) -> DataError:
        used_up = isinstance(self._iterable, Iterator) or self._passes > 1
        hint = " An iterator can be read only once: was it used up before?" if used_up else ""
        return DataError(f"The data has no rows.{hint}")


def _batched(blocks: Iterator[Batch], forms: Forms, size: int) -> Batches:
    """Blocks of records as batches. A key that a record lacks is a missing cell."""
    names = list(dict.fromkeys(map(stored, forms)))
    rows = (
        [block[column][row] if column in block else None for column in names]
        for block in blocks
        for row in range(rows_in(block))
    )
    while some := list(itertools.islice(rows, size)):
        columns = zip(names, zip(*some, strict=True), strict=True)
        yield {column: as_array(list(cells)) for column, cells in columns}
