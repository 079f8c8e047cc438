"""Gathers, and the scatter-adds that are their VJPs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError, format_dims
from headrace.ir.dtypes import INT64, INTEGERS, NUMBERS, Array
from headrace.ir.op import Checker, Op, Rows
from headrace.ir.types import TensorType
from headrace.ops.operands import apply
from headrace.ops.shape.family import Move

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


@immutable
class Gather(Move):
    """A gather along `axis`. The first `batch_dims` axes of x and the indices go together."""

    axis: int
    batch_dims: int = 0
    from_end: bool = False  # whether negative indices count from the end, or are errors
    name = "gather"
    checks_values = True
    batch_rule_is_exact = True
    reads = "picked"

    def positions(self) -> tuple[int, ...]:
        return (1,)

    def infer(self, check: Checker, x: TensorType, indices: TensorType) -> TensorType:
        def problem() -> str:
            return f"{x} and the indices {indices} must share their first {self.batch_dims} sizes."

        check.kind(indices, INTEGERS)
        if x.dims is None or indices.dims is None:
            return x.with_dims(None)
        axis = check.axis(self.axis, len(x.dims))
        if not 0 <= self.batch_dims <= min(axis, len(indices.dims)):
            check.fail(problem())
        for i in range(self.batch_dims):
            check.equal(x.dims[i], indices.dims[i], problem)
        return x.with_dims(x.dims[:axis] + indices.dims[self.batch_dims :] + x.dims[axis + 1 :])

    def evaluate(self, x: Array, indices: Array) -> Array:
        axis, shared = self.axis % x.ndim, self.batch_dims
        size = x.shape[axis]
        require_within(indices, -size if self.from_end else 0, size)
        batch, inner = math.prod(x.shape[:shared]), math.prod(x.shape[axis + 1 :])
        table = x.reshape(batch, math.prod(x.shape[shared:axis]), size, inner)
        rows = indices.astype(INT64).reshape(batch, 1, math.prod(indices.shape[shared:]), 1)
        picked = np.take_along_axis(table, rows, 2) if shared else table[:, :, rows.ravel()]
        return picked.reshape(x.shape[:axis] + indices.shape[shared:] + x.shape[axis + 1 :])

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor) -> Tensor:
        return apply(ScatterAdd(self.axis, self.batch_dims, self.from_end), b.so_far(), indices, dy)

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return rows.axes[0] is None or rows.lie_across(self.axis)


@immutable
class GatherNd(Move):
    """A gather in which the last axis of the indices holds a position in the first axes of x."""

    name = "gather_nd"
    checks_values = True
    reads = "picked"

    def positions(self) -> tuple[int, ...]:
        return (1,)

    def infer(self, check: Checker, x: TensorType, indices: TensorType) -> TensorType:
        check.kind(indices, INTEGERS)
        if indices.dims == ():
            check.fail("the indices cannot be a scalar.")
        depth = indices.dims[-1] if indices.dims else None
        if x.dims is None or not isinstance(depth, int):
            return x.with_dims(None)
        check.at_least(len(x.dims), depth, lambda: f"{indices} addresses more axes than {x} has.")
        return x.with_dims(indices.known_dims[:-1] + x.dims[depth:])

    def evaluate(self, x: Array, indices: Array) -> Array:
        table, positions = self.rows_of(x, indices)
        return table[positions, ...]

    @staticmethod
    def rows_of(x: Array, indices: Array) -> tuple[Array, Array]:
        """x with the axes that the indices address as one, and their positions along it."""
        depth = indices.shape[-1]
        table = x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:])
        if not indices.size:
            return table, np.zeros(indices.shape[:-1], INT64)
        columns = [indices[..., axis] for axis in range(depth)]
        try:
            return table, np.asarray(np.ravel_multi_index(columns, x.shape[:depth]))
        except ValueError:
            require_within(indices, 0, np.array(x.shape[:depth], INT64))
            raise

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor) -> Tensor:
        return apply(ScatterAddNd(), b.so_far(), indices, dy)

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return rows.axes[0] is None


class Scatter(Op):
    """A scatter-add, the VJP of a gather: takes x, indices, and what to add there."""

    checks_values = True

    @property
    def gather(self) -> Gather | GatherNd:
        raise NotImplementedError

    def infer(
        self, check: Checker, x: TensorType, indices: TensorType, rows: TensorType
    ) -> TensorType:
        check.kind(x, NUMBERS)
        check.same_dtype(x, rows)
        check.same_shape(rows, self.gather.infer(check, x, indices), "what is added")
        return x.with_dims(x.dims)

    def evaluate(self, x: Array, indices: Array, rows: Array) -> Array:
        positions = self.gather.evaluate(np.arange(x.size).reshape(x.shape), indices)
        result = np.array(x, order="C")
        np.add.at(result.reshape(-1), positions.ravel(), rows.ravel())
        return result

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, *inputs: Tensor) -> Tensor:
        return dy if b.index == 0 else apply(self.gather, dy, inputs[1])


@immutable
class ScatterAdd(Scatter):
    axis: int
    batch_dims: int
    from_end: bool
    name = "scatter_add"

    @property
    def gather(self) -> Gather:
        return Gather(self.axis, self.batch_dims, self.from_end)


@immutable
class ScatterAddNd(Scatter):
    name = "scatter_add_nd"

    @property
    def gather(self) -> GatherNd:
        return GatherNd()


def require_within(indices: Array, low: int, size: int | Array) -> None:
    outside = (indices < low) | (indices >= size)
    if outside.any():
        place = tuple(int(i) for i in np.argwhere(outside)[0])
        limit = np.broadcast_to(size, indices.shape)[place]
        raise RunError(index_outside(indices[place], place, limit, low, limit - 1))


def index_outside(
    index: object, place: Sequence[object], size: object, low: object, high: object
) -> str:
    where = f", at position {format_dims(place)}," if place else ""
    advice = f"Keep the indices in {low}..{high}."
    return f"index {index}{where} is outside an axis of size {size}. {advice}"
