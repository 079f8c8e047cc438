"""The matrix product."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import NUMBERS, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


@immutable
class MatMul(Op):
    """Over the last two axes; those before them broadcast."""

    name = "matmul"

    def infer(self, check: Checker, a: TensorType, b: TensorType) -> TensorType:
        check.same_dtype(a, b)
        check.kind(a, NUMBERS)
        if a.dims is None or b.dims is None:
            return a.with_dims(None)
        if min(len(a.dims), len(b.dims)) < 2:
            check.fail(f"cannot multiply {a} by {b}, as both must be matrices.")
        left, right = a.dims[-1], b.dims[-2]
        check.equal(left, right, lambda: f"cannot multiply {a} by {b}, as {left} != {right}.")
        return a.with_dims((*check.broadcast(a.dims[:-2], b.dims[:-2]), a.dims[-2], b.dims[-1]))

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.asarray(np.matmul(widened(a), widened(b)), a.dtype)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, left: Tensor, right: Tensor) -> Tensor:
        if b.index == 1 and right.ndim == 2 and left.ndim != 2:  # one product, and no sum of many
            rows = b.prod(b.shape(dy)[:-1])
            return b.reshape(left, [rows, b.size(right, 0)]).mT @ b.reshape(
                dy, [rows, b.size(right, 1)]
            )
        whole, x = (dy @ right.mT, left) if b.index == 0 else (left.mT @ dy, right)
        return whole if left.ndim == right.ndim == 2 else b.sum_to(whole, b.shape(x))


def widened(x: Array) -> Array:
    """Half-precision floats as float32, in which their sums are formed."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 and x.dtype.kind in "fV" else x
