"""Sums, extremes and moments over the first axis."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.errors import DataError
from headrace.functional.array import maths
from headrace.functional.numpy_function import Declared
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, DType, kind_of
from headrace.model import Graph
from headrace.prep.summaries.analyzer import Fold

Arrays = tuple[Any, ...]


def row_shape(x: Tensor) -> tuple[int | None, ...] | None:
    return None if x.shape is None else x.shape[1:]


def total_dtype(dtype: DType) -> DType:
    return {"f": FLOAT64, "u": np.dtype(np.uint64)}.get(kind_of(dtype), INT64)


def require_no_overflow(exact: Array, rough: Array) -> Array:
    """`rough` is the same sum in floats, which does not wrap around."""
    if exact.dtype.kind != "f" and (np.abs(exact - rough) > 2.0**62).any():
        raise DataError(f"the sum does not fit {exact.dtype}. Cast the values to float64.")
    return exact


def without_infinities(x: Array) -> Array:
    """They become NaN."""
    infinite = np.isinf(x)
    return np.where(infinite, x.dtype.type(np.nan), x) if infinite.any() else x


@dataclass(frozen=True)
class Sum(Fold):
    def outputs(self, *inputs: Tensor) -> Declared:
        return [(total_dtype(inputs[0].dtype), row_shape(inputs[0]))]

    def summary_of(self, *batch: Array) -> Arrays:
        (x,) = batch
        rough = x.sum(0, FLOAT64)
        return rough if kind_of(x.dtype) == "f" else x.sum(0, total_dtype(x.dtype)), rough

    def combined(self, earlier: Arrays, later: Arrays) -> Arrays:
        return tuple(map(np.add, earlier, later))

    def finish(self, summary: Arrays) -> Array:
        return require_no_overflow(*summary)


@dataclass(frozen=True)
class Range(Fold):
    """The least and the greatest value, leaving out NaN, and with `finite` infinities too."""

    finite: bool = False

    def outputs(self, *inputs: Tensor) -> Declared:
        return [(inputs[0].dtype, row_shape(inputs[0]))] * 2

    def summary_of(self, *batch: Array) -> Arrays | None:
        (x,) = batch
        x = without_infinities(x) if self.finite else x
        return (np.fmin.reduce(x), np.fmax.reduce(x)) if len(x) else None

    def combined(self, earlier: Arrays, later: Arrays) -> Arrays:
        return np.fmin(earlier[0], later[0]), np.fmax(earlier[1], later[1])

    def finish(self, summary: Arrays | None) -> Arrays:
        if summary is None:
            raise DataError("all its values are missing, so they have no least or greatest.")
        return summary


@functools.cache
def _sums_about(dtype: DType, rank: int) -> Callable[[Array, Array], Any]:
    """A function that counts the finite values, and sums their deviations and the squares of those.

    As a graph it is one pass, where NumPy makes several copies in float64.
    """
    g = Graph()
    x, origin = (
        g.placeholder("x", dtype, [None] * rank),
        g.placeholder("o", FLOAT64, [None] * (rank - 1)),
    )
    deviations = maths.where(maths.isfinite(x), x.astype(FLOAT64) - origin, 0)
    terms = maths.isfinite(x).astype(FLOAT64), deviations, deviations * deviations
    return g.function([x, origin], [term.sum(0) for term in terms], threads=1)


@dataclass(frozen=True)
class Moments(Fold):
    """The mean and the variance of the finite values, or 0 where there are none.

    The summary is a count, a mean and the squared deviations from it, merged as Chan, Golub and
    LeVeque do. A sum of squares would cancel on values far from zero.
    """

    def outputs(self, *inputs: Tensor) -> Declared:
        return [(FLOAT64, row_shape(inputs[0]))] * 2

    def summary_of(self, *batch: Array) -> Arrays:
        x = batch[0] if batch[0].dtype == FLOAT32 else batch[0].astype(FLOAT64, copy=False)
        sums = _sums_about(x.dtype, x.ndim)
        mean = x[:1].sum(0, FLOAT64)  # a start near the values keeps their sum from overflowing
        if not np.isfinite(mean).all():
            firsts = np.take_along_axis(x, np.isfinite(x).argmax(0)[None], 0)[0].astype(FLOAT64)
            mean = np.where(np.isfinite(firsts), firsts, 0)
        for _ in range(2):
            count, total, squares = sums(x, np.asarray(mean))
            mean = mean + (step := total / np.maximum(count, 1))
            excess = np.where(np.isinf(squares), 0, total * step)
            # From a start that is far off they cancel or overflow, so a second pass starts nearer.
            if (((excess < 0.9 * squares) & np.isfinite(squares)) | (step == 0)).all():
                break
        return count, mean, np.maximum(squares - excess, 0)

    def combined(self, earlier: Arrays, later: Arrays) -> Arrays:
        (m, mean, squares), (n, other_mean, other_squares) = earlier, later
        step, share = other_mean - mean, n / np.maximum(m + n, 1)
        return m + n, mean + step * share, squares + other_squares + step * (step * (m * share))

    def finish(self, summary: Arrays) -> Arrays:
        count, mean, squares = summary
        return mean, squares / np.maximum(count, 1)


@dataclass(frozen=True)
class Covariance(Fold):
    """Of the columns of a matrix, over the rows that are finite throughout."""

    def outputs(self, *inputs: Tensor) -> Declared:
        return [(FLOAT64, (row_shape(inputs[0]) or (None,)) * 2)]

    def summary_of(self, *batch: Array) -> Arrays:
        x = batch[0][np.isfinite(batch[0]).all(1)].astype(FLOAT64)
        mean = x.sum(0) / max(len(x), 1)
        x -= mean
        return len(x), mean, x.T @ x

    def combined(self, earlier: Arrays, later: Arrays) -> Arrays:
        (m, mean, products), (n, other_mean, other_products) = earlier, later
        step, share = other_mean - mean, n / max(m + n, 1)
        between = np.outer(step, step) * (m * share)
        return m + n, mean + step * share, products + other_products + between

    def finish(self, summary: Arrays) -> Array:
        count, _, products = summary
        if not count:
            raise DataError("every row has a missing value. Fill those with hr.prep.fill_missing.")
        return np.asarray(products / count)


@dataclass(frozen=True)
class Components(Covariance):
    """The covariance's unit eigenvectors as columns, from the largest eigenvalue down."""

    def finish(self, summary: Arrays) -> Array:
        vectors = np.linalg.eigh(super().finish(summary)).eigenvectors[:, ::-1]
        # LAPACK's choice of sign differs between machines, so the largest entry is made positive.
        largest = np.take_along_axis(vectors, np.abs(vectors).argmax(0)[None], 0)
        return np.asarray(vectors * np.sign(largest))
