"""What an op does beside its own work: a fused activation, and quantising its input as it runs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.formats.common.registry import chosen
from headrace.formats.tflite.registry import Site
from headrace.functional import nn
from headrace.functional.array import maths, reductions
from headrace.functional.quantization import dequantize, quantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import as_dtype

INT8 = as_dtype("int8")

# LiteRT applies the other two, TANH and SIGN_BIT, only in recurrent ops.
_BOUNDS = {"NONE": (None, None), "RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def activated(y: Tensor, activation: str) -> Tensor:
    low, high = chosen(_BOUNDS, activation, "fused activation")
    if low == 0:
        return nn.relu(y) if high is None else nn.relu6(y)
    return y if low is None else maths.clip(y, low, high)


def activated_levels(site: Site, levels: Tensor, activation: str) -> Tensor:
    """The same on the levels of the operator's output.

    A clip that the dtype's range already implies is still made, since the float model needs it.
    """
    bounds, affine = (
        chosen(_BOUNDS, activation, "fused activation"),
        site.operator.outputs[0].affine,
    )
    if affine is None or bounds[0] is None:
        return activated(levels, activation)

    def level(bound: int) -> Tensor:
        steps, limits = np.float32(bound) / affine.scale.item(), np.iinfo(levels.dtype)
        nearest = np.copysign(np.floor(abs(steps) + 0.5), steps) + affine.zero.item()
        return site.graph.constant(int(np.clip(nearest, limits.min, limits.max)), levels.dtype)

    return maths.clip(levels, *(None if bound is None else level(bound) for bound in bounds))


def is_hybrid(x: Tensor, weights: Tensor) -> bool:
    """Whether an op has integer weights and a float input, as after dynamic-range quantisation."""
    return x.dtype.kind == "f" and weights.dtype.kind in "iu"


def hybrid_levels(weights: Tensor) -> Tensor:
    """A hybrid op's weights are symmetric int8, though the first converters called them uint8."""
    return weights if weights.dtype == INT8 else weights.astype(INT8)


def real_weights(site: Site, x: Tensor, weights: Tensor) -> Tensor:
    """The numbers that the weights of an op on x stand for."""
    if is_hybrid(x, weights) and (scaling := site.scaling(weights)):
        return dequantize(hybrid_levels(weights), scaling.scale)
    return site.real(weights)


def quantised_rows(
    x: Tensor, axes: Sequence[int], asymmetric: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """x as int8 over its range along the axes, with the scales and the zero points."""
    zero = x.graph.constant(0, INT8)
    if not asymmetric:
        reach = reductions.max(abs(x), axes, keepdims=True)
        scale = maths.where(reach > 0, reach / 127, 1)
        return quantize(x, scale, zero), scale, zero
    low = maths.minimum(reductions.min(x, axes, keepdims=True), 0)
    high = maths.maximum(reductions.max(x, axes, keepdims=True), 0)
    scale = maths.where(high > low, (high - low) / 255, 1)
    zero = quantize(-low, scale, x.graph.constant(-128, INT8))
    return quantize(x, scale, zero), scale, zero


def rounded_rows(x: Tensor, axes: Sequence[int], asymmetric: bool) -> Tensor:
    """x as a hybrid op sees it."""
    return dequantize(*quantised_rows(x, axes, asymmetric))
