"""The op that reads the bytes of one dtype as another."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import NUMBERS, Array, DType, name_of
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType


@immutable
class Bitcast(Op):
    """The same bytes as another dtype. A narrower one adds a last axis; a wider one drops it."""

    dtype: DType
    name = "bitcast"
    no_vjp = "it reads the bits of a number as another"
    batch_axes = None

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        result, old, new = TensorType(self.dtype, x.dims), x.dtype.itemsize, self.dtype.itemsize
        check.kind(x, NUMBERS)
        check.kind(result, NUMBERS)
        if x.dims is None or old == new:
            return result
        if old > new:
            return result.with_dims((*x.dims, old // new))
        check.equal(
            x.dims[-1] if x.dims else 1,
            new // old,
            lambda: f"the last size of {x} must be {new // old} to make {name_of(self.dtype)}.",
        )
        return result.with_dims(x.dims[:-1])

    def evaluate(self, x: Array) -> Array:
        dims: Any = self.infer(Checker(), TensorType(x.dtype, x.shape)).dims
        return np.ravel(x).view(self.dtype).reshape(dims)
