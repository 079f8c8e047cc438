"""Chooses scales and zero points: for weights by their values, and for tensors by a histogram."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from headrace.ir.dtypes import FLOAT32, INT32, Array

_DROPPED_BITS = 16  # of a float32, which leaves a bin for each bfloat16
_LARGEST = 127  # of a weight's levels; -128 has no opposite
_BLOCK, _FITS = 32, 3
_TINY = 1e-12  # the scale of what is all zeros


class Grid(NamedTuple):
    """The 256 levels of a tensor in uint8."""

    scale: np.float32
    zero: np.uint8

    @staticmethod
    def spanning(low: float, high: float) -> Grid:
        scale = max((high - low) / 255, _TINY)
        return Grid(np.float32(scale), np.uint8(round(-low / scale)))

    def rounded(self, x: Array) -> Array:
        zero = int(self.zero)
        return np.asarray(np.clip(np.rint(x / self.scale), -zero, 255 - zero) * self.scale, x.dtype)


class Histogram:
    """The values that a tensor has had. Its bins are fixed, so one pass over the data fills it."""

    def __init__(self) -> None:
        self._counts = np.zeros(1 << (32 - _DROPPED_BITS), np.int64)
        self.low = self.high = 0.0

    def add(self, x: Array) -> None:
        bins = x.ravel().view(np.uint32) >> _DROPPED_BITS
        self._counts += np.bincount(bins, minlength=len(self._counts))
        self.low, self.high = float(x.min(initial=self.low)), float(x.max(initial=self.high))

    @functools.cached_property
    def grid(self) -> Grid:
        """The range with the least squared error: a wider one rounds more, a narrower one clips."""
        (bins,) = np.nonzero(self._counts)
        middles = (bins.astype(np.uint32) << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))
        values, counts = middles.view(FLOAT32).astype(float), self._counts[bins]
        shares = np.geomspace(1, 1 / 8, 25)[:, None]
        lows, highs = self.low * shares, self.high * shares
        below = np.minimum(values.clip(self.low) - lows, 0) ** 2 @ counts
        above = np.maximum(values.clip(max=self.high) - highs, 0) ** 2 @ counts
        steps = (highs.T - lows) / 255
        rounding = np.minimum(steps[..., None] ** 2 / 12, values**2) @ counts
        errors = below[:, None] + above + rounding
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return Grid.spanning(float(lows[low, 0]), float(highs[high, 0]))


def smoothing_for(peaks: Array, outlying: float) -> Array | None:
    """Factors that damp the large channels, if one's peak is `outlying` times the median's.

    The weights make up for them, so each side bears half of the range, as in SmoothQuant.
    """
    live = peaks[peaks > 0]
    if not live.size or live.max() <= outlying * (usual := np.median(live)):
        return None
    return np.asarray(np.sqrt(usual / np.maximum(peaks, usual)), FLOAT32)


def by_channel(weights: Array, least_scale: Array | float = 0) -> tuple[Array, Array]:
    """Levels in int8 around 0, and a scale for each place along the last axis."""
    axes = tuple(range(weights.ndim - 1))
    largest = np.maximum(weights.max(axes), -weights.min(axes))
    scale = np.maximum(np.maximum(largest / _LARGEST, least_scale), _TINY).astype(FLOAT32)
    return np.rint(weights / scale).astype(np.int8), scale


def least_scale_for(bias: Array, input_scale: np.float32) -> Array:
    """That of weights, for their bias to fit int32. A dead channel has a bias, and no weights."""
    return np.asarray(abs(bias) / (float(input_scale) * (np.iinfo(INT32).max // 2)))


def by_block(rows: Array) -> tuple[Array, Array]:
    """Levels of 4 bits around 8, as [rows, blocks, 32], and a scale for each block.

    A scale's sign puts the block's largest weight on the longer side. It is then fitted by least
    squares to the levels, which clips that weight a little for the sake of the others.
    """
    blocks = np.pad(rows, [(0, 0), (0, -rows.shape[1] % _BLOCK)]).reshape(len(rows), -1, _BLOCK)
    scale = np.take_along_axis(blocks, abs(blocks).argmax(-1)[..., None], -1) / -8
    for _ in range(_FITS):
        steps = np.clip(np.rint(blocks / np.where(scale == 0, 1, scale)), -8, 7)
        scale = np.vecdot(blocks, steps)[..., None] / np.vecdot(steps, steps)[..., None].clip(1)
    return (steps + 8).astype(np.uint8), scale[..., 0]
