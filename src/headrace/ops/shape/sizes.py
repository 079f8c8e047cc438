"""Ops between sizes and tensors: a shape as a vector, and a count as a range."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.ir import sizes
from headrace.ir.dtypes import INT32, INT64, Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.types import Contents, TensorType


@immutable
class ShapeOf(Op):
    dtype: DType
    name = "shape"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        if self.dtype not in (INT32, INT64):
            check.fail(f"sizes are int32 or int64, not {self.dtype}. Cast them with hr.astype.")
        if self.dtype == INT32 and any(n >= 2**31 for n in x.shape or () if n):
            check.fail(f'the sizes of {x} do not fit int32. Use hr.shape(x, dtype="int64").')
        rank = sizes.unknown() if x.dims is None else len(x.dims)
        return TensorType(self.dtype, (rank,), x.dims)

    def evaluate(self, x: Array) -> Array:
        return np.array(x.shape, self.dtype)


@immutable
class Iota(Op):
    """The range 0, 1, ... up to a count, in the count's dtype. A negative count gives none."""

    name = "iota"
    size_operands = (0,)

    def infer(self, check: Checker, count: TensorType) -> TensorType:
        check.rank(count, 0, "the count")
        (length,) = check.integers(count) or check.unknowns(1)
        return count.with_dims([sizes.maximum(length, 0)])

    def evaluate(self, count: Array) -> Array:
        return np.arange(int(count), dtype=count.dtype)

    def infer_values(self, result: TensorType, *inputs: TensorType) -> Contents:
        return tuple(range(result.static_count or 0))
