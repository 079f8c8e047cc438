"""Fits Tukey's HH distribution, x = location + scale * z * exp(h * z² / 2), by its L-moments."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from headrace.functional.numpy_function import Declared
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, Array
from headrace.prep.summaries.sketch import Sketch, Sketched, column_count, joined

_MOST_H = 1 - 1e-6  # from 1 on there is no mean
# The L-moments as combinations of the probability-weighted ones: the shifted Legendre polynomials.
_LEGENDRE = np.array([[1, 0, 0, 0], [-1, 2, 0, 0], [1, -6, 6, 0], [-1, 12, -30, 20]])


@dataclass(frozen=True)
class Tukey(Sketched):
    """Gives the location, the scale, and the left and right h of each column.

    Both h are 0 where the tails are no longer than the normal distribution's.
    """

    def outputs(self, *inputs: Tensor) -> Declared:
        return [(FLOAT64, [column_count(inputs[0])])] * 4

    def finish(self, summary: list[Sketch]) -> tuple[Array, ...]:
        return tuple(np.array([_fitted(*joined(sketch.values())) for sketch in summary]).T)


def _fitted(values: Array, weights: Array) -> tuple[float, ...]:
    finite = np.isfinite(values)
    values, weights = values[finite].astype(FLOAT64), weights[finite]
    if len(values) < 4 or values[0] == values[-1]:
        return 0, 1, 0, 0
    middle = values[len(values) // 2]
    mean, spread, third, fourth = _sample_l_moments(values - middle, weights)
    left, right = _tails(third / spread, fourth / spread)
    standard_mean, standard_spread, _, _ = _l_moments(left, right)
    scale = spread / standard_spread
    return middle + mean - scale * standard_mean, scale, left, right


def _sample_l_moments(values: Array, weights: Array) -> Array:
    """The unbiased estimates, in which a value of weight w stands for w equal ones."""
    ranks = np.concatenate([[0], np.cumsum(weights)])
    share, weighted = np.ones_like(ranks), []
    for order in range(4):
        share = share * (ranks - order) / (ranks[-1] - order)
        weighted.append(np.diff(share) @ values / (order + 1))
    return np.asarray(_LEGENDRE @ weighted)


def _l_moments(left: float, right: float) -> list[float]:
    pairs = zip(_half(left), _half(right), (-1, 1, -1, 1), strict=True)
    return [upper + sign * lower for lower, upper, sign in pairs]


def _half(h: float) -> list[float]:
    """What z > 0 adds to each L-moment. Integrating by parts leaves Gaussian integrals of erf."""
    s = 1 / math.sqrt(2 - h)
    erf, erf_squared = math.atan(s) * 2 / math.pi, math.asin(s * s / (1 + s * s)) * 2 / math.pi
    terms = 1, s, 3 * s * erf - 0.5, s * (7.5 * erf_squared - 1.5)
    return [term / ((1 - h) * math.sqrt(2 * math.pi)) for term in terms]


def _tails(skewness: float, kurtosis: float) -> tuple[float, float]:
    """The left and right h. The kurtosis is met, and the skewness as far as it then can be."""

    def ratio(index: int, short: float, long: float) -> float:
        moments = _l_moments(short, long)
        return moments[index] / moments[1]

    def long_for(short: float) -> float:
        return _root(lambda long: ratio(3, short, long) - kurtosis, short, _MOST_H)

    if kurtosis <= ratio(3, 0, 0):
        return 0, 0
    even = _root(lambda h: ratio(3, h, h) - kurtosis, 0, _MOST_H)
    short = _root(lambda h: abs(skewness) - ratio(2, h, long_for(h)), 0, even)
    return (short, long_for(short)) if skewness >= 0 else (long_for(short), short)


def _root(rising: Callable[[float], float], low: float, high: float) -> float:
    """Where a rising function crosses zero, or else the end at which it is nearest."""
    for _ in range(36):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return low
