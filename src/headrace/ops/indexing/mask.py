"""Ops that select by a mask, so that the data decides the size of the result."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir import sizes
from headrace.ir.dtypes import INT64, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.indexing.gather import ScatterAddNd
from headrace.ops.operands import apply

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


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
    """NumPy's `x[mask]`, for a boolean mask over the first axes."""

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

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        return apply(ScatterAddNd(), b.so_far(), apply(ArgWhere(), mask), dy)
