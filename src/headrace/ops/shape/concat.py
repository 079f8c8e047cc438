"""Ops that put tensors together: concat and stack."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import Array
from headrace.ir.op import Checker, Rows
from headrace.ir.types import Dims, TensorType
from headrace.ops.operands import apply_many
from headrace.ops.shape.family import Move
from headrace.ops.shape.split import Unstack

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


@immutable
class Concat(Move):
    axis: int
    name = "concat"

    def part_dims(self, check: Checker, dims: Dims) -> Dims:
        """The sizes of an input as a part of the result."""
        return dims

    def infer(self, check: Checker, *parts: TensorType) -> TensorType:
        def problem() -> str:
            return f"cannot join {' and '.join(map(str, parts[:6]))} along axis {self.axis}."

        check.same_dtype(*parts)
        rank = next((part.rank for part in parts if part.rank is not None), None)
        if rank is None:
            return parts[0].with_dims(None)
        if any(part.rank not in (rank, None) for part in parts):
            check.fail(problem())
        first, *others = (self.part_dims(check, check.rank(part, rank)) for part in parts)
        axis, dims = check.axis(self.axis, len(first)), list(first)
        for other in others:
            for i, size in enumerate(other):
                dims[i] = dims[i] + size if i == axis else check.equal(dims[i], size, problem)
        return parts[0].with_dims(dims)

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, *parts: Tensor) -> Tensor:
        pieces = b.once(
            lambda: b.split(dy, [b.size(part, self.axis) for part in parts], axis=self.axis)
        )
        return pieces[b.index]

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return rows.lie_across(self.axis)


@immutable
class Stack(Concat):
    name = "stack"

    def part_dims(self, check: Checker, dims: Dims) -> Dims:
        axis = check.axis(self.axis, len(dims) + 1)
        return (*dims[:axis], 1, *dims[axis:])

    def evaluate(self, *parts: Array) -> Array:
        return np.stack(parts, self.axis)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, *parts: Tensor) -> Tensor:
        return b.once(lambda: apply_many(Unstack(self.axis, len(parts)), dy))[b.index]

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return True
