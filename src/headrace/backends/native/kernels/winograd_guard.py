"""The test that each result of Winograd's method must pass, and the direct sum that replaces it.

The transforms mix a patch's pixels and a filter's taps, so a result's rounding error grows with the
largest of them, also where its own window holds only small ones or zeros. That error is a few
roundings of the *ceiling*: the largest product that one pixel of the patch can have with one tap.
A result is kept only if it is finite and so large a part of the ceiling that this cannot matter.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from headrace._immutable import immutable
from headrace.backends.native.codegen.code import Code, Pointer
from headrace.backends.native.codegen.values import Value
from headrace.backends.native.kernels.kernel import across
from headrace.graph.dtypes import FLOAT32, Array
from headrace.graph.op import Op

# The part of the ceiling that a result must reach. Among pixels of one size, a small result is
# nearly always one whose terms cancel, and which the direct sum would give no better. The more the
# pixels differ, the likelier it is that its terms are small, so the part grows with the cube of
# their ratio, until a patch with a no-data mark or an empty pixel is summed directly as a whole.
_LEAST_PART = 2.0**-14
_LEAST_CHANNEL_SCALE = 2.0**-60


@immutable
class FilterScales(Op):
    """A scale for each input channel and then for each column, whose products bound the weights."""

    name = "filter_scales"

    def evaluate(self, filter: Array) -> Array:
        largest = np.abs(filter).max(axis=(0, 1))
        channels = np.nan_to_num(largest / largest.max(axis=0)).mean(axis=1)
        channels = np.maximum(channels, _LEAST_CHANNEL_SCALE)
        return np.concatenate([channels, (largest / channels[:, None]).max(axis=0)])


class Levels:
    """The range of a patch's pixels, each measured by the scaled sum of its magnitudes."""

    def __init__(self, code: Code, scales: Pointer, channels: int) -> None:
        self._code, self._scales, self._channels = code, scales, channels
        self._lowest = code.variable(code.constant(np.inf, FLOAT32))
        self._highest = code.variable(code.constant(0, FLOAT32))

    def measure(self, pixels: Sequence[Pointer], inside: Sequence[Value]) -> None:
        """Padding is left out. So is a NaN, which shows in the results that it reaches."""
        code, lanes = self._code, self._code.target.lanes(FLOAT32)
        sums = [code.variable(code.constant(0, FLOAT32, lanes)) for _ in pixels]
        for at, count in code.tiles(self._channels, lanes):
            scale = (self._scales + at).load(count).widened(lanes)
            for pixel, total in zip(pixels, sums, strict=True):
                magnitude = abs((pixel + at).load(count).widened(lanes))
                total.value = magnitude.times_plus(scale, total.value)
        for total, counts in zip(sums, inside, strict=True):
            level = across(total.value, operator.add)
            lowest, highest = self._lowest.value, self._highest.value
            self._lowest.value = (counts & (level < lowest)).select(level, lowest)
            self._highest.value = (level > highest).select(level, highest)

    @property
    def threshold(self) -> Value:
        """What a result must reach, in units of its column's scale."""
        highest = self._highest.value
        ratio = (highest > 0).select(highest / self._lowest.value, highest)
        return ratio * ratio * ratio * _LEAST_PART * highest


def is_doubtful(results: Value, threshold: Value, scales: Pointer) -> Value:
    magnitudes = results.times_plus(0, abs(results))  # NaN for an infinity
    return ~(magnitudes >= scales.load(results.lanes) * threshold)
