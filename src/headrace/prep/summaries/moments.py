"""Sums, extremes and moments over the first axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.errors import DataError
from headrace.functional.numpy_function import Declared
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT64, Array, DType, kind_of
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


@dataclass(frozen=True)
class Moments(Fold):
    """The mean and the variance of the finite values, or 0 where there are none.

    The summary is a count, a mean and the squared deviations from it, merged as Chan, Golub and
    LeVeque do. A sum of squares would cancel on values far from zero.
    """

    def outputs(self, *inputs: Tensor) -> Declared:
        return [(FLOAT64, row_shape(inputs[0]))] * 2

    def summary_of(self, *batch: Array) -> Arrays:
        # From the first row, so that a constant column has its own value and no variance at all.
        origin = np.nan_to_num(batch[0][:1].sum(0, FLOAT64), posinf=0, neginf=0)
        x = np.subtract(batch[0], origin, dtype=FLOAT64)
        total = x.sum(0)
        if np.isfinite(total).all():
            count: Any = np.full(total.shape, len(x))
            mean = total / max(len(x), 1)
            x -= mean
        else:
            x = batch[0].astype(FLOAT64)
            finite = np.isfinite(x)
            origin = np.take_along_axis(np.where(finite, x, 0), finite.argmax(0)[None], 0)[0]
            x, count = np.where(finite, x - origin, 0), finite.sum(0)
            mean = x.sum(0) / np.maximum(count, 1)
            x = np.where(finite, x - mean, 0)
        return count, origin + mean, np.einsum("i...,i...->...", x, x)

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
