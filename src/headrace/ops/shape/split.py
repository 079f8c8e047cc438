"""Ops that cut a tensor into several along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir import sizes
from headrace.ir.dtypes import Array
from headrace.ir.op import Checker, Op, Rows
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims, TensorType, format_dims
from headrace.ops.elementwise.family import contents_array

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


@immutable
class Split(Op):
    """A split into `count` parts: equal ones, or of the sizes in a second input, one maybe -1."""

    axis: int
    count: int
    name = "split"
    several_outputs = True
    size_operands = (1,)

    def lengths(self, check: Checker, size: Dim, given: TensorType | None = None) -> Dims:
        parts = (size // self.count,) * self.count
        if given:
            stated = check.integers(given) or check.unknowns(self.count)
            check.equal(len(stated), self.count, lambda: f"{given} must hold a size a part.")
            rest = size - sum(sizes.maximum(part, 0) for part in stated)
            parts = check.not_negative(tuple(sizes.if_negative(p, rest, p) for p in stated))
        wanted = format_dims(stated) if given else f"{self.count} equal parts"
        check.equal(sum(parts), size, lambda: f"cannot split a size of {size} into {wanted}.")
        return parts

    def infer(self, check: Checker, x: TensorType, *given: TensorType) -> tuple[TensorType, ...]:
        check.outputs(self.count)
        if x.dims is None:
            return (x,) * self.count
        axis = check.axis(self.axis, len(x.dims))
        lengths = self.lengths(check, x.dims[axis], *given)
        return tuple(x.with_dims((*x.dims[:axis], n, *x.dims[axis + 1 :])) for n in lengths)

    def evaluate(self, x: Array, *given: Array) -> tuple[Array, ...]:
        lengths = self.lengths(Checker(), x.shape[self.axis], *map(TensorType.of, given))
        return tuple(np.split(x, np.cumsum(np.array(lengths))[:-1], self.axis))

    def vjp(
        self, b: Backward, dys: Sequence[Tensor | None], ys: Sequence[Tensor], *inputs: Tensor
    ) -> Tensor:
        return b.concat(b.filled(dys, ys), axis=self.axis)

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return rows.sole_axis is not None and rows.lie_across(self.axis)


@immutable
class Unstack(Op):
    axis: int
    count: int
    name = "unstack"
    several_outputs = True
    batch_axes = None

    def infer(self, check: Checker, x: TensorType) -> tuple[TensorType, ...]:
        check.outputs(self.count)
        if x.dims is None:
            return (x,) * self.count
        axis = check.axis(self.axis, len(x.dims))
        check.equal(x.dims[axis], self.count, lambda: f"{x} has not {self.count} parts there.")
        part = x.with_dims(x.dims[:axis] + x.dims[axis + 1 :])
        if x.contents and x.shape and x.shape[axis] == self.count:
            parts = self.evaluate(contents_array(x))
            return tuple(TensorType(x.dtype, part.dims, tuple(items.flat)) for items in parts)
        return (part,) * self.count

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        moved = np.moveaxis(x, self.axis, 0)
        return tuple(moved[i, ...] for i in range(self.count))

    def vjp(
        self, b: Backward, dys: Sequence[Tensor | None], ys: Sequence[Tensor], x: Tensor
    ) -> Tensor:
        return b.stack(b.filled(dys, ys), axis=self.axis)
