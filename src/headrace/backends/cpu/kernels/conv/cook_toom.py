"""Winograd's convolution along one axis, as three matrices.

A few outputs of a convolution are the coefficients of a product of polynomials. So they follow from
that product's values at as many points as they read inputs, at one multiplication for each point.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import Array
from headrace.ir.op import Op

# The points beside infinity, by their number. They are exact in float32, and those that lie about
# 1 in pairs lose the fewest digits. More than these would lose too many.
_POINTS = {1: (), 4: (0, 1, -1), 5: (0, 1, -1, 0.5), 6: (0, 0.625, -0.625, 1.5, -1.5)}


class Scheme(NamedTuple):
    """A Cook-Toom algorithm F(outputs, window)."""

    outputs: int  # that are computed together
    window: int

    @property
    def points(self) -> int:
        return self.outputs + self.window - 1

    @property
    def of_inputs(self) -> Array:
        """[points, inputs]"""
        roots = _POINTS[self.points]
        omitted = (roots[:i] + roots[i + 1 :] for i in range(self.points))
        rows = (np.atleast_1d(np.poly(others))[::-1] for others in omitted)
        return np.array([np.pad(row, (0, self.points - len(row))) for row in rows])

    @property
    def of_filter(self) -> Array:
        """[points, taps]"""
        scales = (self.of_inputs * self._powers(self.points)).sum(axis=1, keepdims=True)
        return np.asarray(self._powers(self.window) / scales)

    @property
    def to_outputs(self) -> Array:
        """[outputs, points]"""
        return self._powers(self.outputs).T

    def _powers(self, count: int) -> Array:
        """What evaluates a polynomial at the points. At infinity that is its last coefficient."""
        finite = np.vander(np.array(_POINTS[self.points], float), count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])


def schemes_for(window: int) -> list[Scheme]:
    if window == 1:
        return [Scheme(1, 1)]
    return [Scheme(points - window + 1, window) for points in _POINTS if points > window]


@immutable
class FilterAtPoints(Op):
    """Winograd's filter transform, from [*taps, inputs, outputs] to [points, inputs * outputs]."""

    schemes: tuple[Scheme, Scheme]
    name = "filter_at_points"

    def evaluate(self, filter: Array) -> Array:
        both = np.kron(*(scheme.of_filter for scheme in self.schemes)).astype(filter.dtype)
        return np.asarray(both @ filter.reshape(both.shape[1], -1))
