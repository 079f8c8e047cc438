"""The interface through which analysis reads data: typed columns, in independent chunks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from headrace.data.source import Kept
from headrace.ops.columns import Layout

BATCH_ROWS = 1 << 17
SAMPLE_ROWS = 1 << 10
_BATCH_CELLS = 1 << 23  # so that wide rows, such as images, come in shorter batches
_OPEN_SIZE = 128  # a guess at one that depends on the data, such as a number of tokens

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
    """A dataset, as typed columns that are read in chunks."""

    @property
    def header(self) -> Sequence[str]: ...

    def kind(self, column: str) -> ColumnType: ...

    def sample(self, column: str) -> Sequence[Any]:
        """The first cells of a column of single values."""

    def retyped(self, types: Mapping[str, str]) -> Rows | None:
        """With some columns read as other types, if the data can be."""

    def chunks(
        self, kinds: Mapping[str, ColumnType], rows: int, kept: Sequence[Kept] = ()
    ) -> Sequence[Chunk]:
        """For one pass in batches of `rows`, which reads only these columns and the kept ones."""

    def require_passes(self, count: int) -> None: ...


def batch_rows(kinds: Mapping[str, ColumnType], shapes: Iterable[Sequence[int | None]]) -> int:
    """For these columns, from which tensors of these shapes are computed."""
    read = sum(math.prod(kind.shape) for kind in kinds.values())
    rowed = (shape[1:] for shape in shapes if shape and shape[0] is None)
    widest = max((math.prod(n or _OPEN_SIZE for n in row) for row in rowed), default=1)
    return max(1, min(BATCH_ROWS, _BATCH_CELLS // max(read, widest)))
