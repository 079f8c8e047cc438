"""The gradients of convolution and pooling, as a sum over the places in the window."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from headrace.errors import UnsupportedError
from headrace.ops import maths
from headrace.ops.joining import size_operand

if TYPE_CHECKING:
    from headrace.ops.backward import Backward
    from headrace.ops.tensor import Tensor
    from headrace.ops.windows import Sliding

Place: TypeAlias = tuple[int, ...]


class Taps:
    """For each place in the window, the part of the padded input that it meets."""

    def __init__(
        self, b: Backward, sliding: Sliding, x: Tensor, y: Tensor, window: Sequence[int | None]
    ) -> None:
        self._b, self._sliding, self._x = b, sliding, x
        self._window = tuple(size for size in window if size is not None)
        if len(self._window) != sliding.rank:
            raise UnsupportedError("its gradient needs a window whose sizes the graph declares.")
        self._counts = [b.size(y, axis + 1) for axis in range(sliding.rank)]
        self._widths = [self._padding(axis) for axis in range(sliding.rank)]

    def _padding(self, axis: int) -> tuple[int | Tensor, int | Tensor]:
        sliding = self._sliding
        if sliding.padding != "same":
            return sliding.padding[axis]
        extent = (self._window[axis] - 1) * sliding.dilations[axis] + 1
        spare = (self._counts[axis] - 1) * sliding.strides[axis] + extent
        spare = spare - self._b.size(self._x, axis + 1)
        total = max(spare, 0) if isinstance(spare, int) else maths.maximum(spare, 0)
        return total // 2, total - total // 2

    def _keys(self) -> Iterator[tuple[Place, tuple[slice, ...]]]:
        strides, dilations = self._sliding.strides, self._sliding.dilations
        for place in np.ndindex(*self._window):
            axes = zip(map(operator.mul, place, dilations), self._counts, strides, strict=True)
            cuts = (slice(start, start + count * step, step) for start, count, step in axes)
            yield place, (slice(None), *cuts)

    def _padded(self, x: Tensor, fill: float = 0) -> Tensor:
        flat = [0, 0, *(width for pair in self._widths for width in pair), 0, 0]
        widths = self._b.reshape(size_operand(x.graph, flat), [-1, 2])
        return self._b.pad(x, widths, value=fill)

    def parts(self, x: Tensor, fill: float = 0) -> dict[Place, Tensor]:
        padded = self._padded(x, fill)
        return {place: padded[key] for place, key in self._keys()}

    def gathered(self, share: Callable[[Place], Tensor]) -> Tensor:
        """The input's gradient, from that of each part."""
        total = self._padded(self._b.zeros_like(self._x))
        for place, key in self._keys():
            total = self._b.add_at(total, key, share(place))
        inside = (
            slice(before, before + self._b.size(self._x, axis + 1))
            for axis, (before, _) in enumerate(self._widths)
        )
        return total[(slice(None), *inside)]


def of_conv(b: Backward, taps: Taps, groups: int, dy: Tensor, x: Tensor, filter: Tensor) -> Tensor:
    inputs, outputs = b.size(filter, -2), b.size(filter, -1) // groups

    def by_group(tensor: Tensor, channels: int | Tensor) -> Tensor:
        """[groups, pixels, channels]."""
        pixels = b.prod(b.shape(dy)[:-1])
        return b.permute_dims(b.reshape(tensor, [pixels, groups, channels]), [1, 0, 2])

    incoming = by_group(dy, outputs)
    if b.index == 1:
        each = [by_group(part, inputs).mT @ incoming for part in taps.parts(x).values()]
        return b.reshape(b.permute_dims(b.stack(each), [0, 2, 1, 3]), b.shape(filter))
    part_shape = b.concat([b.shape(dy)[:-1], b.shape(x)[-1:]])

    def share(place: Place) -> Tensor:
        weights = b.permute_dims(b.reshape(filter[place], [inputs, groups, outputs]), [1, 2, 0])
        return b.reshape(b.permute_dims(incoming @ weights, [1, 0, 2]), part_shape)

    return taps.gathered(share)


def of_depthwise(
    b: Backward, taps: Taps, rank: int, dy: Tensor, x: Tensor, filter: Tensor
) -> Tensor:
    incoming = b.reshape(dy, b.concat([b.shape(dy)[:-1], b.shape(filter)[-2:]]))
    if b.index == 0:
        return taps.gathered(lambda place: b.sum(incoming * filter[place], -1))
    each = [b.sum(part[..., None] * incoming, range(rank + 1)) for part in taps.parts(x).values()]
    return b.reshape(b.stack(each), b.shape(filter))


def of_avg_pool(b: Backward, taps: Taps, dy: Tensor, x: Tensor) -> Tensor:
    present = b.zeros_like(x)[:1, ..., :1] + 1
    each = dy / functools.reduce(operator.add, taps.parts(present).values())
    return taps.gathered(lambda place: each)


def of_max_pool(b: Backward, taps: Taps, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The first of a window's largest gets it all."""
    left, shares = dy, {}
    for place, part in taps.parts(x, np.nan).items():  # padding equals nothing
        is_largest = maths.equal(part, y)
        shares[place], left = maths.where(is_largest, left, 0), maths.where(is_largest, 0, left)
    return taps.gathered(shares.__getitem__)
