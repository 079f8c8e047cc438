"""The attributes of a sliding window: strides, dilations and padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.ir import sizes
from headrace.ir.dtypes import Array, DType
from headrace.ir.op import Checker
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims, format_dims

Place = tuple[int, ...]


def padded_zeros(
    sliding: WindowAttributes, shape: Sequence[int], window: Sequence[int], dtype: DType
) -> tuple[Array, Iterator[tuple[Place, Array]]]:
    """Zeros of an input's shape, and for each place in the window a view of those that it meets."""
    widths = np.array([(0, 0), *sliding.widths(shape[1:-1], window), (0, 0)])
    padded = np.zeros(widths.sum(1) + shape, dtype)
    bare = WindowAttributes(sliding.strides, sliding.dilations, ((0, 0),) * sliding.rank)
    return padded[tuple(map(slice, widths[:, 0], widths[:, 0] + shape))], bare.taps(padded, window)


Padding: TypeAlias = Literal["same"] | tuple[tuple[int, int], ...]


@immutable
class WindowAttributes:
    """A window's strides, dilations and padding. "same" stays a word until the sizes are known."""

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

    def trimmed(
        self, space: Sequence[int], window: Sequence[int]
    ) -> tuple[WindowAttributes, tuple[int, ...]]:
        """The attributes and the window without the places that meet nothing but padding."""
        counts, padding, kept = self.output(Checker(), space, window), [], []
        axes: tuple[Any, ...] = (
            space,
            window,
            counts,
            self.strides,
            self.dilations,
            self.widths(space, window),
        )
        for size, length, count, stride, dilation, (before, after) in zip(*axes, strict=True):
            early = before - max(count - 1, 0) * stride  # of the last window, before the input
            late = (length - 1) * dilation + 1 - before - size  # of the first one, behind it
            head = min(max(early, 0) // dilation, length - 1)
            tail = min(max(min(late, after), 0) // dilation, length - 1 - head)
            padding.append((before - head * dilation, after - tail * dilation))
            kept.append(length - head - tail)
        return WindowAttributes(self.strides, self.dilations, tuple(padding)), tuple(kept)
