"""Non-max suppression, and the custom op that ends an SSD model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.formats.common.registry import require
from headrace.formats.tflite.ops.custom import named_options
from headrace.formats.tflite.registry import Site, converts
from headrace.functional import image
from headrace.functional.array import creation, maths
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, ensure_shape, pad, reshape, stack
from headrace.functional.array.searching import top_k
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(boxes: Tensor, scores: Tensor, *limits: Tensor, site: Site) -> Sequence[Tensor]:
    """Unlike in TensorFlow, an overlap rules a box out from the threshold on, even with a sigma."""
    most, overlap, least, *sigma = (reshape(x, []) for x in limits)
    if sigma and ((softness := site.known(sigma[0])) is None or softness > 0):
        bound = site.known(overlap)
        require(bound is not None and bound >= 1, "soft suppression with a threshold below 1")
    just_below = overlap * np.nextafter(np.float32(1), np.float32(0))
    op = "NonMaxSuppressionV5" if sigma else "NonMaxSuppressionV4"
    return site.tensorflow(
        op, boxes, scores, most, just_below, least, *sigma, pad_to_max_output_size=True
    )


# These are notes to the converter, which copies them from TensorFlow's node.
@converts(
    "TFLite_Detection_PostProcess",
    ignoring=[
        "_output_quantized",
        "_output_shapes",
        "_output_types",
        "_support_output_type_float_in_quantized_op",
    ],
    custom=named_options,
)
def detection_postprocess(
    encodings: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> Sequence[Tensor]:
    """Boxes, classes, scores and their count, for one image. Unused places hold zeros."""
    require(min(max_detections, max_classes_per_detection, num_classes) > 0, "an empty result")
    boxes = _decoded(encodings, anchors, [y_scale, x_scale, h_scale, w_scale])
    scores = ensure_shape(scores, [1, None, None])[0, :, -num_classes:]  # without the background
    # A score counts from the threshold on.
    least = float(np.nextafter(np.float32(nms_score_threshold), np.float32(-np.inf)))
    limits: dict[str, Any] = {"iou_threshold": nms_iou_threshold, "score_threshold": least}
    if use_regular_nms:
        *found, counts = image.combined_non_max_suppression(
            boxes[None, :, None],
            scores[None],
            max_detections,
            max_per_class=detections_per_class,
            **limits,
        )
        (kept, best, classes), count = (x[0] for x in found), counts[0]
    else:
        require(min(max_classes_per_detection, num_classes) == 1, "several classes for a box")
        best, classes = (x[:, 0] for x in top_k(scores, 1))
        places, best = image.non_max_suppression(boxes, best, max_detections, **limits)
        kept, classes, count = take(boxes, places), take(classes, places), creation.shape(places)[0]
    room = max_detections * max_classes_per_detection
    results = (_filled(x.astype(FLOAT32), room)[None] for x in (kept, classes, best))
    return [*results, count.astype(FLOAT32)[None]]


def _decoded(encodings: Tensor, anchors: Tensor, scales: Sequence[float]) -> Tensor:
    """Corners, from each box's shift and log scale relative to its anchor's centre and size."""
    changes = ensure_shape(encodings, [1, None, None])[0, :, :4] / np.array(scales, FLOAT32)
    centres, sizes = anchors[:, :2], anchors[:, 2:]
    centres, halves = changes[:, :2] * sizes + centres, maths.exp(changes[:, 2:]) * sizes * 0.5
    return concat([centres - halves, centres + halves], axis=1)


def _filled(rows: Tensor, count: int) -> Tensor:
    others = (rows.shape or ())[1:]
    widths = stack([stack([0, count - creation.shape(rows)[0]]), *[[0, 0]] * len(others)])
    return reshape(pad(rows, widths), [count, *(size or 4 for size in others)])
