"""Non-max suppression, with which detectors end."""

from __future__ import annotations

import heapq
from dataclasses import dataclass

import numpy as np

from headrace.errors import RunError
from headrace.graph.dtypes import FLOATS, INT32, INTEGERS, Array
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType
from headrace.ops.products import widened
from headrace.ops.selection import descending

_BLOCK = 128  # candidates whose overlaps are worked out at once


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """Takes boxes, scores, the most to keep, the thresholds of overlap and of score, and sigma.

    Gives the positions of the boxes that are kept, best first, and their scores.
    """

    name = "non_max_suppression"
    no_gradient = "it only chooses; take the scores at its positions instead"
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
        kept = order[_hard(_table(boxes[order]), int(most), float(overlap))]
        return kept.astype(INT32), scores[kept]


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


def _hard(table: Array, most: int, threshold: float) -> list[int]:
    """Keeps each box, in order, that overlaps no kept one too much."""
    kept: list[int] = []
    for start in range(0, table.shape[1], _BLOCK):
        covered = (_overlaps(table[:, kept], table[:, start : start + _BLOCK]) > threshold).any(0)
        places = np.flatnonzero(~covered) + start
        rivals = _overlaps(table[:, places], table[:, places]) > threshold
        dropped = np.zeros(len(places), bool)
        for i, place in enumerate(places.tolist()):
            if len(kept) == most:
                return kept
            if not dropped[i]:
                kept.append(place)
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
