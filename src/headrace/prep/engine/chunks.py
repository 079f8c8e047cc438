"""The interface through which analysis reads data: typed columns, in independent chunks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from headrace.data.source import Kept
from headrace.ops.columns import Layout

BATCH_ROWS = 1 << 17
SAMPLE_ROWS = 1 << 10
_BATCH_CELLS = 1 << 23  # so that wide rows, such as images, come in shorter batches

Batch: TypeAlias = tuple[int, Mapping[Any, Any]]  # a number of rows, and their cells by column


class ColumnType(NamedTuple):
    """A column's type, in the terms of `Column`. `shape` is that of one row or one value."""

    cell: str
    shape: tuple[int, ...] = ()
    layout: Layout = "dense"
    gaps: tuple[str, ...] | None = None
    format: str | None = None


class Chunk(Protocol):
    """Consecutive rows, which can be pickled."""

    @property
    def path(self) -> str | None: ...

    def batches(self) -> Iterator[Batch]: ...


class Rows(Protocol):
    """A data set, as typed columns that are read in chunks."""

    @property
    def header(self) -> Sequence[str]: ...

    def kind(self, column: str) -> ColumnType: ...

    def sample(self, column: str) -> Sequence[Any]:
        """The first cells of a column of single values."""

    def retyped(self, types: Mapping[str, str]) -> Rows | None:
        """With some columns read as other types, if the data can be."""

    def chunks(self, kinds: Mapping[str, ColumnType], kept: Sequence[Kept] = ()) -> Sequence[Chunk]:
        """For one pass that reads only these columns, as these types, and the kept as they are."""

    def require_passes(self, count: int) -> None: ...


def batch_rows(kinds: Mapping[str, ColumnType]) -> int:
    cells = sum(int(np.prod(kind.shape)) for kind in kinds.values())
    return max(1, min(BATCH_ROWS, _BATCH_CELLS // max(cells, 1)))
