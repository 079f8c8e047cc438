"""Writing at positions that are data: scatters, and the reductions over segments made of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias, get_args

import numpy as np

from headrace._immutable import immutable
from headrace.errors import GraphError
from headrace.graph.dtypes import ANY, INT64, NUMBERS, REALS, Array
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType
from headrace.ops import creation, maths, reductions
from headrace.ops.elementwise import where
from headrace.ops.functions import EQUAL, MAXIMUM
from headrace.ops.gathering import GatherNd, ScatterAddNd
from headrace.ops.joining import concat, size_operand
from headrace.ops.layout import broadcast_to
from headrace.ops.operands import Operand, alike, apply, as_tensor, first_tensor
from headrace.ops.views import ensure_shape, expand_dims, reshape

if TYPE_CHECKING:
    from headrace.ops.backward import Backward
    from headrace.ops.tensor import Tensor

Mode: TypeAlias = Literal["assign", "add", "multiply", "minimum", "maximum"]

_SEGMENT_MODES: dict[str, Mode] = {
    "sum": "add",
    "prod": "multiply",
    "min": "minimum",
    "max": "maximum",
}


@immutable
class ScatterNd(Op):
    """Takes x, indices as for `GatherNd`, and rows to combine with x there, in their order.

    Adding is `ScatterAddNd`.
    """

    mode: Mode
    name = "scatter_nd"
    checks_values = True

    def infer(
        self, check: Checker, x: TensorType, indices: TensorType, rows: TensorType
    ) -> TensorType:
        check.kind(x, {"assign": ANY, "multiply": NUMBERS}.get(self.mode, REALS))
        check.same_dtype(x, rows)
        check.same_shape(rows, GatherNd().infer(check, x, indices), "the updates")
        return x.with_dims(x.dims)

    def evaluate(self, x: Array, indices: Array, rows: Array) -> Array:
        result = np.array(x, order="C")
        table, positions = GatherNd.rows_of(result, indices)
        if self.mode == "assign":
            table[positions.ravel()] = rows.reshape(positions.size, *table.shape[1:])
        else:
            getattr(np, self.mode).at(table, positions, rows)
        return result

    def gradient(
        self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, rows: Tensor
    ) -> Tensor:
        if self.mode == "multiply":
            return _factor_gradient(b, dy, x, indices, rows)
        if self.mode != "assign":
            return _extreme_gradient(b, dy, y, x, indices, rows)
        if b.index == 0:
            return apply(self, dy, indices, b.zeros_like(rows))
        order = b.reshape(b.arange(b.prod(b.shape(rows))), b.shape(rows))
        last = apply(self, b.zeros(b.shape(x), INT64), indices, order)
        return where(EQUAL(b.gather_nd(last, indices), order), b.gather_nd(dy, indices), 0)


def _extreme_gradient(
    b: Backward, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, rows: Tensor
) -> Tensor:
    """Equal extremes share it."""
    x_wins = EQUAL(x, y).astype(x.dtype)
    rows_win = EQUAL(rows, b.gather_nd(y, indices)).astype(x.dtype)
    share = dy / MAXIMUM(b.scatter_add_nd(x_wins, indices, rows_win), 1)
    return share * x_wins if b.index == 0 else b.gather_nd(share, indices) * rows_win


def _factor_gradient(b: Backward, dy: Tensor, x: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    def of_others(own: Tensor, mode: Mode, start: int) -> Tensor:
        base = b.zeros(b.shape(x), own.dtype) + start
        op = ScatterAddNd() if mode == "add" else ScatterNd(mode)
        return b.gather_nd(apply(op, base, indices, own), indices)

    if b.index == 0:
        return apply(ScatterNd("multiply"), dy, indices, rows)
    others = reductions.product_of_others(
        rows, lambda kind, own: of_others(own, _SEGMENT_MODES[kind], int(kind == "prod"))
    )
    return b.gather_nd(dy * x, indices) * others


def scatter_nd(
    x: Operand,
    indices: Operand,
    updates: Operand,
    /,
    *,
    mode: Mode = "assign",
    name: str | None = None,
) -> Tensor:
    """x with the updates at the positions that the last axis of `indices` holds.

    A position that is named twice gets both updates, or with "assign" the later one.
    """
    if mode not in get_args(Mode):
        raise GraphError(f"mode must be one of {list(get_args(Mode))}, not {mode!r}.")
    graph = first_tensor(x, indices, updates).graph
    base, rows = alike(x, updates, graph=graph)
    op = ScatterAddNd() if mode == "add" else ScatterNd(mode)
    return apply(op, base, as_tensor(graph, indices, INT64), rows, name=name)


def reduce_segments(
    kind: str, x: Tensor, ids: Tensor, count: Tensor, start: Operand, name: str | None = None
) -> Tensor:
    """A "sum", "prod", "min" or "max" for each of `count` segments, which begins at `start`."""
    id_axes = creation.shape(creation.shape(ids))[0]
    shape = concat([reshape(count.astype(INT64), [1]), creation.shape(x, dtype=INT64)[id_axes:]])
    base = broadcast_to(alike(x, start)[1], shape)
    return scatter_nd(base, expand_dims(ids, -1), x, mode=_SEGMENT_MODES[kind], name=name)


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
        if kind != "mean":
            neutral = reductions.Reduce(kind, None).neutral(x.dtype)
            return reduce_segments(kind, x, ids, count, neutral, name)
        totals = reduce_segments("sum", x, ids, count, 0)
        members = maths.maximum(segment_sizes(totals, ids), 1).astype(x.dtype)
        return maths.divide(totals, members, name=name)

    function.__name__ = function.__qualname__ = f"segment_{kind}"
    function.__doc__ = f"`{kind}` over the rows of x that share an id, for each id below `count`."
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
    """How often each number from 0 up occurs in a vector, or the sum of its weights."""
    x = ensure_shape(x, [None])
    terms = creation.ones_like(x, dtype=INT64) if weights is None else as_tensor(x.graph, weights)
    count = maths.maximum(segment_count(x), size_operand(x.graph, minlength).astype(INT64))
    return reduce_segments("sum", terms, x, count, 0, name)
