"""Tells computed constants, such as ranges and masks, from trained weights.

Training leaves noise in every weight. So a weight is never exactly symmetric, repetitive or
confined to a band of frequencies, as filter banks, windows, masks and grids are. An array whose
elements are all equal shows nothing, since that is how many weights start.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from headrace.ir.dtypes import Array

_LINES = 32  # that are examined along each axis
_LONG = 32  # a shorter line has too coarse a spectrum
_NOISE_FLOOR = 1e-5  # of the mean power. Rounding to float16 stays below it


def is_filter_bank(values: Array, *, slides: bool) -> bool:
    """For the kernel of a product or, if it `slides`, of a convolution, in any order of axes."""
    for lines in _lines(values):
        length = lines.shape[1]
        if slides and length > 2 and np.allclose(abs(lines), abs(lines[:, ::-1]), 1e-6, 0):
            return True
        if length >= _LONG and (_are_narrow_band(lines) or _are_bumps(lines)):
            return True
        if length == values.size >= 8 and _are_ramps(lines):  # as weighs bins for their mean
            return True
    return False


def is_pattern(values: Array) -> bool:
    """For a table, a factor or a summand: whether it is a grid, a mask, a window or sinusoids."""
    if not np.isfinite(values).all():
        return True
    longest = max(values.shape)
    for lines in (x for x in _lines(values) if x.shape[1] >= min(longest, _LONG)):
        if all(map(_repeats, lines)) and (lines.shape[1] >= _LONG or longest == values.size):
            return True
        if lines.shape[1] >= _LONG and (_are_ramps(lines) or _are_narrow_band(lines)):
            return True
    return False


def is_typed_in(values: Array) -> bool:
    """Whether these are a few numbers of three digits, or their reciprocals: 6, 0.485, 1 / 255."""
    if values.size > 4 or (values.size > 1 and np.isin(values, (0, 1)).all()):  # as a norm starts
        return False
    return all(
        not x or any(math.isclose(y, float(f"{y:.3g}"), rel_tol=2e-7) for y in (x, 1 / x, 2 / x))
        for x in map(float, values.flat)
    )


def _lines(values: Array) -> Iterator[Array]:
    """For each axis, some of the lines along it that vary, as rows."""
    for axis in range(values.ndim if values.size else 0):
        along = np.moveaxis(values, axis, -1)[None]
        count = values.size // values.shape[axis]
        chosen = np.random.default_rng(0).choice(count, min(count, _LINES), replace=False)
        lines = np.nan_to_num(along[np.unravel_index(chosen, along.shape[:-1])].astype(np.float32))
        if len(varying := lines[(lines != lines[:, :1]).any(1)]):
            yield varying.astype(np.float64)


def _are_narrow_band(lines: Array) -> bool:
    centred = lines - lines.mean(1, keepdims=True)
    power = abs(np.fft.rfft(centred * np.blackman(lines.shape[1]))) ** 2
    is_narrow = np.quantile(power, 0.25, axis=1) < _NOISE_FLOOR * power.mean(1)
    return bool(is_narrow.mean() > 0.75)


def _are_bumps(lines: Array) -> bool:
    """Each is zero but for one run of positive values, as the triangles of a mel scale are."""
    starts = np.diff((lines > 0).astype(int), prepend=0) > 0
    return bool((lines >= 0).all() and (starts.sum(1) == 1).all() and (lines == 0).mean() > 0.5)


def _are_ramps(lines: Array) -> bool:
    steps = np.diff(lines)
    return bool(np.allclose(steps, steps[:, :1], 1e-3, 0))


def _repeats(line: Array) -> bool:
    """Quantised weights have few values too, but not few runs of them."""
    runs = np.lib.stride_tricks.sliding_window_view(line[:4096], 1 if len(line) < _LONG else 8)
    return 2 * len(np.unique(runs, axis=0)) <= len(runs) or (
        len(line) >= _LONG
        and 2 * int(np.count_nonzero(np.diff(line))) <= len(line)
        and bool(line.all())
    )
