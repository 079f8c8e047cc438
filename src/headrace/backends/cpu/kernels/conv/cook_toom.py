"""Winograd's convolution along one axis, as three matrices.

A few outputs of a convolution are the coefficients of a product of polynomials. So they follow from
that product's values at as many points as they read inputs, at one multiplication for each point.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.compiler.weights import Packing
from headrace.ir.dtypes import Array, DType
from headrace.ir.op import Op

# The points beside infinity, by their number. They are exact in float32, and those that lie about
# 1 in pairs lose the fewest digits. More than these would lose too many.
_POINTS = {1: (), 4: (0, 1, -1), 5: (0, 1, -1, 0.5), 6: (0, 0.625, -0.625, 1.5, -1.5)}
_WHOLE_POINTS = {1: (), 4: (0, 1, -1), 5: (0, 1, -1, 2), 6: (0, 1, -1, 2, -2)}


class Scheme(NamedTuple):
    """A Cook-Toom algorithm F(outputs, window)."""

    outputs: int  # that are computed together
    window: int

    @property
    def points(self) -> int:
        return self.outputs + self.window - 1

    @property
    def roots(self) -> tuple[float, ...]:
        return _POINTS[self.points]

    @property
    def divisor(self) -> int:
        """By which the outputs are too large."""
        return 1

    @property
    def of_inputs(self) -> Array:
        """[points, inputs]"""
        return _input_transform(self.roots)

    @property
    def of_filter(self) -> Array:
        """[points, taps]"""
        return np.asarray(self._powers(self.window) / self._scales[:, None])

    @property
    def to_outputs(self) -> Array:
        """[outputs, points]"""
        return self._powers(self.outputs).T

    @property
    def _scales(self) -> Array:
        return np.asarray((self.of_inputs * self._powers(self.points)).sum(axis=1))

    def _powers(self, count: int) -> Array:
        """What evaluates a polynomial at the points. At infinity that is its last coefficient."""
        finite = np.vander(np.array(self.roots, float), count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])


@functools.cache
def _input_transform(roots: tuple[float, ...]) -> Array:
    points = len(roots) + 1
    omitted = (roots[:i] + roots[i + 1 :] for i in range(points))
    rows = (np.atleast_1d(np.poly(others))[::-1] for others in omitted)
    return np.array([np.pad(row, (0, points - len(row))) for row in rows])


class WholeScheme(Scheme):
    """One whose matrices are whole numbers, and as small as they can be for the filter."""

    @property
    def roots(self) -> tuple[float, ...]:
        return _WHOLE_POINTS[self.points]

    @property
    def divisor(self) -> int:
        return math.lcm(*map(round, self._scales))

    @property
    def of_filter(self) -> Array:
        return np.asarray(np.rint(super().of_filter * self.divisor / self._last[:, None]))

    @property
    def to_outputs(self) -> Array:
        return np.asarray(super().to_outputs * self._last)

    @property
    def _last(self) -> Array:
        """The point at infinity has the scale 1, so the outputs take its share of the divisor."""
        return np.array([*[1] * len(self.roots), self.divisor])


def schemes_for(window: int, kind: type[Scheme] = Scheme) -> list[Scheme]:
    if window == 1:
        return [kind(1, 1)]
    return [kind(points - window + 1, window) for points in _POINTS if points > window]


def _filter_transform(schemes: tuple[Scheme, Scheme]) -> Array:
    """[points, taps], for both axes."""
    return np.kron(*(scheme.of_filter for scheme in schemes))


@immutable
class FilterAtPoints(Op):
    """Winograd's filter transform, from [*taps, inputs, outputs] to [points, inputs * outputs]."""

    schemes: tuple[Scheme, Scheme]
    name = "filter_at_points"

    def evaluate(self, filter: Array) -> Array:
        both = _filter_transform(self.schemes).astype(filter.dtype)
        return np.asarray(both @ filter.reshape(both.shape[1], -1))


@immutable
class WholeFilterAtPoints(Packing):
    """The same for integers whose transform fits int16, where float32 computes it exactly."""

    schemes: tuple[Scheme, Scheme]
    name = "whole_filter_at_points"

    def evaluate(self, filter: Array) -> Array:
        return FilterAtPoints(self.schemes).evaluate(filter.astype(np.float32)).astype(np.int16)

    def unpack(self, packed: Array, index: int, shape: tuple[int, ...], dtype: DType) -> Array:
        back = np.linalg.pinv(_filter_transform(self.schemes))
        return np.asarray(np.rint(back @ packed.reshape(back.shape[1], -1)), dtype)
