"""Ops that order or group elements by their values. NaN counts as the largest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import FLOAT32, INT32, INT64, REALS, Array, DType
from headrace.ir.op import Checker, Op, Rows
from headrace.ir.types import TensorType
from headrace.ops.linalg.matmul import widened

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor

_MIN_KEYED = 1024  # shorter rows do not pay for making keys


@immutable
class Unique(Op):
    """A vector's distinct values by first occurrence, the inverse indices, and the counts."""

    dtype: DType
    name = "unique"
    no_vjp = "the least change makes equal values distinct"
    batch_rule_is_exact = True

    def infer(self, check: Checker, x: TensorType) -> tuple[TensorType, ...]:
        found = check.unknowns(1)
        places = TensorType(self.dtype, check.rank(x, 1))
        return x.with_dims(found), places, places.with_dims(found)

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        _, first, places, counts = np.unique(widened(x), True, True, True, equal_nan=False)
        order = np.argsort(first)
        places = np.argsort(order)[places]
        return x[first[order]], places.astype(self.dtype), counts[order].astype(self.dtype)


@immutable
class TopK(Op):
    """The k largest along the last axis, and their positions. The earlier of equals leads."""

    dtype: DType
    name = "top_k"
    several_outputs = True
    size_operands = (1,)
    batch_axes = slice(-1)
    batch_rule_is_exact = True

    def infer(self, check: Checker, x: TensorType, k: TensorType) -> tuple[TensorType, ...]:
        check.kind(x, REALS)
        check.rank(k, 0, "k")
        (count,) = check.not_negative(check.integers(k) or check.unknowns(1))
        if x.dims is None:
            return x, TensorType(self.dtype, None)
        last = x.dims[check.axis(-1, len(x.dims))]
        check.at_least(
            last, count, lambda: f"the last axis of {x} has fewer than {count} elements."
        )
        dims = (*x.dims[:-1], count)
        return x.with_dims(dims), TensorType(self.dtype, dims)

    def evaluate(self, x: Array, k: Array) -> tuple[Array, ...]:
        count, rows = int(k), widened(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])
        if 0 < count < rows.shape[1] // 4 and not np.isnan(rows).any():
            chosen = _largest_unsorted(rows, count)
            order = np.take_along_axis(chosen, descending(np.take_along_axis(rows, chosen, 1)), 1)
        else:
            order = descending(rows)[:, :count]
        order = order.reshape(*x.shape[:-1], count)
        return np.take_along_axis(x, order, -1), order.astype(self.dtype)

    def vjp(
        self, b: Backward, dys: Sequence[Tensor | None], ys: Sequence[Tensor], x: Tensor, k: Tensor
    ) -> Tensor:
        (dy,) = b.filled(dys[:1], ys[:1])
        if x.ndim is not None:
            return b.scatter_add(b.so_far(), ys[1], dy, x.ndim - 1, x.ndim - 1)
        rows = b.prod(b.shape(x)[:-1])
        total, places, dy = (b.reshape(y, [rows, b.shape(y)[-1]]) for y in (b.so_far(), ys[1], dy))
        return b.reshape(b.scatter_add(total, places, dy, 1, 1), b.shape(x))


def descending(x: Array) -> Array:
    """The order along the last axis from the largest down, with equals left in their order."""
    if x.dtype in (FLOAT32, INT32) and _MIN_KEYED <= x.shape[-1] <= 2**32:
        rises = np.count_nonzero(x[..., 1:] > x[..., :-1])
        if min(rises, x.size - rises) > x.size // 16:  # the stable sort merges long runs faster
            return _descending_by_keys(x)
    return np.asarray(x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1])


def _descending_by_keys(x: Array) -> Array:
    """Sorts words of a value's rank and its position, as NumPy's sort of values is vectorised."""
    ranks = x
    if x.dtype == FLOAT32:
        bits = x.view(INT32)
        sign = bits >> 31
        ranks = ((bits & 0x7FFFFFFF) ^ sign) - sign  # both zeros rank alike
        ranks[np.isnan(x)] = 0x7FFFFFFF
    keys = (~ranks).astype(INT64)
    keys <<= 32
    keys |= np.arange(x.shape[-1])
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


def _largest_unsorted(rows: Array, count: int) -> Array:
    """The positions of each row's largest, in linear time."""
    least = np.partition(rows, -count)[:, -count, None]
    above, level = rows > least, rows == least
    room = count - above.sum(1, keepdims=True)
    return np.nonzero(above | (level & (level.cumsum(1) <= room)))[1].reshape(-1, count)


Side: TypeAlias = Literal["left", "right"]


@immutable
class SearchSorted(Op):
    """A binary search in sorted rows. One serves all values; of several, each serves its own."""

    side: Side
    name = "searchsorted"
    batch_rule_is_exact = True

    def infer(self, check: Checker, rows: TensorType, values: TensorType) -> TensorType:
        def problem() -> str:
            return f"{rows} and the values {values} must share all sizes but the last."

        check.same_dtype(rows, values)
        check.kind(rows, REALS + "O")
        if rows.dims is not None and len(rows.dims) != 1:
            check.axis(-1, len(rows.dims))
            own = check.rank(values, len(rows.dims), "the values")
            for a, b in zip(rows.dims[:-1], own, strict=False):
                check.equal(a, b, problem)
        return TensorType(INT64, values.dims)

    def evaluate(self, rows: Array, values: Array) -> Array:
        rows, values = widened(rows), widened(values)
        places = np.empty(values.shape, INT64)
        for row in np.ndindex(rows.shape[:-1]):
            places[row] = np.searchsorted(rows[row], values[(*row, ...)], self.side)
        return places

    def keeps_rows_apart(self, rows: Rows) -> bool:
        """All rows search the same sorted values, or each its own."""
        return rows.axes[0] is None or (rows.axes[0] == rows.axes[1] and rows.lie_across(-1))
