"""Ops that slide a window over the middle axes of [batch, ..., channels]: convolution, pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.graph import sizes
from headrace.graph.dtypes import FLOATS, REALS, Array
from headrace.graph.op import Checker, Op
from headrace.graph.sizes import Dim
from headrace.graph.types import Dims, TensorType, format_dims
from headrace.ops.products import widened
from headrace.ops.reductions import Reduce

if TYPE_CHECKING:
    from headrace.ops.backward import Backward
    from headrace.ops.tensor import Tensor

Padding: TypeAlias = Literal["same"] | tuple[tuple[int, int], ...]


@immutable
class Sliding:
    """How a window moves. "same" stays a word, since its widths depend on the run's sizes."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding

    @property
    def rank(self) -> int:
        return len(self.strides)

    def extents(self, window: Sequence[Dim]) -> Dims:
        return tuple((size - 1) * gap + 1 for size, gap in zip(window, self.dilations, strict=True))

    def widths(self, space: Sequence[Dim], window: Sequence[Dim]) -> tuple[tuple[Dim, Dim], ...]:
        """The padding before and after each axis. Where "same" is uneven, the end gets more."""
        if self.padding != "same":
            return self.padding
        totals = (
            sizes.maximum((sizes.ceil_divide(size, stride) - 1) * stride + extent - size, 0)
            for size, stride, extent in zip(space, self.strides, self.extents(window), strict=True)
        )
        return tuple((total // 2, total - total // 2) for total in totals)

    def output(self, check: Checker, space: Sequence[Dim], window: Sequence[Dim]) -> Dims:
        def problem() -> str:
            return f"a window of {format_dims(window)} does not fit sizes of {format_dims(space)}."

        for size in window:
            check.at_least(size, 1, problem)
        if self.padding == "same":
            return tuple(map(sizes.ceil_divide, space, self.strides))
        result = []
        for size, stride, extent, pair in zip(
            space, self.strides, self.extents(window), self.padding, strict=True
        ):
            room = size + sum(pair) - extent + stride
            check.at_least(room, 0, problem)
            result.append(sizes.maximum(room // stride, 0))
        return tuple(result)

    def taps(
        self, x: Array, window: Sequence[int], fill: float = 0
    ) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each place in the window, the elements that it meets, in the output's shape."""
        space = x.shape[1:-1]
        counts = np.array(self.output(Checker(), space, window))
        widths = np.array([(0, 0), *self.widths(space, window), (0, 0)])
        padded = np.pad(x, widths, constant_values=np.array(fill, x.dtype)) if widths.any() else x
        for place in np.ndindex(*window):
            starts = np.multiply(place, self.dilations)
            cuts = map(slice, starts, starts + counts * self.strides, self.strides)
            yield place, padded[(slice(None), *cuts)]


@immutable
class Conv(Op):
    """The filter is [*window, channels / groups, outputs]."""

    sliding: Sliding
    groups: int = 1
    name = "conv"

    def infer(self, check: Checker, x: TensorType, filter: TensorType) -> TensorType:
        def problem() -> str:
            groups = f" in {self.groups} groups" if self.groups > 1 else ""
            return f"the channels of {x} do not fit the filter {filter}{groups}."

        check.same_dtype(x, filter)
        check.kind(x, REALS)
        batch, *space, channels = check.rank(x, self.sliding.rank + 2)
        *window, inputs, outputs = check.rank(filter, self.sliding.rank + 2, "the filter")
        check.equal(channels, inputs * self.groups, problem)
        check.equal(outputs // self.groups * self.groups, outputs, problem)
        return x.with_dims((batch, *self.sliding.output(check, space, window), outputs))

    def evaluate(self, x: Array, filter: Array) -> Array:
        *window, inputs, outputs = filter.shape
        weights = widened(filter).reshape(*window, inputs, self.groups, outputs // self.groups)
        total = np.zeros((), weights.dtype)
        for place, part in self.sliding.taps(widened(x), window):
            pixels = part.reshape(math.prod(part.shape[:-1]), self.groups, inputs)
            total = total + pixels.swapaxes(0, 1) @ weights[place].swapaxes(0, 1)
        return total.swapaxes(0, 1).reshape(*part.shape[:-1], outputs).astype(x.dtype, copy=False)

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, filter: Tensor) -> Tensor:
        return b.through_conv(self, dy, x, filter)


@immutable
class DepthwiseConv(Op):
    """The filter is [*window, channels, multiplier]; each channel gives `multiplier` outputs."""

    sliding: Sliding
    name = "depthwise_conv"

    def infer(self, check: Checker, x: TensorType, filter: TensorType) -> TensorType:
        check.same_dtype(x, filter)
        check.kind(x, FLOATS)
        batch, *space, channels = check.rank(x, self.sliding.rank + 2)
        *window, inputs, multiplier = check.rank(filter, self.sliding.rank + 2, "the filter")
        channels = check.equal(
            channels, inputs, lambda: f"the channels of {x} do not fit the filter {filter}."
        )
        space_out = self.sliding.output(check, space, window)
        return x.with_dims((batch, *space_out, channels * multiplier))

    def evaluate(self, x: Array, filter: Array) -> Array:
        weights = widened(filter)
        total = np.zeros((), weights.dtype)
        for place, part in self.sliding.taps(widened(x), filter.shape[:-2]):
            total = total + part[..., None] * weights[place]
        return total.reshape(*total.shape[:-2], math.prod(total.shape[-2:])).astype(x.dtype)

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, filter: Tensor) -> Tensor:
        return b.through_conv(self, dy, x, filter)


@immutable
class Pool(Op):
    """Padding takes no part: it is never the largest, and a mean does not count it."""

    name: Literal["max_pool", "avg_pool"]
    window: tuple[int, ...]
    sliding: Sliding

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        check.kind(x, REALS if self.name == "max_pool" else FLOATS)
        batch, *space, channels = check.rank(x, self.sliding.rank + 2)
        return x.with_dims((batch, *self.sliding.output(check, space, self.window), channels))

    def evaluate(self, x: Array) -> Array:
        if self.name == "avg_pool":
            return np.asarray(self._sums(widened(x)) / self.counts(x.shape), x.dtype)
        lowest = Reduce("max", None).neutral(x.dtype)
        largest = np.array(lowest, x.dtype)
        for _, part in self.sliding.taps(x, self.window, lowest):
            largest = np.maximum(largest, part)
        return largest

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return b.unpool(self, dy, x, y)

    def counts(self, shape: Sequence[int]) -> Array:
        """How many elements of such an input each window holds."""
        return self._sums(np.ones((1, *shape[1:-1], 1), np.float32))

    def _sums(self, x: Array) -> Array:
        return np.asarray(sum(part for _, part in self.sliding.taps(x, self.window)))
