"""Ops that choose or order elements by their values."""

from __future__ import annotations

import math

from headrace.formats.onnx.read.ops.operands import integers, scalar, shape
from headrace.formats.onnx.read.registry import converts
from headrace.functional import image, lists
from headrace.functional.array import maths, matrices, reductions, searching
from headrace.functional.array.bits import bitwise_invert
from headrace.functional.array.creation import arange, full_like
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, ensure_shape, moveaxis, reshape, stack
from headrace.functional.array.searching import argsort, argwhere
from headrace.functional.array.segments import reduce_segments
from headrace.functional.control import while_loop
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, INTEGERS, STRING


@converts("NonZero")
def nonzero(x: Tensor) -> Tensor:
    return argwhere(maths.not_equal(x, b"") if x.dtype == STRING else x).mT


@converts("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    places = argwhere(ensure_shape(condition, [None]))[:, 0]
    return take(reshape(x, [-1]), places) if axis is None else take(x, places, axis=axis)


@converts("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return (matrices.triu if upper else matrices.tril)(x, k=0 if k is None else scalar(k))


@converts("TopK", ignoring=["sorted"])
def top_k(
    x: Tensor, given: Tensor | None = None, *, axis: int = -1, k: int = 0, largest: int = 1
) -> list[Tensor]:
    def ranked(values: Tensor) -> Tensor:
        """An order-reversing map that loses nothing, and is its own inverse."""
        if largest:
            return values
        return bitwise_invert(values) if x.dtype.kind in INTEGERS else -values

    rows = x if axis == -1 else moveaxis(x, axis, -1)
    values, places = searching.top_k(ranked(rows), k if given is None else scalar(given))
    return [y if axis == -1 else moveaxis(y, -1, axis) for y in (ranked(values), places)]


@converts("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    """Gives the distinct slices, their first places, each slice's place among them, and counts."""
    if axis is None:
        x, axis = reshape(x, [-1]), 0
    rows = moveaxis(x, axis, 0)
    count = shape(rows)[0]
    ranks = _ranks_of_rows(reshape(rows, [count, reductions.prod(shape(rows)[1:])]))
    found, inverse, counts = searching.unique(ranks)
    if sorted:
        inverse, counts = ranks, take(counts, argsort(found))
    first = reduce_segments("min", arange(count), inverse, shape(found)[0], count)
    return [take(x, first, axis=axis), first, inverse, counts]


def _ranks(values: Tensor) -> Tensor:
    """Each element's place among the distinct ones, in ascending order."""
    found, inverse, _ = searching.unique(values)
    return take(argsort(argsort(found)), inverse)


def _ranks_of_rows(rows: Tensor) -> Tensor:
    """The same for rows, which compare column by column."""
    count, width = shape(rows)
    _, ranks = while_loop(
        lambda column, _: column < width,
        lambda column, ranks: (column + 1, _ranks(ranks * count + _ranks(rows[:, column]))),
        (integers(rows, 0), arange(count) * 0),
    )
    return ranks  # type: ignore[no-any-return]


@converts("NonMaxSuppression")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Gives a row of (image, class, box) for each box that is kept."""
    boxes, scores = ensure_shape(boxes, [None, None, 4]), ensure_shape(scores, [None] * 3)
    if center_point_box:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = concat([centres - halves, centres + halves], axis=-1)
    images, classes, _ = shape(scores)

    def step(at: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
        which, label = at // classes, at % classes
        kept = image.non_max_suppression(
            boxes[which],
            scores[which, label],
            0 if most is None else maths.maximum(scalar(most), 0),
            iou_threshold=0.0 if overlap is None else scalar(overlap),
            score_threshold=-math.inf if least is None else scalar(least),
        )[0].astype(INT64)
        rows = stack([full_like(kept, which), full_like(kept, label), kept], axis=1)
        return at + 1, lists.write(found, at, rows)

    empty = boxes.graph.tensor_list(INT64, images * classes, element_shape=[None, 3])
    _, found = while_loop(lambda at, _: at < images * classes, step, (integers(boxes, 0), empty))
    return lists.concat(found)
