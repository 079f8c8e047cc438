"""The grid of real numbers on which a file stores a weight as integers, and rounding to it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from headrace.ir.dtypes import FLOAT32, FLOAT64, Array

_NARROW_BITS = (2, 4, 7)  # 7 keeps the products of x86's byte instructions from saturating
_ROUNDING = 1e-5


class Grid(NamedTuple):
    """An element stands for (level - zero) * steps[group]. The arrays broadcast to the levels."""

    steps: Array  # a vector, with one for each group
    groups: Array
    zero: Array
    low: int
    high: int

    def levels(self, values: Array) -> Array:
        steps = self.steps[self.groups]
        rounded = np.rint(values / np.where(steps == 0, np.inf, steps))
        return np.asarray(np.clip(rounded + self.zero, self.low, self.high))

    def widened(self, values: Array, scale: Array) -> Array:
        """The file's scales, larger for each group whose values lose less so than by clipping."""
        old = scale.ravel().astype(FLOAT64)
        if old.any():  # the steps may hold a further factor
            factor = self.steps[abs(old).argmax()] / old[abs(old).argmax()]
        else:
            factor = np.float64(1)
        signs = np.where(old < 0, -1.0, 1.0)
        units = values * (signs / factor).astype(values.dtype)[self.groups]
        room = np.where(units > 0, self.high - self.zero, self.low - self.zero)
        needed = abs(old)
        np.maximum.at(needed, self._each(values), (units / np.where(room, room, np.inf)).ravel())
        with np.errstate(over="ignore"):
            new = (signs * needed).astype(scale.dtype)
        wide = self._replace(steps=new.astype(FLOAT64) * factor)
        is_better = wide.errors(values) < self.errors(values)
        return np.where(is_better, new, scale.ravel()).reshape(scale.shape)

    def errors(self, values: Array) -> Array:
        """The sum of the squares in each group."""
        gaps = (self.levels(values) - self.zero) * self.steps[self.groups] - values
        return np.bincount(self._each(values), np.square(gaps).ravel(), len(self.steps))

    def _each(self, values: Array) -> Array:
        return np.broadcast_to(self.groups, values.shape).ravel()


def grid_of(
    levels: Array, reals: Array, scale: Array, zeros: Sequence[Array], *, exact: bool
) -> Grid | None:
    """The one that this scale and one of the zero points make, if it leads from levels to reals.

    Unless `exact`, the scale may lack a factor.
    """
    offsets = [*(x for x in zeros if x.size in (1, scale.size)), np.zeros(1)]
    for groups, offset in itertools.product(_groupings(levels.shape, scale.shape), offsets):
        zero = offset.ravel().astype(FLOAT32)[groups if offset.size > 1 else 0]
        steps = scale.ravel().astype(FLOAT64)
        found = (levels - zero) * steps.astype(FLOAT32)[groups]
        if not exact and found.any():
            largest = abs(found).argmax()
            factor = float(reals.flat[largest] / found.flat[largest])
            found, steps = found * factor, steps * factor
        if np.allclose(found, reals, _ROUNDING, 0):
            return Grid(steps, groups, np.asarray(zero), *_limits(levels))
    return None


def _groupings(shape: tuple[int, ...], scales: tuple[int, ...]) -> Iterator[Array]:
    """The ways in which scales may spread: along some axes, or over blocks of one."""
    numbers, axes = np.arange(math.prod(scales)), [i for i, n in enumerate(shape) if n != 1]
    for count in range(len(axes) + 1):
        for own in itertools.combinations(axes, count):
            if math.prod(shape[i] for i in own) == numbers.size:
                yield numbers.reshape([n if i in own else 1 for i, n in enumerate(shape)])
    pairs = enumerate(zip(shape, scales, strict=False))
    for axis, (size, blocks) in pairs if len(shape) == len(scales) else ():
        if 1 < blocks < size and (*scales[:axis], size, *scales[axis + 1 :]) == shape:
            for block in range(-(-size // blocks), -(-size // (blocks - 1))):
                yield numbers.reshape(scales).take(np.arange(size) // block, axis)


def _limits(levels: Array) -> tuple[int, int]:
    """The range that the quantiser kept to, which kernels may count on. Its ends show it."""
    least, most, whole = int(levels.min()), int(levels.max()), np.iinfo(levels.dtype)
    for bits in _NARROW_BITS:
        low, high = (-(1 << bits - 1), 1 << bits - 1) if whole.min else (0, (1 << bits) - 1)
        high -= bool(whole.min) and bits < 7
        reaches = most >= high - 1 or (low and least <= low + 1)
        if low <= least and most <= high and reaches and least < most:
            return low, high
    return min(least, -whole.max) if whole.min else 0, whole.max
