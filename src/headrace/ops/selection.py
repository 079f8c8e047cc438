"""Ops that select elements by their values, so that the data decides a size or an order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from headrace._immutable import immutable
from headrace.graph import sizes
from headrace.graph.dtypes import INT64, REALS, Array, DType, as_dtype
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType
from headrace.ops.joining import size_operand
from headrace.ops.operands import Operand, apply, apply_many, as_tensor, first_tensor, rank_of
from headrace.ops.products import widened
from headrace.ops.slicing import unstack

if TYPE_CHECKING:
    from headrace.ops.backward import Backward
    from headrace.ops.tensor import Tensor


@immutable
class ArgWhere(Op):
    """The position of each element that is not zero, a row each."""

    name = "argwhere"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        check.kind(x, "biufc")
        return TensorType(INT64, (sizes.unknown(), sizes.unknown() if x.rank is None else x.rank))

    def evaluate(self, x: Array) -> Array:
        return np.argwhere(x).astype(INT64, copy=False)


@immutable
class Mask(Op):
    """The parts of x at which a mask over its first axes is true."""

    name = "boolean_mask"

    def infer(self, check: Checker, x: TensorType, mask: TensorType) -> TensorType:
        def problem() -> str:
            return f"the mask {mask} must have the first sizes of {x}."

        check.kind(mask, "b")
        if x.dims is None or mask.dims is None:
            return x.with_dims(None)
        check.at_least(len(x.dims), len(mask.dims), problem)
        for size, covered in zip(x.dims, mask.dims, strict=False):
            check.equal(size, covered, problem)
        return x.with_dims((sizes.unknown(), *x.dims[len(mask.dims) :]))

    def evaluate(self, x: Array, mask: Array) -> Array:
        return np.asarray(x[mask])

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        return b.scatter_add_nd(b.so_far(), apply(ArgWhere(), mask), dy)


@immutable
class Unique(Op):
    """Gives a vector's values in the order in which they first occur, each element's place among
    them, and their counts."""

    dtype: DType
    name = "unique"
    no_gradient = "the least change makes equal values distinct"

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
    """Gives the k largest along the last axis, and their positions. The earlier of equals leads."""

    dtype: DType
    name = "top_k"
    several_outputs = True
    size_operands = (1,)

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

    def gradient(
        self, b: Backward, dys: Sequence[Tensor | None], ys: Sequence[Tensor], x: Tensor, k: Tensor
    ) -> Tensor:
        last = rank_of(x, "a gradient") - 1
        return b.scatter_add(b.so_far(), ys[1], b.filled(dys[:1], ys[:1])[0], last, last)


def descending(x: Array) -> Array:
    """The order along the last axis from the largest down, with equals left in their order."""
    return np.asarray(x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1])


def _largest_unsorted(rows: Array, count: int) -> Array:
    """The positions of each row's largest, in linear time."""
    least = np.partition(rows, -count)[:, -count, None]
    above, level = rows > least, rows == least
    room = count - above.sum(1, keepdims=True)
    return np.nonzero(above | (level & (level.cumsum(1) <= room)))[1].reshape(-1, count)


def argwhere(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """The positions of the elements that are true or not zero, as a matrix with a row for each."""
    return apply(ArgWhere(), x, name=name)


def nonzero(x: Tensor, /, *, name: str | None = None) -> tuple[Tensor, ...]:
    """The same positions, as one vector for each axis."""
    rank_of(first_tensor(x), "nonzero")
    return unstack(argwhere(x), axis=1, name=name)


def boolean_mask(x: Operand, mask: Operand, /, *, name: str | None = None) -> Tensor:
    """NumPy's x[mask], for a boolean mask over the first axes."""
    graph = first_tensor(x, mask).graph
    return apply(Mask(), as_tensor(graph, x), as_tensor(graph, mask), name=name)


def unique(
    x: Tensor, /, *, dtype: DTypeLike = INT64, name: str | None = None
) -> tuple[Tensor, ...]:
    """(values, inverse, counts) of a vector, with the values in the order of first occurrence."""
    return apply_many(Unique(as_dtype(dtype)), x, name=name)


def top_k(
    x: Tensor, /, k: int | Tensor, *, dtype: DTypeLike = INT64, name: str | None = None
) -> tuple[Tensor, ...]:
    """(values, positions) of the k largest along the last axis. The earlier of equals leads."""
    return apply_many(TopK(as_dtype(dtype)), x, size_operand(first_tensor(x).graph, k), name=name)
