"""The elementwise ops that plans make of quantisation, each a few instructions of an epilogue."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import FLOAT32, INT32, Array, DType
from headrace.ir.op import Checker
from headrace.ir.types import TensorType
from headrace.ops.elementwise.family import Cast, Elementwise
from headrace.ops.elementwise.formula import Lanes


@immutable
class Clamp(Elementwise):
    """(x, low, high) to x between the bounds. A NaN becomes `low`."""

    name = "clamp"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        return inputs[0].dtype

    def evaluate(self, x: Array, low: Array, high: Array) -> Array:
        return np.asarray(np.minimum(np.fmax(x, low), high))

    def emit(self, x: Lanes, low: Lanes, high: Lanes) -> Lanes:
        x = (x > low).select(x, low)
        return (x < high).select(x, high)


@immutable
class Narrow(Elementwise):
    """Rounds floats half to even and adds any zero point, in int32. The sums must fit `dtype`."""

    dtype: DType
    name = "narrow"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        return self.dtype

    def evaluate(self, steps: Array, *zero: Array) -> Array:
        return np.asarray(sum(zero, np.rint(steps).astype(INT32))).astype(self.dtype)

    def emit(self, steps: Lanes, *zero: Lanes) -> Lanes:
        levels = sum(zero, steps.call("lrint"))
        if self.dtype == INT32:
            return levels
        limits = np.iinfo(self.dtype)  # these change nothing, but let LLVM use saturating packs
        return (
            levels.maximum(levels.like(limits.min))
            .minimum(levels.like(limits.max))
            .cast(self.dtype)
        )


@immutable
class Centre(Elementwise):
    """Levels as float32, less any zero point, which is a float32 too."""

    name = "centre"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        return FLOAT32

    def evaluate(self, levels: Array, *zero: Array) -> Array:
        return np.asarray(levels.astype(FLOAT32) - sum(zero))

    def emit(self, levels: Lanes, *zero: Lanes) -> Lanes:
        return levels.cast(FLOAT32) - zero[0] if zero else levels.cast(FLOAT32)


@immutable
class Rescale(Elementwise):
    """Whole numbers times their scale: the levels of a tensor, or the sums of a product."""

    room: int = 0  # int32 holds the sums with any bias of less than this
    name = "rescale"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        return FLOAT32

    def evaluate(self, sums: Array, scale: Array) -> Array:
        return np.asarray(sums.astype(FLOAT32) * scale)

    def emit(self, sums: Lanes, scale: Lanes) -> Lanes:
        return sums.cast(FLOAT32) * scale


@immutable
class WholeCast(Cast):
    """A cast of floats that are known to be whole numbers of int32."""

    def emit(self, x: Lanes) -> Lanes:
        return x.call("lrint")
