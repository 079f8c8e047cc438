"""Quantiles in bounded memory, the same on each run, and exact on small data.

A sketch holds at most one sorted run of `size` weighted values at each depth. Two runs of one
depth are merged and thinned to one of the next, which moves no rank by more than half the weight
of one kept value. A run of depth d stands for more than 2 ** (d - 1) * size values, so d stays
under 40 and the rank error under 20 / size of the total weight.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from headrace.errors import DataError
from headrace.functional.numpy_function import Declared
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, Array, kind_of
from headrace.prep.summaries.analyzer import Fold

Run: TypeAlias = tuple[Array, Array]  # ascending values, and their weights
Sketch: TypeAlias = dict[int, Run]  # by depth

EXACT_VALUES = 1 << 14


@dataclass(frozen=True)
class Sketched(Fold):
    """An analyzer of perhaps weighted values, with a quantile sketch for each element of a row."""

    epsilon: float

    @property
    def size(self) -> int:
        return max(EXACT_VALUES, math.ceil(20 / self.epsilon))

    def summary_of(self, *batch: Array) -> list[Sketch]:
        matrices = (x.reshape(len(x), math.prod(x.shape[1:])).T for x in batch)
        return [self._sketch_of(*columns) for columns in zip(*matrices, strict=True)]

    def combined(self, earlier: list[Sketch], later: list[Sketch]) -> list[Sketch]:
        return [self._merged(a, b) for a, b in zip(earlier, later, strict=True)]

    def _sketch_of(self, x: Array, weights: Array | None = None) -> Sketch:
        if weights is not None:
            if (weights < 0).any() or np.isinf(weights).any():
                raise DataError("weights must be finite, and cannot be negative.")
            counted = (weights > 0) & (x == x)
            return self._merged({}, {0: _sorted(x[counted], weights[counted].astype(FLOAT64))})
        x = np.sort(x)
        x = x[: np.searchsorted(x, np.nan)] if kind_of(x.dtype) == "f" else x
        if len(x) <= self.size:
            return {0: (x, np.ones(len(x)))}
        places, weights = _evenly(len(x), self.size)
        return {1: (x[places], weights)}

    def _merged(self, sketch: Sketch, other: Sketch) -> Sketch:
        sketch = dict(sketch)
        for depth, run in other.items():
            while depth in sketch or len(run[0]) > self.size:
                run = joined([sketch.pop(depth), run]) if depth in sketch else run
                if len(run[0]) > self.size:
                    run, depth = self._thinned(*run), depth + 1
            sketch[depth] = run
        return sketch

    def _thinned(self, values: Array, weights: Array) -> Run:
        if len(values) == 2 * self.size and weights.min() == weights.max():  # nothing to search
            return values[1::2].copy(), weights[::2] * 2
        ranks = np.cumsum(weights)
        step = ranks[-1] / self.size
        kept = np.searchsorted(ranks, (np.arange(self.size) + 0.5) * step, "right")
        return values[kept], np.full(self.size, step)


@functools.lru_cache(4)
def _evenly(count: int, size: int) -> Run:
    """The places and weights of so many values that stand for `count` sorted ones."""
    step = count / size
    return ((np.arange(size) + 0.5) * step).astype(int), np.full(size, step)


def column_count(x: Tensor) -> int | None:
    return None if x.ndim is None else x.type.with_dims(x.type.known_dims[1:]).static_count


def joined(runs: Iterable[Run]) -> Run:
    values, weights = map(np.concatenate, zip(*runs, strict=True))
    return _sorted(values, weights)


def _sorted(values: Array, weights: Array) -> Run:
    if len(weights) and weights.min() == weights.max():
        return np.sort(values), weights
    order = np.argsort(values, kind="stable")
    return values[order], weights[order]


@dataclass(frozen=True)
class Quantiles(Sketched):
    """For each column, the least values whose ranks exceed 1, 2 ... `buckets`ths of the total."""

    buckets: int

    def outputs(self, *inputs: Tensor) -> Declared:
        return [(inputs[0].dtype, [column_count(inputs[0]), self.buckets - 1])]

    def finish(self, summary: list[Sketch]) -> Array:
        return np.stack([self._boundaries(*joined(sketch.values())) for sketch in summary])

    def _boundaries(self, values: Array, weights: Array) -> Array:
        if not len(values):
            if kind_of(values.dtype) != "f":
                raise DataError("all its values are missing, so they have no quantiles.")
            return np.full(self.buckets - 1, np.nan, values.dtype)
        ranks = np.cumsum(weights)
        # Without a division, whole ranks compare exactly.
        wanted = np.arange(1, self.buckets) * ranks[-1]
        return np.asarray(values[np.searchsorted(ranks * self.buckets, wanted, "right")])
