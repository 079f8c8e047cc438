"""Non-max suppression, with which detectors end."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir.dtypes import FLOATS, INT32, INTEGERS, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.indexing.sort import descending
from headrace.ops.linalg.matmul import widened

_BLOCK = 128  # candidates whose overlaps are worked out at once


@immutable
class NonMaxSuppression(Op):
    """NMS of (boxes, scores, the most to keep, the thresholds of overlap and of score, sigma).

    Gives the positions of the boxes that are kept, best first, and their scores.
    """

    name = "non_max_suppression"
    no_vjp = "it only chooses; take the scores at its positions instead"
    checks_values = True

    def infer(
        self, check: Checker, boxes: TensorType, scores: TensorType, *scalars: TensorType
    ) -> tuple[TensorType, ...]:
        def problem() -> str:
            return f"the boxes {boxes} must be [n, 4], and the scores {scores} must be [n]."

        most, *thresholds = scalars
        check.kind(most, INTEGERS)
        for x in (boxes, scores, *thresholds):
            check.kind(x, FLOATS)
        for x in scalars:
            check.rank(x, 0, "a limit")
        count, corners = check.rank(boxes, 2, "the boxes")
        check.equal(corners, 4, problem)
        check.equal(count, check.rank(scores, 1, "the scores")[0], problem)
        kept = check.unknowns(1)
        return TensorType(INT32, kept), scores.with_dims(kept)

    def evaluate(
        self, boxes: Array, scores: Array, most: Array, overlap: Array, least: Array, sigma: Array
    ) -> tuple[Array, ...]:
        if most < 0 or sigma < 0 or not 0 <= overlap <= 1:
            raise RunError(
                f"the most boxes ({most}) and sigma ({sigma}) cannot be negative, "
                f"and the threshold of overlap ({overlap}) must lie in 0..1."
            )
        order = np.flatnonzero(scores > least)
        if sigma > 0:
            table, ranked = _table(boxes[order]), widened(scores[order])
            places, left = _soft(table, ranked, int(most), float(least), float(sigma))
            return order[places].astype(INT32), np.array(left, scores.dtype)
        order = order[descending(widened(scores[order]))]
        table, one_class = _table(boxes[order]), np.zeros_like(order)
        kept = order[_hard(table, int(most), float(overlap), one_class, int(most))]
        return kept.astype(INT32), scores[kept]


@immutable
class SuppressionByClass(Op):
    """Per-class NMS of (boxes, scores, the most to keep in all and of a class, both thresholds).

    Gives each image's best as positions, padded with -1, and classes; and their count. All classes
    share one pass in the order of the scores, which can end when enough are kept.
    """

    name = "suppression_by_class"
    size_operands = (2,)
    no_vjp = "it only chooses; take the scores at its positions instead"
    checks_values = True

    def infer(
        self, check: Checker, boxes: TensorType, scores: TensorType, *scalars: TensorType
    ) -> tuple[TensorType, ...]:
        def problem() -> str:
            return (
                f"the boxes {boxes} must be [batch, n, 1 or classes, 4], "
                f"and the scores {scores} must be [batch, n, classes]."
            )

        for x in (boxes, scores, *scalars[2:]):
            check.kind(x, FLOATS)
        for x in scalars:
            check.rank(x, 0, "a limit")
        check.kind(scalars[1], INTEGERS)
        *outer, kinds, corners = check.rank(boxes, 4, "the boxes")
        batch, count, classes = check.rank(scores, 3, "the scores")
        for a, b in zip((*outer, corners), (batch, count, 4), strict=True):
            check.equal(a, b, problem)
        check.zero((kinds - 1) * (kinds - classes), problem)
        most = check.not_negative(check.integers(scalars[0]) or check.unknowns(1))
        return *[TensorType(INT32, (batch, *most))] * 2, TensorType(INT32, (batch,))

    def evaluate(
        self, boxes: Array, scores: Array, most: Array, each: Array, overlap: Array, least: Array
    ) -> tuple[Array, ...]:
        if each < 0 or not 0 <= overlap <= 1:
            raise RunError(
                f"the most boxes of a class ({each}) cannot be negative, "
                f"and the threshold of overlap ({overlap}) must lie in 0..1."
            )
        places = np.full((len(scores), int(most)), -1, INT32)
        classes = np.zeros_like(places)
        for image, own in enumerate(widened(scores)):
            for order in _leading(own.ravel(), least, 8 * int(most) + _BLOCK):
                rows, kinds = np.divmod(order, own.shape[1])
                table = _table(boxes[image, rows, kinds % boxes.shape[2]])
                kept = _hard(table, int(most), float(overlap), kinds, int(each))
                if len(kept) == most:
                    break
            places[image, : len(kept)], classes[image, : len(kept)] = rows[kept], kinds[kept]
        return places, classes, np.sum(places >= 0, axis=1, dtype=INT32)


def _leading(scores: Array, least: Array, count: int) -> Iterator[Array]:
    """The positions of ever more of the best scores above `least`, and at last of all those."""
    candidates = np.flatnonzero(scores > least)
    passing = scores[candidates]
    while count * 4 < len(candidates):
        best = np.flatnonzero(passing >= np.partition(passing, -count)[-count])
        yield candidates[best[descending(passing[best])]]
        count *= 4
    yield candidates[descending(passing)]


def _table(boxes: Array) -> Array:
    """Rows of top, left, bottom, right and area. Any two opposite corners make a box."""
    corners = widened(boxes).T
    low, high = np.minimum(corners[:2], corners[2:]), np.maximum(corners[:2], corners[2:])
    return np.vstack([low, high, (high - low).prod(0)])


def _overlaps(a: Array, b: Array) -> Array:
    """Intersection over union, for each box of one table with each of another."""
    a = a[:, :, None]
    sides = np.minimum(a[2:4], b[2:4, None]) - np.maximum(a[:2], b[:2, None])
    height, width = np.maximum(sides, 0, out=sides)
    shared = height * width
    return np.asarray(np.divide(shared, a[4] + b[4] - shared, out=shared, where=shared > 0))


def _hard(table: Array, most: int, threshold: float, classes: Array, each: int) -> list[int]:
    """Keeps each box, in order, that overlaps no kept one of its class too much."""

    def clash(some: Array | list[int], others: Array) -> Array:
        close = _overlaps(table[:, some], table[:, others]) > threshold
        return np.asarray(close & (classes[some, None] == classes[others]))

    kept: list[int] = []
    taken: Counter[int] = Counter()
    for start in range(0, len(classes), _BLOCK):
        places = np.arange(start, min(start + _BLOCK, len(classes)))
        places = places[~clash(kept, places).any(0)]
        rivals, dropped = clash(places, places), np.zeros(len(places), bool)
        for i, kind in enumerate(classes[places].tolist()):
            if len(kept) == most:
                return kept
            if not dropped[i] and taken[kind] < each:
                kept.append(places.item(i))
                taken[kind] += 1
                dropped |= rivals[i]
        if len(kept) == most:
            break
    return kept


def _soft(
    table: Array, scores: Array, most: int, least: float, sigma: float
) -> tuple[list[int], list[float]]:
    """Each kept box lowers the scores of those that it overlaps, which then queue anew."""
    queue = [(-score, place) for place, score in enumerate(scores.tolist())]
    heapq.heapify(queue)
    kept: dict[int, float] = {}
    while queue and len(kept) < most:
        queued, place = heapq.heappop(queue)
        score = scores.item(place)
        if score == -queued:
            kept[place] = score
            scores = scores * np.exp(_overlaps(table[:, [place]], table)[0] ** 2 * (-0.5 / sigma))
        elif score > least:
            heapq.heappush(queue, (-score, place))
    return list(kept), list(kept.values())
