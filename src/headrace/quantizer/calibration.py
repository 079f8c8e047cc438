"""What the tensors around a graph's layers hold, on some of the user's data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from headrace.errors import DataError
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ops.linalg.matmul import MatMul
from headrace.quantizer.grids import Grid, Histogram, smoothing_for
from headrace.quantizer.layers import Layer, source_of

# How many times the median channel's peak makes a channel an outlier. Smoothing is free where the
# tensor is in floats anyway. Elsewhere it takes the tensor out of bytes, so it must gain more.
_OUTLYING, _FAR_OUTLYING = 4, 8


def smoothings(
    layers: Sequence[Layer], stored: Sequence[Tensor], batches: Iterable[Sequence[Array]]
) -> dict[Tensor, Array]:
    """The factors by channel for the layers' inputs that hold outliers.

    Each batch has the value of each layer's input.
    """
    peaks: dict[Tensor, Array] = {}
    for values in batches:
        for layer, value in zip(layers, values, strict=True):
            _require_finite(layer.input, value)
            own = abs(value).max(tuple(range(value.ndim - 1)), initial=0)
            peaks[layer.input] = np.maximum(peaks.get(layer.input, 0), own)
    in_bytes = dict.fromkeys(stored)
    costly = {x.input for x in layers if not isinstance(x.op, MatMul)}
    costly.update(x for x in peaks if source_of(x, in_bytes) in in_bytes)
    found = {
        x: smoothing_for(own, _FAR_OUTLYING if x in costly else _OUTLYING)
        for x, own in peaks.items()
    }
    return {x: factors for x, factors in found.items() if factors is not None}


class Calibration:
    """Statistics of the layers' inputs, and of the tensors that are `stored` in bytes.

    What a smoothed input comes from stays in floats, since one scale would not serve its channels.
    """

    def __init__(
        self, layers: Sequence[Layer], stored: Sequence[Tensor], smoothing: Mapping[Tensor, Array]
    ) -> None:
        self.stored, self.smoothing = dict.fromkeys(stored), smoothing
        for x in [source_of(x, self.stored) for x in smoothing]:
            self.stored.pop(x, None)
        self.examples: dict[Tensor, Array] = {}  # each layer's input in the first batch
        self._sums: dict[Tensor, Array] = {x.input: np.zeros(()) for x in layers}
        self._counts = dict.fromkeys(self._sums, 0)
        self._sources = {x: source_of(x, self.stored) for x in (*self._sums, *self.stored)}
        self._histograms = {x: Histogram() for x in self._sources.values()}
        self.tensors = list(self._sources)

    def add(self, values: Sequence[Array]) -> None:
        """One batch's values of `tensors`."""
        for x, value in zip(self.tensors, values, strict=True):
            _require_finite(x, value)
            if x in self._sums:
                self.examples.setdefault(x, value)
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


def _require_finite(x: Tensor, value: Array) -> None:
    if not np.isfinite(value).all():
        raise DataError(
            f"On this data '{x.name}' holds a NaN or an infinity, which has no level. "
            "Leave out such rows, or keep the layers around it in float."
        )
