"""What the tensors around a graph's layers hold, on some of the user's data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.errors import DataError
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ops.linalg.matmul import MatMul
from headrace.quantizer.grids import Grid, Histogram, smoothing_for
from headrace.quantizer.layers import Layer, source_of


class Calibration:
    """Statistics of the layers' inputs, and of the tensors that are `stored` in bytes."""

    def __init__(self, layers: Sequence[Layer], stored: Sequence[Tensor]) -> None:
        self.stored = dict.fromkeys(stored)
        self.examples: dict[Tensor, Array] = {}  # each layer's input in the first batch
        self._sums: dict[Tensor, Array] = {x.input: np.zeros(()) for x in layers}
        self._counts = dict.fromkeys(self._sums, 0)
        self._sources = {x: source_of(x, self.stored) for x in (*self._sums, *stored)}
        self._histograms = {x: Histogram() for x in self._sources.values()}
        self.smoothing: dict[Tensor, Array] = {}
        windowed = {x.input for x in layers if not isinstance(x.op, MatMul)}
        self._smoothed = {x for x, y in self._sources.items() if y not in self.stored} - windowed
        self.tensors = list(self._sources)

    def add(self, values: Sequence[Array]) -> None:
        """One batch's values of `tensors`."""
        for x, value in zip(self.tensors, values, strict=True):
            if not np.isfinite(value).all():
                raise DataError(
                    f"On this data '{x.name}' holds a NaN or an infinity, which has no level. "
                    "Leave out such rows, or keep the layers around it in float."
                )
            if x in self._sums and x not in self.examples:
                self.examples[x] = value
                if x in self._smoothed and (factors := smoothing_for(value)) is not None:
                    self.smoothing[x] = factors
            if x in self.smoothing:
                value = value * self.smoothing[x]
            if x in self._histograms:
                self._histograms[x].add(value)
            if x in self._sums:
                self._sums[x] = self._sums[x] + value.sum(tuple(range(value.ndim - 1)), float)
                self._counts[x] += value.size // value.shape[-1]

    def shared(self) -> list[Tensor]:
        """The tensors with several readers that only move the levels of one in bytes."""
        return [x for x, y in self._sources.items() if x is not y and len(x.readers) > 1]

    def grid(self, x: Tensor) -> Grid:
        """One for all tensors that only move the same levels."""
        return self._histograms[self._sources[x]].grid

    def mean(self, x: Tensor) -> Array:
        """By channel."""
        return self._sums[x] / max(self._counts[x], 1)
