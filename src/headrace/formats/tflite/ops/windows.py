"""Pooling, resizing and the normalisations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.formats.common.registry import require
from headrace.formats.tflite.ops.fused import activated, activated_levels
from headrace.formats.tflite.ops.products import padding_of, ranked
from headrace.formats.tflite.registry import Site, converts
from headrace.functional import nn
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import stack
from headrace.functional.image.interpolation import Spans, resampled
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64


@converts("AVERAGE_POOL_2D", "L2_POOL_2D")
@converts("MAX_POOL_2D", levels=True)
def pool(
    x: Tensor,
    *,
    site: Site,
    padding: str = "SAME",
    stride_w: int = 0,
    stride_h: int = 0,
    filter_width: int = 0,
    filter_height: int = 0,
    fused_activation_function: str = "NONE",
) -> Tensor:
    x, op, window = ranked(x, 4), site.operator.op, (filter_height, filter_width)
    strides, widths = (stride_h, stride_w), padding_of(padding)
    if op == "MAX_POOL_2D":
        largest = nn.max_pool(x, window, strides=strides, padding=widths)
        return activated_levels(site, largest, fused_activation_function)
    mean = nn.avg_pool(x * x if op == "L2_POOL_2D" else x, window, strides=strides, padding=widths)
    if op == "L2_POOL_2D":
        mean = maths.sqrt(mean)
    elif affine := site.operator.outputs[0].affine:
        # Means of levels are often ties, which LiteRT rounds away from the level 0.
        nudge = affine.scale * min(2.0**-9, 0.25 / (filter_height * filter_width))
        mean += maths.sign(mean + affine.zero * affine.scale) * nudge
    return activated(mean, fused_activation_function)


# The size is an input, and was an option only before the first release.
@converts("RESIZE_BILINEAR", ignoring=["new_height", "new_width"])
@converts("RESIZE_NEAREST_NEIGHBOR", levels=True)
def resize(
    x: Tensor,
    size: Tensor,
    *,
    site: Site,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Sequence[Tensor]:
    if site.operator.op == "RESIZE_BILINEAR" and site.dtype() == np.int16:
        require(not (align_corners and half_pixel_centers), "aligning corners and pixel centres")
        return [resampled(x, size, _in_ten_bits(align_corners, half_pixel_centers))]
    op = "ResizeBilinear" if site.operator.op == "RESIZE_BILINEAR" else "ResizeNearestNeighbor"
    return site.tensorflow(
        op, x, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers
    )


def _in_ten_bits(align_corners: bool, half_pixel_centers: bool) -> Spans:
    """LiteRT's integer kernel places pixels to 1/1024, which shows in 16 bits."""

    def spans(axis: int, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        corners = (new > 1).astype(INT64) * align_corners
        step = ((old - corners) * 1024 + (new - corners) // 2) // (new - corners)
        source = creation.arange(new) * step + (step // 2 - 512) * half_pixel_centers
        below, fraction = source // 1024, (source % 1024).astype(FLOAT32) / 1024
        return stack([below, below + 1], axis=1), stack([1 - fraction, fraction], axis=1)

    return spans


@converts("SOFTMAX")
def softmax(x: Tensor, *, beta: float = 0.0) -> Tensor:
    return nn.softmax(x if beta == 1 else x * beta)


@converts("L2_NORMALIZATION")
def l2_normalisation(x: Tensor, *, fused_activation_function: str = "NONE") -> Tensor:
    require(fused_activation_function == "NONE", "a fused activation")
    return x / maths.maximum(maths.sqrt(reductions.sum(x * x, -1, keepdims=True)), 1e-6)


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalisation(
    x: Tensor, *, radius: int = 0, bias: float = 0.0, alpha: float = 0.0, beta: float = 0.0
) -> Tensor:
    return nn.local_response_norm(x, radius=radius, bias=bias, alpha=alpha, beta=beta)
