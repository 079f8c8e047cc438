"""Inputs that are a table's columns. Unlike other placeholders, they can hold missing cells."""

from __future__ import annotations

import contextlib
from typing import Any, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable_by_identity
from headrace.ir.dtypes import FLOAT64, INT32, STRING, DType, as_dtype, kind_of
from headrace.ops.sources import Placeholder

Part: TypeAlias = Literal["cells", "values", "row_splits", "indices", "dense_shape"]
Layout: TypeAlias = Literal["dense", "ragged", "sparse"]

TIME_CELLS = ("timestamp", "duration")
TRIMMED = "trimmed"  # as in CSV: spaces around a cell do not count, and an empty one is missing
MISSING_TEXT = b"\xff"  # no UTF-8 text has this byte


@immutable_by_identity
class Column(Placeholder):
    """A placeholder for a table's column, or for one part of a ragged or sparse column.

    A missing cell is fed as `missing`, so a column is one plain array, which can be sliced and
    shuffled like any other. The graph's own nodes tell that value from the rest.
    """

    column: str
    part: Part
    layout: Layout
    cell: str  # what the table holds: the name of a dtype, "binary", "timestamp" or "duration"
    gaps: tuple[str, ...] | None  # how the table spelt a missing cell, if its user has said so
    format: str | None = None  # that of its times, or TRIMMED for its text
    name = "column"

    @property
    def missing(self) -> Any:
        """What stands for a missing cell, or None where there can be none."""
        dtype = self.type.dtype
        if kind_of(dtype) == "f":
            return np.nan
        if self.part not in ("cells", "values") or self.type.rank != 1:
            return None
        if dtype == STRING:
            return MISSING_TEXT
        return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max

    @property
    def gap_values(self) -> list[Any]:
        """The values that `gaps` spell, such as -999, in the column's dtype."""
        dtype, values = self.type.dtype, list[Any]()
        if dtype == STRING:
            return [np.array(text.encode(), STRING) for text in self.gaps or ()]
        for text in self.gaps or ():
            with contextlib.suppress(ValueError, OverflowError):
                number = float(text.replace(",", ".")) if kind_of(dtype) == "f" else int(text)
                values.append(np.array(number, dtype))
        return values


def cell_dtype(cell: str) -> DType:
    """The dtype in which a function sees such cells. Times are seconds, since 1970 in UTC."""
    return FLOAT64 if cell in TIME_CELLS else STRING if cell == "binary" else as_dtype(cell)


def fed_dtype(cell: str, rank: int) -> DType:
    """Narrow integers and booleans have no value to spare for a missing cell, so they widen."""
    dtype = cell_dtype(cell)
    return INT32 if rank == 1 and dtype.kind in "biu" and dtype.itemsize < 4 else dtype
