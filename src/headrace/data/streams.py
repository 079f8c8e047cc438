"""Batches that the user's own code makes."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from headrace.data.arrays import checked, suited
from headrace.data.background import read_ahead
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
    taken,
)
from headrace.data.splitting import Share
from headrace.errors import DataError


class Stream(Source):
    """An iterable of dicts of arrays. Its batches keep their sizes and their order."""

    def __init__(self, iterable: Iterable[Any], shares: tuple[Share, ...] = ()) -> None:
        self._iterable = iterable
        self._shares = shares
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
            return np.asarray(self._begun[0][column])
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

    def share(self, share: Share) -> Stream:
        self.require_passes(2)
        return Stream(self._iterable, (*self._shares, share))

    def _batches(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches:
        self.require_passes(1)
        self._passes += 1
        batches = self._selected(forms, epoch.start if epoch else 0)
        return batches if isinstance(self._iterable, list | tuple) else read_ahead(batches)

    def _selected(self, forms: Forms, start: int) -> Batches:
        begun, self._begun = self._begun, None
        first, rest = ([begun[0]], begun[1]) if begun else ([], self._read())
        with contextlib.closing(rest):
            for number, batch in enumerate(itertools.chain(first, rest)):
                if number >= start:
                    require_columns(batch, forms, f"Batch {number}")
                    yield {column: suited(batch[column], form) for column, form in forms.items()}

    def _read(self) -> Batches:
        """The batches that have rows on this side of any split. There must be some."""
        seen = [0] * (len(self._shares) + 1)
        for number, given in enumerate(self._iterable):
            if not isinstance(given, Mapping):
                raise DataError(
                    f"Batch {number} is a {type(given).__name__}, but a batch is a dict of arrays, "
                    "such as {'x': x, 'label': y}."
                )
            batch = checked(given, f"Batch {number}")
            if not isinstance(self._iterable, list | tuple):
                # Its maker may fill the same arrays again while this batch is in use.
                batch = {column: values.copy() for column, values in batch.items()}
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
