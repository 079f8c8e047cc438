"""Running totals along an axis."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import FLOAT64, INT64, NUMBERS, Array, kind_of
from headrace.ir.op import Checker, Op, Rows
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.elementwise.family import Function, where
from headrace.ops.elementwise.functions import EQUAL
from headrace.ops.operands import apply
from headrace.ops.reduce.reduction import Reduce

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor

Total: TypeAlias = Literal["sum", "prod"]


@immutable
class Cumulative(Op):
    """A cumulative sum or product along an axis, from its end with `reverse`."""

    total: Total
    axis: int
    exclusive: bool = False  # whether the element itself is left out
    reverse: bool = False
    name = "cumulative"

    @property
    def combine(self) -> Function:
        return Reduce(self.total, None).combine

    @property
    def neutral(self) -> int:
        return int(self.total == "prod")

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        check.kind(x, NUMBERS)
        if x.dims is not None:
            check.axis(self.axis, len(x.dims))
        return x.with_dims(x.dims)

    def evaluate(self, x: Array) -> Array:
        ufunc: Any = self.combine.kernel
        step = -1 if self.reverse else 1
        wide = FLOAT64 if kind_of(x.dtype) == "f" else x.dtype  # a long total loses no digits
        totals = ufunc.accumulate(np.moveaxis(x, self.axis, 0)[::step], dtype=wide)
        if self.exclusive:
            totals = np.concatenate([np.full_like(totals[:1], self.neutral), totals[:-1]])
        return np.asarray(np.moveaxis(totals[::step], 0, self.axis), x.dtype)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        back = replace(self, total="sum", reverse=not self.reverse)
        if self.total == "sum":
            return apply(back, dy)
        zero = EQUAL(x, 0)
        dx = apply(back, dy * y) / where(zero, 1, x)
        zeros_so_far = apply(Cumulative("sum", self.axis, False, self.reverse), zero.astype(INT64))
        for count in (1, 2):  # from the third zero on, this gradient and the next are 0
            here = zero & EQUAL(zeros_so_far, count)
            others = apply(self, where(here, 1, x))
            dx = where(here, apply(back, dy * others), dx)
        return dx

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return rows.lie_across(self.axis)

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return inputs[0].count
