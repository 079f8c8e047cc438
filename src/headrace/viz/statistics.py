"""The range and the spread of an array's elements."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from headrace.ir.dtypes import Array

_CHUNK = 1 << 18  # elements that are widened to float64 at a time


@dataclass
class Statistics:
    """A summary of real numbers. The range, mean and deviation are those of the finite ones."""

    count: int = 0
    nans: int = 0
    infinities: int = 0
    zeros: int = 0
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0
    _squares: float = 0.0  # of the distances from the mean

    @classmethod
    def of(cls, array: Array) -> Statistics:
        statistics = cls()
        statistics.add(array)
        return statistics

    @property
    def finite(self) -> int:
        return self.count - self.nans - self.infinities

    @property
    def deviation(self) -> float:
        return math.sqrt(self._squares / self.finite) if self.finite else 0.0

    @np.errstate(all="ignore")
    def add(self, array: Array) -> None:
        for chunk, repeats in _chunks(array):
            before, values = self.finite, chunk[np.isfinite(chunk)]
            nans = int(np.isnan(chunk).sum())
            self.count += chunk.size * repeats
            self.nans += nans * repeats
            self.infinities += (chunk.size - values.size - nans) * repeats
            if values.size:
                self.zeros += int((values == 0).sum()) * repeats
                self.low = min(self.low, float(values.min()))
                self.high = max(self.high, float(values.max()))
                mean, share = float(values.mean()), values.size * repeats / self.finite
                step = mean - self.mean
                self._squares += float(np.square(values - mean).sum()) * repeats
                self._squares += step * step * before * share
                self.mean += step * share

    def histogram(self, array: Array, bins: int) -> list[int]:
        """Of the array that these are of, in equal steps from `low` to `high`."""
        counts = np.zeros(bins, np.int64)
        for chunk, repeats in _chunks(array):
            # Halved, since the distance between two float64 may overflow.
            offsets = chunk[np.isfinite(chunk)] / 2 - self.low / 2
            shares = offsets / (self.high / 2 - self.low / 2 or 1)
            places = np.minimum((shares * bins).astype(np.intp), bins - 1)
            counts += np.bincount(places, minlength=bins) * repeats
        return list(counts.tolist())

    def __str__(self) -> str:
        parts = [f"from {self.low:.4g} to {self.high:.4g}"] * bool(self.finite)
        counts = {"NaN": self.nans, "infinite": self.infinities, "zero": self.zeros}
        return ", ".join(parts + [f"{count:,} {what}" for what, count in counts.items() if count])


def _chunks(array: Array) -> Iterator[tuple[Array, int]]:
    """Flat parts, each with how often it occurs. A broadcast constant is never expanded."""
    array = np.asarray(array)
    core = array[(..., *(slice(None if stride else 1) for stride in array.strides))]
    flat = core.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        yield flat[start : start + _CHUNK].astype(np.float64), array.size // flat.size
