"""What becomes of a quantised tensor's range in the float graph.

A quantiser drops an activation whose work the range does. So a bound is either an activation's,
which belongs to the model, or only the extreme of the calibration data.
"""

from __future__ import annotations

import numpy as np

from headrace.functional.array import maths
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array

_RELU6 = 6


def held_in_range(y: Tensor, low: Array, high: Array, *, keeps_calibrated: bool) -> Tensor:
    """y within the bounds that may be an activation's, and within the others if it keeps them."""
    if _is_round(high) or _is_round(high - low):  # as of ReLU6 or a hard tanh, and never of data
        return maths.clip(y, low, high)
    is_relu = not low.any()
    if not keeps_calibrated:
        # A ReLU6 that the data never saturated looks like a ReLU.
        top = _RELU6 if is_relu and (high <= _RELU6).all() else None
        return maths.clip(y, 0 if is_relu else None, top)
    bounded = y.graph.ir.metadata.calibrated_bounds
    y = maths.maximum(y, low)
    if not is_relu:
        bounded[y] = None
    bounded[y := maths.minimum(y, high)] = None
    return y


def _is_round(bound: Array) -> bool:
    """Whether it is a small multiple of a half, but for the rounding of a scale."""
    return bool(np.allclose(bound, np.rint(2 * bound).clip(1, 64) / 2, 1e-6, 0))
