"""Affine quantisation: an integer q stands for the real number (q - zero) * scale.

Scales and zero points broadcast, so one op serves a whole tensor, its channels or its blocks.
These would be short compositions, but plans, edits and the export must find them again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INTEGERS, Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.elementwise.family import Cast, Elementwise
from headrace.ops.elementwise.formula import Lanes

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor

_MAX_BITS = 16  # so that float32 holds every level


class Rounding(Elementwise):
    """An op that ends by rounding half to even, adding a zero point and saturating.

    The result has the dtype of the zero point, or only the range of `bits` within it.
    """

    bits: int | None

    vjp = Op.vjp
    no_vjp = "its result is an integer"

    def limits(self, dtype: DType) -> tuple[int, int]:
        span = 1 << (self.bits or 8 * dtype.itemsize)
        low = 0 if dtype.kind == "u" else -span // 2
        return low, low + span - 1

    def _levels_dtype(self, check: Checker, zero: TensorType) -> DType:
        check.kind(zero, INTEGERS)
        held = 8 * zero.dtype.itemsize
        if not 0 < (self.bits or held) <= held <= _MAX_BITS:
            check.fail(f"it cannot round to {self.bits or held} bits of {zero}.")
        return zero.dtype

    def _level(self, steps: Array, zero: Array) -> Array:
        wide = _wide(steps.dtype)
        shifted = np.rint(steps.astype(wide)) + zero.astype(wide)
        return Cast(zero.dtype).evaluate(np.clip(shifted, *self.limits(zero.dtype)))

    def _emit_level(self, steps: Lanes, zero: Lanes) -> Lanes:
        wide = _wide(steps.dtype)
        shifted = steps.cast(wide).call("rint") + zero.cast(wide)
        low, high = map(shifted.like, self.limits(zero.dtype))
        return shifted.maximum(low).minimum(high).cast(zero.dtype)


def _wide(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


@immutable
class Quantize(Rounding):
    """(x, scale, zero) to the level that is nearest to x."""

    bits: int | None = None
    name = "quantize"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        x, scale, zero = inputs
        check.kind(x, FLOATS)
        check.same_dtype(x, scale)
        return self._levels_dtype(check, zero)

    def evaluate(self, x: Array, scale: Array, zero: Array) -> Array:
        return self._level(np.asarray(x / scale), zero)

    def emit(self, x: Lanes, scale: Lanes, zero: Lanes) -> Lanes:
        return self._emit_level(x.divide(scale), zero)


@immutable
class Requantize(Rounding):
    """(sums, their scale, scale, zero) to the nearest levels of an integer product's sums.

    The sums are multiplied by the ratio of the scales in float32, as ONNX Runtime and XNNPACK do.
    A tie that rounded otherwise would grow with each layer.
    """

    bits: int | None = None
    name = "requantize"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        sums, *scales, zero = inputs
        check.kind(sums, INTEGERS)
        check.same_dtype(TensorType(FLOAT32, None), *scales)
        return self._levels_dtype(check, zero)

    def evaluate(self, sums: Array, sum_scale: Array, scale: Array, zero: Array) -> Array:
        return self._level(np.asarray(sums.astype(FLOAT32) * (sum_scale / scale)), zero)

    def emit(self, sums: Lanes, sum_scale: Lanes, scale: Lanes, zero: Lanes) -> Lanes:
        return self._emit_level(sums.cast(FLOAT32) * sum_scale.divide(scale), zero)


@immutable
class Dequantize(Elementwise):
    """(levels, scale, zero) to the real numbers, in the dtype of the scale."""

    name = "dequantize"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        levels, scale, zero = inputs
        check.kind(levels, INTEGERS)
        check.kind(scale, FLOATS)
        check.same_dtype(levels, zero)
        return scale.dtype

    def evaluate(self, levels: Array, scale: Array, zero: Array) -> Array:
        wide = _wide(scale.dtype)
        return np.asarray(np.subtract(levels, zero, dtype=wide) * scale.astype(wide), scale.dtype)

    def emit(self, levels: Lanes, scale: Lanes, zero: Lanes) -> Lanes:
        wide = _wide(scale.dtype)
        return ((levels.cast(wide) - zero.cast(wide)) * scale.cast(wide)).cast(scale.dtype)

    def pointwise_vjp(
        self, index: int, dy: Tensor, y: Tensor, levels: Tensor, scale: Tensor, zero: Tensor
    ) -> Tensor:
        return dy * (levels.astype(dy.dtype) - zero.astype(dy.dtype))
