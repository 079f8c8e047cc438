"""Ops whose result has a size, or an order, that the data decides."""

from __future__ import annotations

import math
from collections.abc import Sequence

from headrace.formats.tensorflow.registry import Site, converts, require
from headrace.graph.dtypes import INT32, DType
from headrace.ops import creation, image, selection
from headrace.ops.joining import stack
from headrace.ops.layout import pad
from headrace.ops.operands import Operand
from headrace.ops.tensor import Tensor
from headrace.ops.views import reshape


@converts("Where")
def where(x: Tensor) -> Tensor:
    return selection.argwhere(x)


@converts("Unique", "UniqueV2", outputs=["y", "idx"])
@converts("UniqueWithCounts", "UniqueWithCountsV2", outputs=["y", "idx", "count"])
def unique(
    x: Tensor, axis: Tensor | None = None, *, site: Site, out_idx: DType = INT32
) -> Sequence[Tensor]:
    require(axis is None or x.ndim in (1, None), "finding the unique slices of a tensor")
    return selection.unique(x, dtype=out_idx)[: 3 if "Counts" in site.node.op else 2]


# Sorted results are also right where any order would do.
@converts("TopKV2", outputs=["values", "indices"], ignoring=["sorted"])
def top_k_v2(x: Tensor, k: Tensor, *, index_type: DType = INT32) -> Sequence[Tensor]:
    return selection.top_k(x, k, dtype=index_type)


@converts("TopK", outputs=["values", "indices"], ignoring=["sorted"])
def top_k(x: Tensor, *, k: int) -> Sequence[Tensor]:
    return selection.top_k(x, k, dtype=INT32)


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
