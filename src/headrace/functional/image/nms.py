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
    """Selects the highest-scoring boxes, and drops those that overlap a selected box.

    Args:
        boxes: An `[n, 4]` matrix. Each row holds two opposite corners of a box.
        scores: A vector with the score of each box.
        max_boxes: The largest number of boxes to select.
        iou_threshold: A box is dropped if its intersection over union with a selected box is higher
            than this.
        score_threshold: A box is selected only if its score is higher than this.
        sigma: A positive value turns on Soft-NMS. An overlap then multiplies the score by `exp(-iou
            ** 2 / (2 * sigma))` instead of dropping the box.
        name: A name for the result's node.

    Returns:
        The indices of the selected boxes and their scores, best first.

    Example:
        >>> g = hr.Graph()
        >>> boxes = g.constant([[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]])
        >>> indices, scores = hr.image.non_max_suppression(boxes, [0.8, 0.9, 0.3], 10)
        >>> g.run({}, indices).tolist()
        [1, 2]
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
    """Applies non-max suppression to each image and class of a batch.

    A box suppresses only other boxes of the same class.

    Args:
        boxes: A tensor of shape `[batch, n, classes, 4]`, or `[batch, n, 1, 4]` if all classes
            share their boxes.
        scores: A tensor of shape `[batch, n, classes]`.
        max_boxes: The largest number of boxes to select for each image.
        max_per_class: The largest number of boxes to select for one class of an image.
        iou_threshold: A box is dropped if its intersection over union with a selected box is higher
            than this.
        score_threshold: A box is selected only if its score is higher than this.

    Returns:
        `(boxes, scores, classes, counts)`. The first three have `max_boxes` entries for each image,
        padded with zeros. `counts` gives the number of valid entries.

    Example:
        >>> g = hr.Graph()
        >>> boxes = g.constant([[[[0, 0, 1, 1]], [[0, 0, 1, 0.9]]]])
        >>> scores = [[[0.9, 0.1], [0.8, 0.7]]]
        >>> _, _, classes, counts = hr.image.combined_non_max_suppression(boxes, scores, 3)
        >>> [x.tolist() for x in g.run({}, [classes, counts])]
        [[[0, 1, 0]], [2]]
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
