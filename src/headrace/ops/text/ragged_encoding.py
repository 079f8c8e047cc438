"""Each row of a ragged tensor as one string, so that a list can hold rows of rows.

The strings are a run's own, and no format for storage: each is some arrays, as NumPy writes them.
"""

from __future__ import annotations

import io
import itertools
from collections.abc import Sequence

import numpy as np

from headrace._immutable import immutable
from headrace.errors import MAX_RANK, RunError
from headrace.ir import sizes
from headrace.ir.dtypes import INT64, INTEGERS, STRING, Array, DType, name_of
from headrace.ir.op import Checker, Op
from headrace.ir.packed import offsets_of
from headrace.ir.types import Shape, TensorType
from headrace.ops.text.family import shaped


@immutable
class RowsToStrings(Op):
    """A string for each ragged row, from values and each level's row splits, outermost first."""

    name = "rows_to_strings"
    no_vjp = "it gives strings"
    checks_values = True

    def infer(self, check: Checker, values: TensorType, *levels: TensorType) -> TensorType:
        for splits in levels:
            check.kind(splits, INTEGERS)
        counts = [check.rank(splits, 1, "the row splits")[0] for splits in levels]
        return TensorType(STRING, check.not_negative((counts[0] - 1,)))

    def evaluate(self, values: Array, *levels: Array) -> Array:
        counts = [*(len(splits) - 1 for splits in levels[1:]), len(values) if values.ndim else -1]
        for splits, count in zip(levels, counts, strict=True):
            if splits[:1].tolist() != [0] or splits[-1] != count or (np.diff(splits) < 0).any():
                raise RunError(f"the row splits must rise from 0 to {count}, unlike {splits}.")
        spans = itertools.pairwise(levels[0])
        return shaped((_written(values, levels[1:], *span) for span in spans), (-1,))


@immutable
class StringsToRows(Op):
    """The inverse of `RowsToStrings`, for a vector. `shape` is the values', as far as known."""

    dtype: DType
    levels: int
    shape: Shape
    name = "strings_to_rows"
    no_vjp = "it takes strings"
    checks_values = True

    def infer(self, check: Checker, x: TensorType) -> tuple[TensorType, ...]:
        check.kind(x, "O")
        (rows,) = check.rank(x, 1)
        if self.levels > MAX_RANK:
            check.fail(f"{self.levels} ragged axes are too many.")
        counts = rows + 1, *check.unknowns(self.levels - 1)
        dims = [sizes.unknown() if n is None else n for n in self.shape or ()]
        return TensorType(self.dtype, tuple(dims) or None), *(
            TensorType(INT64, (n,)) for n in counts
        )

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        if not len(x):
            nothing = np.zeros([size or 0 for size in self.shape or (0,)], self.dtype)
            return self._fitting(nothing), *(np.zeros(1, INT64) for _ in range(self.levels))
        try:
            rows = [_read(text, self.dtype, self.levels - 1) for text in x.tolist()]
            *lengths, values = map(np.concatenate, zip(*rows, strict=True))
        except (EOFError, TypeError, ValueError):
            raise RunError(
                f"the rows are not all of {name_of(self.dtype)}, with {self.levels - 1} ragged "
                "axes and equal other sizes."
            ) from None
        outer = offsets_of(len(row[0]) for row in rows)
        return self._fitting(values), outer, *map(offsets_of, lengths)

    def _fitting(self, values: Array) -> Array:
        stated = self.shape or values.shape
        pairs = zip(stated, values.shape, strict=False)
        if len(stated) != values.ndim or any(size not in (None, own) for size, own in pairs):
            raise RunError(f"the rows' values have the shape {values.shape}, not {stated}.")
        return values


def _written(values: Array, levels: Sequence[Array], start: int, stop: int) -> bytes:
    file = io.BytesIO()
    for splits in levels:
        np.save(file, np.diff(splits[start : stop + 1]))
        start, stop = splits[start], splits[stop]
    own = values[start:stop]
    if own.dtype == STRING:
        np.save(file, np.array([len(text) for text in own.flat], INT64).reshape(own.shape))
        file.writelines(own.flat)
    else:
        np.save(file, own.view(f"V{own.itemsize}"))  # NumPy's files do not know bfloat16
    return file.getvalue()


def _read(text: bytes, dtype: DType, levels: int) -> list[Array]:
    """The row lengths of each level, and the values."""
    file = io.BytesIO(text)
    *lengths, last = (np.lib.format.read_array(file) for _ in range(levels + 1))
    if dtype == STRING:
        return [*lengths, shaped(map(file.read, last.flat), last.shape)]
    return [*lengths, last.astype(f"V{dtype.itemsize}", casting="no").view(dtype)]
