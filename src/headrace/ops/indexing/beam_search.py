"""The beam search that decodes the output of a network trained with the CTC loss."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir.dtypes import FLOATS, INT64, INTEGERS, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType

_IMPOSSIBLE = -math.inf


@immutable
class CtcBeamSearch(Op):
    """Takes logits of [time, batch, classes], whose last class is the blank, and the lengths.

    Gives the best labels as [paths, batch, time], padded with -1, and their log-probabilities.
    """

    width: int
    paths: int
    merge_repeated: bool
    name = "ctc_beam_search"
    no_vjp = "it only chooses"
    checks_values = True

    def infer(
        self, check: Checker, logits: TensorType, lengths: TensorType
    ) -> tuple[TensorType, ...]:
        check.kind(logits, FLOATS)
        check.kind(lengths, INTEGERS)
        if not 1 <= self.paths <= self.width:
            check.fail(f"a beam of {self.width} cannot give {self.paths} paths.")
        steps, batch, classes = check.rank(logits, 3, "the logits")
        check.at_least(classes, 1, lambda: f"the logits {logits} lack a class for the blank.")
        (count,) = check.rank(lengths, 1, "the lengths")
        check.equal(batch, count, lambda: f"the logits {logits} do not fit the lengths {lengths}.")
        return TensorType(INT64, (self.paths, batch, steps)), logits.with_dims((batch, self.paths))

    def evaluate(self, logits: Array, lengths: Array) -> tuple[Array, ...]:
        steps, batch, _ = logits.shape
        if lengths.max(initial=0) > steps:
            raise RunError(f"the length {lengths.max()} exceeds the {steps} steps of the logits.")
        labels = np.full((self.paths, batch, steps), -1, INT64)
        scores = np.zeros((batch, self.paths), logits.dtype)
        for row, length in enumerate(lengths.tolist()):
            wide = logits[: max(length, 0), row].astype(np.float64)
            beam = [_Prefix(None, -1, blank=0, total=0)]
            for step in wide - np.logaddexp.reduce(wide, axis=1, keepdims=True):
                beam = _advanced(beam, step, self.width)
            if len(beam) < self.paths:
                raise RunError(f"row {row} has only {len(beam)} of the {self.paths} paths.")
            for rank, prefix in enumerate(beam[: self.paths]):
                path = prefix.labels()
                path = [x for x, _ in itertools.groupby(path)] if self.merge_repeated else path
                labels[rank, row, : len(path)], scores[row, rank] = path, prefix.total
        return labels, scores


@dataclass(eq=False, slots=True)
class _Prefix:
    """Labels, and the log-probabilities of their alignments that end in a blank, a label or any."""

    parent: _Prefix | None
    last: int
    blank: float = _IMPOSSIBLE
    label: float = _IMPOSSIBLE
    total: float = _IMPOSSIBLE  # and so it stays while the prefix is outside the beam
    children: dict[int, _Prefix] = field(default_factory=dict)

    def labels(self) -> list[int]:
        path, prefix = [], self
        while prefix.parent:
            path.append(prefix.last)
            prefix = prefix.parent
        return path[::-1]


def _advanced(beam: list[_Prefix], step: Array, width: int) -> list[_Prefix]:
    """The beam after one more step, best first.

    Prefixes grow in that order, and each newcomer pushes out the worst at once. As in TensorFlow,
    one that is out by the time that its parent grows does not grow itself.
    """
    before = {prefix: (prefix.blank, prefix.total) for prefix in beam}
    scores = step.tolist()
    offspring: defaultdict[_Prefix, list[int]] = defaultdict(list)  # in the beam, by their labels
    for prefix in beam:
        if parent := prefix.parent:
            offspring[parent].append(prefix.last)
            blank, total = before.get(parent, (_IMPOSSIBLE, _IMPOSSIBLE))
            entering = blank if parent.last == prefix.last else total
            prefix.label = _log_sum(prefix.label, entering) + scores[prefix.last]
        prefix.blank = before[prefix][1] + scores[-1]
        prefix.total = _log_sum(prefix.blank, prefix.label)
    arrivals = itertools.count(0, -1)
    heap = [(prefix.total, next(arrivals), prefix) for prefix in beam]
    heapq.heapify(heap)

    def threshold() -> float:
        return heap[0][0] if len(heap) == width else _IMPOSSIBLE

    for prefix in beam:
        blank, total = before.get(prefix, (_IMPOSSIBLE, _IMPOSSIBLE))
        if not total > threshold():
            continue
        promising = np.flatnonzero(step[:-1] + total > threshold()).tolist()
        for last in sorted({*promising, *offspring[prefix]}):
            child = prefix.children.get(last) or _Prefix(prefix, last)
            if child.total != _IMPOSSIBLE:
                continue
            score = scores[last] + (blank if last == prefix.last else total)
            if not score > threshold():
                before.pop(child, None)
                continue
            if len(heap) == width:
                heapq.heappop(heap)[2].total = _IMPOSSIBLE
            child.blank, child.label, child.total = _IMPOSSIBLE, score, score
            prefix.children[last] = child
            heapq.heappush(heap, (score, next(arrivals), child))
    return [prefix for _, _, prefix in sorted(heap, reverse=True)]


def _log_sum(a: float, b: float) -> float:
    low, high = (a, b) if a < b else (b, a)
    return high if low == _IMPOSSIBLE else high + math.log1p(math.exp(low - high))
