"""Running totals along an axis."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.errors import GraphError
from headrace.graph.dtypes import FLOAT64, INT64, NUMBERS, Array, kind_of
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType
from headrace.ops import creation, reductions
from headrace.ops.elementwise import Function, where
from headrace.ops.functions import EQUAL
from headrace.ops.joining import concat
from headrace.ops.operands import apply, first_tensor
from headrace.ops.reductions import Reduce
from headrace.ops.views import ensure_shape

if TYPE_CHECKING:
    from headrace.ops.backward import Backward
    from headrace.ops.tensor import Tensor

Total: TypeAlias = Literal["sum", "prod"]


@immutable
class Cumulative(Op):
    """Each element combined with those before it, or with `reverse` those after it."""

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

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        back = replace(self, total="sum", reverse=not self.reverse)
        if self.total == "sum":
            return apply(back, dy)
        zero = EQUAL(x, 0)
        slope = apply(back, dy * y) / where(zero, 1, x)
        zeros_so_far = apply(Cumulative("sum", self.axis, False, self.reverse), zero.astype(INT64))
        for count in (1, 2):  # from the third zero on, this gradient and the next are 0
            here = zero & EQUAL(zeros_so_far, count)
            others = apply(self, where(here, 1, x))
            slope = where(here, apply(back, dy * others), slope)
        return slope


def cumulative_sum(
    x: Tensor, /, *, axis: int | None = None, include_initial: bool = False, name: str | None = None
) -> Tensor:
    """The running sum along an axis. `include_initial` puts a 0 in front. The dtype stays."""
    return _cumulative("sum", x, axis, include_initial, name)


def cumulative_prod(
    x: Tensor, /, *, axis: int | None = None, include_initial: bool = False, name: str | None = None
) -> Tensor:
    """The running product along an axis. `include_initial` puts a 1 in front. The dtype stays."""
    return _cumulative("prod", x, axis, include_initial, name)


def _cumulative(
    total: Total, x: Tensor, axis: int | None, include_initial: bool, name: str | None
) -> Tensor:
    if axis is None:
        if first_tensor(x).ndim not in (1, None):
            raise GraphError(f"'{x.name}' is {x.type} and no vector, so give an axis.")
        x, axis = ensure_shape(x, [None]), 0
    op = Cumulative(total, axis)
    if include_initial:
        edge = reductions.sum(x, axis, keepdims=True)  # only its shape is needed, so it never runs
        x = concat([creation.full_like(edge, op.neutral), x], axis=axis)
    return apply(op, x, name=name)
