"""Ops that permute axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import Array
from headrace.ir.op import Checker
from headrace.ir.types import TensorType
from headrace.ops.shape.family import Move

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


@immutable
class Transpose(Move):
    order: tuple[int, ...]
    name = "transpose"
    batch_axes = None

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        dims = check.rank(x, len(self.order))
        return x.with_dims(dims[axis] for axis in check.axes(self.order, len(dims)))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.order)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return b.permute_dims(dy, np.argsort(self.order).tolist())


@immutable
class SwapLast(Move):
    """The transpose of each matrix in a batch of any rank."""

    name = "matrix_transpose"
    batch_axes = None

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        if x.dims is None:
            return x
        if len(x.dims) < 2:
            check.fail(f"{x} is no matrix.")
        return x.with_dims((*x.dims[:-2], x.dims[-1], x.dims[-2]))

    def evaluate(self, x: Array) -> Array:
        return x.swapaxes(-1, -2)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return dy.mT
