"""Reductions, and the position of an extreme."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from headrace._immutable import immutable
from headrace.ir import sizes
from headrace.ir.dtypes import FLOAT32, INEXACT, INT64, NUMBERS, REALS, Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim
from headrace.ir.types import Contents, TensorType
from headrace.ops.elementwise import functions
from headrace.ops.elementwise.family import Function, contents_array, where
from headrace.ops.elementwise.functions import EQUAL, MAXIMUM
from headrace.ops.operands import apply

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor

Extreme = Literal["argmax", "argmin"]

# For each reduction: how two elements combine, and the kinds that it takes.
_REDUCTIONS = {
    "sum": (functions.ADD, NUMBERS),
    "mean": (functions.ADD, INEXACT),
    "prod": (functions.MULTIPLY, NUMBERS),
    "max": (functions.MAXIMUM, REALS),
    "min": (functions.MINIMUM, REALS),
    "any": (functions.LOGICAL_OR, "b"),
    "all": (functions.LOGICAL_AND, "b"),
}


@immutable
class Reduce(Op):
    """A reduction over `axes`, or over all if None. No elements give the neutral value."""

    name: str
    axes: tuple[int, ...] | None
    keepdims: bool = False
    batch_axes = None
    batch_rule_is_exact = True

    @property
    def combine(self) -> Function:
        return _REDUCTIONS[self.name][0]

    def neutral(self, dtype: DType) -> float:
        if self.name not in ("max", "min"):
            return int(self.name in ("prod", "all"))
        low, high = (
            (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if dtype.kind in "iu"
            else (-math.inf, math.inf)
        )
        return low if self.name == "max" else high

    def reduced_axes(self, check: Checker, rank: int) -> tuple[int, ...]:
        return tuple(range(rank)) if self.axes is None else check.axes(self.axes, rank)

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        check.kind(x, _REDUCTIONS[self.name][1])
        if x.dims is None:
            return x.with_dims(() if self.axes is None and not self.keepdims else None)
        axes = self.reduced_axes(check, len(x.dims))
        if self.keepdims:
            return x.with_dims(1 if axis in axes else size for axis, size in enumerate(x.dims))
        return x.with_dims(size for axis, size in enumerate(x.dims) if axis not in axes)

    def evaluate(self, x: Array) -> Array:
        ufunc: Any = self.combine.kernel
        # NumPy adds one by one along all but the last axis, which loses digits in float32.
        sums = self.combine is functions.ADD and x.dtype.kind in "fV"
        dtype = np.dtype(np.float64) if sums else x.dtype
        neutral = np.array(self.neutral(dtype), dtype)
        total = ufunc.reduce(x, self.axes, dtype, keepdims=self.keepdims, initial=neutral[()])
        if self.name == "mean":
            total = total / math.prod(x.shape[i] for i in self.reduced_axes(Checker(), x.ndim))
        return np.asarray(total, x.dtype)

    def infer_values(self, result: TensorType, *inputs: TensorType) -> Contents | None:
        items = inputs[0].contents
        if inputs[0].static_count == 0 and result.static_count == 1:
            return (int(self.neutral(result.dtype)),)
        if items is None or result.static_count != 1 or None in items:
            return None
        if inputs[0].integers is not None:
            array = contents_array(inputs[0]).astype(result.dtype)
            return (int(self.evaluate(array).item()),)
        total: Any = items[0]
        for item in items[1:]:
            total = self.combine.symbolic(total, item)
        return (total,)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        """Equal extremes share it."""
        if self.axes is not None and not self.keepdims:
            dy, y = b.expand_dims(dy, self.axes), b.expand_dims(y, self.axes)

        def over_axes(name: str, operand: Tensor) -> Tensor:
            return apply(Reduce(name, self.axes, True), operand)

        if self.name in ("max", "min"):
            wins = EQUAL(x, y)
            return where(wins, dy / over_axes("sum", wins.astype(x.dtype)), 0)
        if self.name == "prod":
            return dy * product_of_others(x, over_axes)
        if self.name == "mean":
            count = b.prod(b.shape(x)) // MAXIMUM(b.prod(b.shape(y)), 1)
            wide = x.dtype if x.dtype.itemsize >= 4 else FLOAT32  # float16 ends at 65,504
            dy = (dy.astype(wide) / count.astype(wide)).astype(x.dtype)
        return b.broadcast_to(dy, b.shape(x))

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return inputs[0].count


def product_of_others(x: Tensor, over_axes: Callable[[str, Tensor], Tensor]) -> Tensor:
    """Divides by no zero. A single other 0 stays a factor, for the next gradient's sake."""
    zero = EQUAL(x, 0)
    nonzero, vanishing = where(zero, 1, x), where(zero, x, 0)
    other_zeros = over_axes("sum", zero.astype(INT64)) - zero.astype(INT64)
    that_zero = where(other_zeros > 1, 0, over_axes("sum", vanishing) - vanishing)
    return over_axes("prod", nonzero) / nonzero * where(other_zeros > 0, that_zero, 1)


@immutable
class ArgExtreme(Op):
    """The first position of the largest or smallest element. A NaN counts as the extreme."""

    name: Extreme
    axis: int
    keepdims: bool
    dtype: DType
    batch_axes = None
    batch_rule_is_exact = True

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        check.kind(x, REALS + "b")
        if x.dims is None:
            return TensorType(self.dtype, None)
        axis = check.axis(self.axis, len(x.dims))
        check.at_least(x.dims[axis], 1, lambda: f"axis {axis} of {x} is empty.")
        kept: tuple[sizes.Dim, ...] = (1,) * self.keepdims
        return TensorType(self.dtype, x.dims[:axis] + kept + x.dims[axis + 1 :])

    def evaluate(self, x: Array) -> Array:
        position = getattr(np, self.name)(x, self.axis, keepdims=self.keepdims)
        return np.asarray(position, self.dtype)

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return inputs[0].count
