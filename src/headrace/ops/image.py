"""`hr.image`: functions over images, laid out as [batch, height, width, channels]."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, get_args

from headrace.errors import GraphError
from headrace.graph.dtypes import INT64
from headrace.ops.joining import size_operand
from headrace.ops.operands import (
    Operand,
    SizesLike,
    alike,
    apply,
    apply_many,
    as_tensor,
    first_tensor,
)
from headrace.ops.resizing import Alignment, Method, Resize
from headrace.ops.suppression import NonMaxSuppression

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor

__all__ = ["non_max_suppression", "resize"]


def resize(
    x: Tensor,
    size: SizesLike,
    *,
    method: Method = "bilinear",
    alignment: Alignment = "half_pixel",
    name: str | None = None,
) -> Tensor:
    """The images at a new (height, width), without antialiasing.

    `alignment` says what the old and new grids share: their outer edges ("half_pixel"), their
    corner pixels ("align_corners"), or only their first pixel ("asymmetric").
    """
    for given, choices in ((method, get_args(Method)), (alignment, get_args(Alignment))):
        if given not in choices:
            raise GraphError(f"{given!r} is not one of {', '.join(map(repr, choices))}.")
    return apply(Resize(method, alignment), x, size_operand(first_tensor(x).graph, size), name=name)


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
