"""The softmax op."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import FLOAT32, Array
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.elementwise.family import where
from headrace.ops.elementwise.functions import EQUAL, ISNAN

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


@immutable
class Softmax(Op):
    """Softmax along the last axis. It is a primitive so that a kernel can keep a row in cache."""

    name = "softmax"
    batch_axes = slice(-1)
    batch_rule_is_exact = True

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        check.kind(x, "f")
        if x.dims is not None:
            check.axis(-1, len(x.dims))
        return x

    def evaluate(self, x: Array) -> Array:
        wide = x.astype(max(x.dtype, FLOAT32, key=lambda dtype: dtype.itemsize))
        powers = np.exp(wide - wide.max(-1, keepdims=True, initial=-np.inf))
        return np.asarray(powers / powers.sum(-1, keepdims=True), x.dtype)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        # A fully masked row is NaN. Where nothing uses it, as in attention, it gets no gradient.
        y = where(ISNAN(y) & EQUAL(dy, 0), 0, y)
        return y * (dy - b.sum(dy * y, -1, keepdims=True))

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return inputs[0].count
