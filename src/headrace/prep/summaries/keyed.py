"""Summaries with a row for each distinct key: vocabularies, and statistics per key."""

from __future__ import annotations

import abc
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from headrace.functional.numpy_function import Declared
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT64, Array, DType
from headrace.prep.summaries.analyzer import Analyzer
from headrace.prep.summaries.keys import (
    Keys,
    as_array,
    counts_of,
    distinct,
    grouped,
    taken,
    text_order,
)
from headrace.prep.summaries.moments import (
    Arrays,
    require_no_overflow,
    row_shape,
    total_dtype,
    without_infinities,
)

Piece: TypeAlias = tuple[Any, ...]  # keys, how many rows have each, and their statistics

_LOOSE_KEYS = 1 << 20  # so many may wait to be hashed together


class Keyed(Analyzer):
    """A group-by analyzer of keys and values.

    Its summary is a list of pieces, where keys may repeat.
    """

    takes_packed = True

    def of_rows(self, *values: Array) -> Arrays:
        """The statistics of each row by itself."""
        return ()

    def of_groups(self, groups: Array, count: int, *statistics: Array) -> Arrays:
        """The statistics of `count` groups, from those of their members."""
        return tuple(_reduced(np.add, groups, count, x, 0) for x in statistics)

    @abc.abstractmethod
    def results(self, keys: Keys, counts: Array, *statistics: Array) -> Any: ...

    def start(self) -> list[Piece]:
        return []

    def add(self, summary: list[Piece], /, *batch: Any) -> list[Piece]:
        keys, groups = grouped(batch[0])
        statistics = self.of_groups(groups, keys.size, *self.of_rows(*batch[1:]))
        return self.merge(summary, [(keys, counts_of(groups, keys.size), *statistics)])

    def merge(self, earlier: list[Piece], later: list[Piece], /) -> list[Piece]:
        pieces = earlier + later
        sizes = [piece[0].size for piece in pieces]
        # Waiting until the keys have doubled keeps the total work linear.
        is_due = len(pieces) > 256 or sum(sizes) > max(_LOOSE_KEYS, 2 * max(sizes, default=0))
        return [self._compacted(pieces)] if is_due else pieces

    def finish(self, summary: list[Piece], /) -> Any:
        keys, counts, *statistics = self._compacted(summary)
        order = text_order(keys)
        order = order[counts[order] > 0]
        return self.results(taken(keys, order), counts[order], *(x[order] for x in statistics))

    def finishing_cost(self, summary: list[Piece], /) -> int:
        return sum(piece[0].size for piece in summary)

    def _compacted(self, pieces: list[Piece]) -> Piece:
        all_keys, *columns = zip(*pieces, strict=True)
        keys, groups = distinct(all_keys)
        counts, *statistics = map(np.concatenate, columns)
        totals = _reduced(np.add, groups, keys.size, counts, 0)
        return keys, totals, *self.of_groups(groups, keys.size, *statistics)


def _reduced(function: np.ufunc, groups: Array, count: int, x: Array, start: Any) -> Array:
    result = np.full((count, *x.shape[1:]), start, x.dtype)
    function.at(result, groups, x)
    return result


def _stable_order(x: Array) -> Array:
    """Small counts are sorted with their places in their low bits, which is five times as fast."""
    if x.dtype != INT64 or max(len(x), x.max(initial=0)) >> 31:
        return np.argsort(x, kind="stable")
    return np.sort(x << 32 | np.arange(len(x))) & 0xFFFFFFFF


def _per_key(key: Tensor, x: Tensor, *dtypes: DType) -> Declared:
    shape = row_shape(x)
    rows = None if shape is None else (None, *shape)
    return [(key.dtype, [None]), *((dtype, rows) for dtype in dtypes)]


@dataclass(frozen=True)
class Counts(Keyed):
    def outputs(self, *inputs: Tensor) -> Declared:
        return [(inputs[0].dtype, [None]), (INT64, [None])]

    def results(self, keys: Keys, counts: Array, *statistics: Array) -> Arrays:
        return as_array(keys), counts


@dataclass(frozen=True)
class Vocabulary(Keyed):
    """The analyzer that ranks tokens by their counts, or by their weights."""

    top_k: int | None
    threshold: float | None
    reserved: tuple[Any, ...]

    def outputs(self, *inputs: Tensor) -> Declared:
        return [(inputs[0].dtype, [None])]

    def of_rows(self, *values: Array) -> Arrays:
        return tuple(np.nan_to_num(x.astype(FLOAT64)) for x in values)

    def results(self, keys: Keys, counts: Array, *statistics: Array) -> Keys:
        weights = statistics[0] if statistics else counts
        order = _stable_order(weights)[::-1]
        if self.threshold is not None:
            order = order[weights[order] >= self.threshold]
        tokens = taken(keys, order[: self.top_k])
        if not self.reserved:
            return tokens
        listed = list(dict.fromkeys([*self.reserved, *as_array(tokens).tolist()]))
        return np.array(listed, tokens.dtype)


@dataclass(frozen=True)
class SumPerKey(Keyed):
    def outputs(self, *inputs: Tensor) -> Declared:
        return _per_key(inputs[0], inputs[1], total_dtype(inputs[1].dtype))

    def of_rows(self, *values: Array) -> Arrays:
        return values[0].astype(total_dtype(values[0].dtype)), values[0].astype(FLOAT64)

    def results(self, keys: Keys, counts: Array, *statistics: Array) -> Arrays:
        return as_array(keys), require_no_overflow(*statistics)


@dataclass(frozen=True)
class RangePerKey(Keyed):
    finite: bool = False

    def outputs(self, *inputs: Tensor) -> Declared:
        return _per_key(inputs[0], inputs[1], *[inputs[1].dtype] * 2)

    def of_rows(self, *values: Array) -> Arrays:
        x = without_infinities(values[0]) if self.finite else values[0]
        return x, x

    def of_groups(self, groups: Array, count: int, *statistics: Array) -> Arrays:
        low, high = statistics
        limits = np.iinfo(low.dtype) if low.dtype.kind in "iu" else None
        return (
            _reduced(np.fmin, groups, count, low, limits.max if limits else np.nan),
            _reduced(np.fmax, groups, count, high, limits.min if limits else np.nan),
        )

    def results(self, keys: Keys, counts: Array, *statistics: Array) -> Arrays:
        return as_array(keys), *statistics


@dataclass(frozen=True)
class MomentsPerKey(Keyed):
    """As `Moments`: a count, a mean, and the squared deviations from it."""

    def outputs(self, *inputs: Tensor) -> Declared:
        return _per_key(inputs[0], inputs[1], FLOAT64, FLOAT64)

    def of_rows(self, *values: Array) -> Arrays:
        x = values[0].astype(FLOAT64)
        finite = np.isfinite(x)
        return finite.astype(FLOAT64), np.where(finite, x, 0), np.zeros_like(x)

    def of_groups(self, groups: Array, count: int, *statistics: Array) -> Arrays:
        def total(x: Array) -> Array:
            return _reduced(np.add, groups, count, x, 0)

        sizes, means, squares = statistics
        size, counted = total(sizes), np.where(sizes > 0, means, -np.inf)
        # From one of its own values, so that a constant group has no variance at all.
        origin = np.where(size > 0, _reduced(np.maximum, groups, count, counted, -np.inf), 0)
        mean = origin + total(sizes * (means - origin[groups])) / np.maximum(size, 1)
        return size, mean, total(squares + sizes * (means - mean[groups]) ** 2)

    def results(self, keys: Keys, counts: Array, *statistics: Array) -> Arrays:
        size, mean, squares = statistics
        return as_array(keys), mean, squares / np.maximum(size, 1)
