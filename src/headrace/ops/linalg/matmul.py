"""The matrix product, and what it shares with convolutions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import FLOAT64, INT32, INT64, NUMBERS, Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


class Contraction(Op):
    """An op that sums products of its two operands: a matrix product or a convolution.

    Without `accumulate`, the operands and the result have one dtype. With int32 there, the
    operands are bytes of either sign, and two more inputs are their zero points. The result is the
    exact sum of (a - a_zero) * (b - b_zero), wrapped to int32.
    """

    accumulate: DType | None

    def contracted_type(self, check: Checker, a: TensorType, b: TensorType) -> TensorType:
        """The type rule for operands of one dtype."""
        raise NotImplementedError

    def contract(self, a: Array, b: Array) -> Array:
        """The NumPy kernel for operands that have the dtype of the sums."""
        raise NotImplementedError

    def infer(self, check: Checker, a: TensorType, b: TensorType, *zeros: TensorType) -> TensorType:
        if self.accumulate is None and not zeros:
            check.same_dtype(a, b)
            return self.contracted_type(check, a, b)
        are_bytes = all(x.dtype in (np.int8, np.uint8) for x in (a, b))
        if self.accumulate != INT32 or len(zeros) != 2 or not are_bytes:
            check.fail("an integer product takes bytes and two zero points, and sums in int32.")
        for x, zero in zip((a, b), zeros, strict=True):
            check.same_dtype(x, zero)
            if x.dims is not None and zero.dims is not None:
                check.same_shape(x.with_dims(check.broadcast(x.dims, zero.dims)), x, "a zero point")
        return self.contracted_type(check, TensorType(INT32, a.dims), TensorType(INT32, b.dims))

    def evaluate(self, a: Array, b: Array, *zeros: Array) -> Array:
        if self.accumulate is None:
            return np.asarray(self.contract(widened(a), widened(b)), a.dtype)
        # BLAS has no integers, and float64 holds a sum of 2^37 such products exactly.
        centred = (x.astype(FLOAT64) - zero for x, zero in zip((a, b), zeros, strict=True))
        return self.contract(*centred).astype(INT64).astype(self.accumulate)


@immutable
class MatMul(Contraction):
    """The matrix product over the last two axes. Those before them broadcast."""

    accumulate: DType | None = None
    name = "matmul"
    batch_axes = None
    batch_rule_is_exact = True

    def contracted_type(self, check: Checker, a: TensorType, b: TensorType) -> TensorType:
        check.kind(a, NUMBERS)
        if a.dims is None or b.dims is None:
            return a.with_dims(None)
        if min(len(a.dims), len(b.dims)) < 2:
            check.fail(f"cannot multiply {a} by {b}, as both must be matrices.")
        left, right = a.dims[-1], b.dims[-2]
        check.equal(left, right, lambda: f"cannot multiply {a} by {b}, as {left} != {right}.")
        return a.with_dims((*check.broadcast(a.dims[:-2], b.dims[:-2]), a.dims[-2], b.dims[-1]))

    def contract(self, a: Array, b: Array) -> Array:
        return a @ b

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, left: Tensor, right: Tensor) -> Tensor:
        if b.index == 1 and right.ndim == 2 and left.ndim != 2:  # one product, and no sum of many
            rows = b.prod(b.shape(dy)[:-1])
            return b.reshape(left, [rows, b.size(right, 0)]).mT @ b.reshape(
                dy, [rows, b.size(right, 1)]
            )
        whole, x = (dy @ right.mT, left) if b.index == 0 else (left.mT @ dy, right)
        return whole if left.ndim == right.ndim == 2 else b.sum_to(whole, b.shape(x))

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return 2 * result.count * inputs[0].known_dims[-1]


def widened(x: Array) -> Array:
    """Half-precision floats as float32, in which their sums are formed."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 and x.dtype.kind in "fV" else x
