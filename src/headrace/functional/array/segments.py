"""Reductions over the rows that share an id, composed of scatters."""

from __future__ import annotations

from typing import Protocol

from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import scatter_nd
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    ensure_shape,
    expand_dims,
    reshape,
    size_operand,
)
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT64, kind_of
from headrace.ops.indexing.scatter import REDUCING_MODES
from headrace.ops.operands import Operand, alike, as_tensor, first_tensor
from headrace.ops.reduce.reduction import Reduce


def reduce_segments(
    kind: str, x: Tensor, ids: Tensor, count: Tensor, start: Operand, name: str | None = None
) -> Tensor:
    """A "sum", "prod", "min" or "max" for each of `count` segments, which begins at `start`."""
    id_axes = creation.shape(creation.shape(ids))[0]
    shape = concat([reshape(count.astype(INT64), [1]), creation.shape(x, dtype=INT64)[id_axes:]])
    base = broadcast_to(alike(x, start)[1], shape)
    return scatter_nd(base, expand_dims(ids, -1), x, mode=REDUCING_MODES[kind], name=name)


def segment_count(ids: Tensor) -> Tensor:
    """As many segments as the largest id needs."""
    return maths.maximum(reductions.max(ids.astype(INT64)), -1) + 1


def segment_sizes(totals: Tensor, ids: Tensor) -> Tensor:
    """How many rows each segment has, in a shape that broadcasts with their totals."""
    count = creation.shape(totals, dtype=INT64)[0]
    members = reduce_segments("sum", creation.ones_like(ids, dtype=INT64), ids, count, 0)
    return by_rows(members, totals)


def by_rows(values: Tensor, x: Tensor) -> Tensor:
    """Values for the first axes of x, with a size of 1 for each of its others."""
    given = creation.shape(values, dtype=INT64)
    ones = creation.ones_like(creation.shape(x, dtype=INT64)[creation.shape(given)[0] :])
    return reshape(values, concat([given, ones]))


def _totals(x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    """Of floats in float64, since a scatter adds one term at a time and would drift."""
    return reduce_segments(
        "sum", x.astype(FLOAT64) if kind_of(x.dtype) == "f" else x, ids, count, 0
    )


class SegmentReduction(Protocol):
    def __call__(
        self,
        x: Tensor,
        ids: Operand,
        /,
        count: int | Tensor | None = None,
        *,
        name: str | None = None,
    ) -> Tensor: ...


def _segment_reduction(kind: str) -> SegmentReduction:
    def function(
        x: Tensor, ids: Operand, /, count: int | Tensor | None = None, *, name: str | None = None
    ) -> Tensor:
        ids = as_tensor(first_tensor(x).graph, ids, INT64)
        count = segment_count(ids) if count is None else size_operand(x.graph, count)
        if kind not in ("sum", "mean"):
            neutral = Reduce(kind, None).neutral(x.dtype)
            return reduce_segments(kind, x, ids, count, neutral, name)
        totals = _totals(x, ids, count)
        if kind == "mean":
            members = maths.maximum(segment_sizes(totals, ids), 1).astype(totals.dtype)
            totals = maths.divide(totals, members)
        return maths.astype(totals, x.dtype if kind_of(x.dtype) == "f" else totals.dtype, name=name)

    function.__name__ = function.__qualname__ = f"segment_{kind}"
    function.__doc__ = (
        f"Applies `hr.{kind}` to the rows that share an id, for each id below `count`."
    )
    return function


segment_sum = _segment_reduction("sum")
segment_mean = _segment_reduction("mean")
segment_prod = _segment_reduction("prod")
segment_max = _segment_reduction("max")
segment_min = _segment_reduction("min")


def bincount(
    x: Tensor,
    /,
    weights: Operand | None = None,
    *,
    minlength: int | Tensor = 0,
    name: str | None = None,
) -> Tensor:
    """Counts how often each non-negative integer occurs in a vector, or sums its weights."""
    x = ensure_shape(x, [None])
    terms = creation.ones_like(x, dtype=INT64) if weights is None else as_tensor(x.graph, weights)
    count = maths.maximum(segment_count(x), size_operand(x.graph, minlength).astype(INT64))
    return maths.astype(_totals(terms, x, count), terms.dtype, name=name)
