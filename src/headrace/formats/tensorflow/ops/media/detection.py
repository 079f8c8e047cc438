"""Non-max suppression, in all its versions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from headrace.formats.tensorflow.registry import converts
from headrace.functional import image
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import concat, ensure_shape, pad, reshape, stack
from headrace.functional.control import while_loop
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32
from headrace.ops.operands import Operand


@converts("NonMaxSuppression")
def suppress_v1(
    boxes: Tensor, scores: Tensor, most: Tensor, *, iou_threshold: float = 0.5
) -> Tensor:
    return suppress_v3(boxes, scores, most, iou_threshold)


@converts("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress_v3(
    boxes: Tensor, scores: Tensor, most: Tensor, overlap: Operand, least: Operand = -math.inf
) -> Tensor:
    return image.non_max_suppression(
        boxes, scores, most, iou_threshold=overlap, score_threshold=least
    )[0]


@converts("NonMaxSuppressionV4", outputs=["selected_indices", "valid_outputs"])
@converts("NonMaxSuppressionV5", outputs=["selected_indices", "selected_scores", "valid_outputs"])
def suppress_v5(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    overlap: Tensor,
    least: Tensor,
    sigma: Tensor | None = None,
    *,
    pad_to_max_output_size: bool = False,
) -> Sequence[Tensor]:
    softness = 0.0 if sigma is None else sigma
    kept = image.non_max_suppression(
        boxes, scores, most, iou_threshold=overlap, score_threshold=least, sigma=softness
    )[: 1 if sigma is None else 2]
    count = creation.shape(kept[0])[0]
    if pad_to_max_output_size:
        kept = tuple(reshape(pad(x, stack([0, most - count])[None]), [most]) for x in kept)
    return [*kept, count]


@converts("NonMaxSuppressionWithOverlaps")
def suppress_by_table(
    overlaps: Tensor, scores: Tensor, most: Tensor, overlap: Tensor, least: Tensor
) -> Tensor:
    overlaps, scores = ensure_shape(overlaps, [None, None]), ensure_shape(scores, [None])
    places = creation.arange(creation.shape(scores)[0])

    def any_left(kept: Tensor, left: Tensor) -> Tensor:
        return reductions.any(left) & (creation.shape(kept)[0] < most)

    def keep_best(kept: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
        best = reductions.argmax(maths.where(left, scores, -math.inf), 0, dtype=INT32)
        dropped = (overlaps[:, best] > overlap) | maths.equal(places, best)
        return concat([kept, best[None]]), left & ~dropped

    chosen: Tensor = while_loop(any_left, keep_best, (places[:0], scores > least))[0]
    return chosen


@converts(
    "CombinedNonMaxSuppression",
    outputs=["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"],
)
def suppress_by_class(
    boxes: Tensor,
    scores: Tensor,
    each: Tensor,
    most: Tensor,
    overlap: Tensor,
    least: Tensor,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> Sequence[Tensor]:
    if pad_per_class:
        most = maths.minimum(most, each * creation.shape(scores)[2])
    boxes, scores, classes, counts = image.combined_non_max_suppression(
        boxes, scores, most, max_per_class=each, iou_threshold=overlap, score_threshold=least
    )
    boxes = maths.clip(boxes, 0, 1) if clip_boxes else boxes
    return boxes, scores, classes.astype(scores.dtype), counts
