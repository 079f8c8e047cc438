"""`hr.image`: functions over images, laid out as [batch, height, width, channels]."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, TypeAlias

from headrace.errors import GraphError
from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import (
    ensure_shape,
    identity,
    pad,
    reshape,
    size_operand,
)
from headrace.functional.image import interpolation
from headrace.functional.image.codecs import decode, encode
from headrace.functional.image.colours import (
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    hsv_to_rgb,
    rgb_to_grayscale,
    rgb_to_hsv,
)
from headrace.functional.image.warping import crop_and_resize, draw_boxes, transform
from headrace.ir.dtypes import FLOAT32, FLOATS, INT64
from headrace.ir.op import Checker
from headrace.ops.image.nms import NonMaxSuppression, SuppressionByClass
from headrace.ops.image.resize import Alignment, Resize
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import (
    Operand,
    SizesLike,
    alike,
    apply,
    apply_many,
    as_tensor,
    first_tensor,
    require_choice,
)

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor

__all__ = [
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "combined_non_max_suppression",
    "crop_and_resize",
    "decode",
    "draw_boxes",
    "encode",
    "hsv_to_rgb",
    "non_max_suppression",
    "resize",
    "rgb_to_grayscale",
    "rgb_to_hsv",
    "transform",
]

ResizeMethod: TypeAlias = Literal[
    "bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"
]


def resize(
    x: Tensor,
    size: SizesLike,
    *,
    method: ResizeMethod = "bilinear",
    alignment: Alignment = "half_pixel",
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """The images at a new (height, width). All methods but "nearest" take floats.

    `alignment` says what the old and new grids share: their outer edges ("half_pixel"), their
    corner pixels ("align_corners"), or only their first pixel ("asymmetric"). `antialias` blurs
    what shrinks, except for "nearest" and "area".
    """
    require_choice(method, ResizeMethod)
    require_choice(alignment, Alignment)
    size = size_operand(first_tensor(x).graph, size)
    if method == "nearest" or (method == "bilinear" and not antialias):
        return apply(Resize(method, alignment), x, size, name=name)
    Checker().kind(x.type, FLOATS)
    if method == "area":
        spans = interpolation.area(alignment)
    elif method == "bicubic" and not antialias:
        spans = interpolation.bicubic(alignment)
    elif alignment == "half_pixel":
        kernel = {"bilinear": "triangle", "bicubic": "keyscubic"}.get(method, method)
        scale = size.astype(FLOAT32) / creation.shape(x)[1:3].astype(FLOAT32)
        spans = interpolation.filtered(interpolation.KERNELS[kernel], scale, scale * 0, antialias)
    else:
        what = "Antialiasing" if antialias else f"The method {method!r}"
        raise GraphError(f"{what} needs alignment='half_pixel', not {alignment!r}.")
    return identity(interpolation.resampled(x, size, spans), name=name)


def non_max_suppression(
    boxes: Operand,
    scores: Operand,
    max_boxes: int | Tensor,
    *,
    iou_threshold: Operand = 0.5,
    score_threshold: Operand = -math.inf,
    sigma: Operand = 0.0,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """(positions, scores) of the best boxes, leaving out those that overlap a better one.

    `boxes` is [n, 4], each two opposite corners. With `sigma` above 0, no overlap rules a box out:
    it lowers its score by a factor of exp(-iou² / (2 sigma)).
    """
    boxes, scores, *limits = alike(boxes, scores, iou_threshold, score_threshold, sigma)
    most = as_tensor(boxes.graph, max_boxes, INT64)
    return apply_many(NonMaxSuppression(), boxes, scores, most, *limits, name=name)


def combined_non_max_suppression(
    boxes: Operand,
    scores: Operand,
    max_boxes: int | Tensor,
    *,
    max_per_class: int | Tensor | None = None,
    iou_threshold: Operand = 0.5,
    score_threshold: Operand = -math.inf,
) -> tuple[Tensor, ...]:
    """(boxes, scores, classes, counts): each image's best `max_boxes`, padded with zeros.

    `scores` is [batch, n, classes], and `boxes` is [batch, n, 1 or classes, 4]. A box rules out
    only those of its own class.
    """
    boxes, scores, *limits = alike(boxes, scores, iou_threshold, score_threshold)
    each = max_boxes if max_per_class is None else max_per_class
    bounds = [as_tensor(boxes.graph, bound, INT64) for bound in (max_boxes, each)]
    places, classes, counts = apply_many(SuppressionByClass(), boxes, scores, *bounds, *limits)

    def picked(table: Tensor) -> Tensor:
        batch, count, kinds, width = creation.shape(ensure_shape(table, [None] * 4))
        rows = pad(reshape(table, [batch, count * kinds, width]), [(0, 0), (1, 0), (0, 0)])
        index = maths.where(places < 0, 0, places * kinds + classes % maths.maximum(kinds, 1) + 1)
        return apply(Gather(1, batch_dims=1), rows, index)

    return picked(boxes), picked(scores[..., None])[..., 0], classes, counts
