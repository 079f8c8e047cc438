"""Non-max suppression of boxes, for one class or for a batch of many."""

from __future__ import annotations

import math

from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import ensure_shape, pad, reshape
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.image.nms import NonMaxSuppression, SuppressionByClass
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import Operand, alike, apply, apply_many, as_tensor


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
