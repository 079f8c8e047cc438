"""The test that each result of Winograd's method must pass, and the direct sum that replaces it.

The transforms mix a patch's pixels and a filter's taps, so a result's rounding error grows with the
largest of them, also where its own window holds only small ones or zeros. That error is a few
roundings of the *ceiling*: the norm of the patch's largest pixel times a column's largest weight.
A result is kept only if it is finite and so large a part of the ceiling that this cannot matter.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import horizontal_reduce
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Value
from headrace.ir.dtypes import FLOAT32, INT32, Array
from headrace.ir.op import Op

# The part of the ceiling that a result must reach. Among pixels of one size, a small result is
# nearly always one whose terms cancel, and which the direct sum would give no better. The more the
# pixels differ, the likelier it is that its terms are small, so the part grows with the cube of
# their ratio, until a patch with a no-data mark is summed directly as a whole.
_LEAST_PART = 2.0**-11
_SPARSE_PART = 2.0**-2  # the least in a patch with empty pixels, where a result may have one term
_LEAST_CHANNEL_SCALE = 2.0**-60
# A column that all but ignores some channel or tap can have small terms among pixels of any size.
# So the part also grows with the spread of its weights, beyond that of a trained filter.
_USUAL_SPREAD = 32
_MOST_GROWTH = 1024
_DEAD_CHANNEL = 2.0**-8  # of the largest weight; training leaves some channels with next to none
_LEAST_SQUARE = 2.0**-100  # smaller ones may have underflowed


@immutable
class FilterScales(Op):
    """A scale for each input channel and then for each column, whose products bound the weights."""

    name = "filter_scales"

    def evaluate(self, filter: Array) -> Array:
        magnitudes = np.abs(filter).reshape(-1, *filter.shape[2:])
        largest, taps = magnitudes.max(axis=0), magnitudes.max(axis=1)
        channels = np.nan_to_num(largest / largest.max(axis=0)).mean(axis=1)
        channels = np.maximum(channels, _LEAST_CHANNEL_SCALE)
        scaled = largest / channels[:, None]
        highest = scaled.max(axis=0)
        lowest = scaled[largest.max(axis=1) > _DEAD_CHANNEL * largest.max()].min(
            axis=0, initial=np.inf
        )
        spread = np.fmax(highest / lowest, taps.max(axis=0) / taps.min(axis=0))
        growth = np.fmax(spread / _USUAL_SPREAD, 1).clip(max=_MOST_GROWTH)
        return np.concatenate([channels, highest * growth])


class Levels:
    """The range of a patch's pixels, each measured by the square of its scaled norm."""

    def __init__(self, code: Code, scales: Pointer, channels: int) -> None:
        self._code, self._scales, self._channels = code, scales, channels
        self._lowest = code.variable(code.constant(np.inf, FLOAT32))
        self._highest = code.variable(code.constant(0, FLOAT32))
        self._least_part = code.variable(code.constant(_LEAST_PART, FLOAT32))
        self._bits = code.variable(code.constant(0, INT32, code.target.lanes(FLOAT32)))

    def measure(self, pixels: Sequence[Pointer], inside: Sequence[Value]) -> None:
        """Padding is left out. So is a NaN, which shows in the results that it reaches."""
        code, lanes = self._code, self._code.target.lanes(FLOAT32)
        sums = [code.variable(code.constant(0, FLOAT32, lanes)) for _ in pixels]
        for at, count in code.tiles(self._channels, lanes):
            scale = (self._scales + at).load(count).widened(lanes)
            for pixel, total in zip(pixels, sums, strict=True):
                x = (pixel + at).load(count).widened(lanes) * scale
                total.value = x.fma(x, total.value)
                self._bits.value |= x.bits_as(INT32)
        for total, counts in zip(sums, inside, strict=True):
            level = horizontal_reduce(total.value, operator.add)
            lowest, highest = self._lowest.value, self._highest.value
            is_empty, part = level.equals(0), self._least_part
            part.value = (counts & is_empty).select(level.like(_SPARSE_PART), part.value)
            self._lowest.value = (~is_empty & (level < lowest)).select(level, lowest)
            self._highest.value = (level > highest).select(level, highest)

    @property
    def threshold(self) -> Value:
        """What a result must reach, in units of its column's scale."""
        lowest, highest = self._lowest.value, self._highest.value
        ratio = highest / lowest
        part = (ratio.call("sqrt") * ratio * _LEAST_PART).maximum(self._least_part.value)
        usual = part * highest.call("sqrt")
        unmeasured = (~self._bits.value.equals(0)).any().select(usual.like(np.inf), usual.like(0))
        return (highest >= _LEAST_SQUARE).select(usual, unmeasured)


def is_doubtful(results: Value, threshold: Value, scales: Pointer) -> Value:
    magnitudes = results.fma(0, abs(results))  # NaN for an infinity
    return ~(magnitudes >= scales.load(results.lanes) * threshold)
