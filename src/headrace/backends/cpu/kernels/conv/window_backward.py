"""The backward kernels of pooling and of depthwise convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.blocked_sum import BLOCK
from headrace.backends.cpu.kernels.conv.window import Axis, taps_inside
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, Span, vectors
from headrace.backends.cpu.llvm.code import Pointer, Variable
from headrace.backends.cpu.llvm.values import Index, Value, larger, smaller
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide, product
from headrace.ir.types import Dims

Mode: TypeAlias = Literal["backward_data", "backward_filter", "max_unpool", "avg_unpool"]

_TASK_CHANNELS = 128
_VECTORS = 4  # of the incoming gradient, which stay in registers for a whole window


class _Spot(NamedTuple):
    """Where one vector of channels lies, in a tensor of each shape, for one tap of one window."""

    input: Index
    result: Index
    filter: Index


@immutable
class WindowBackward(Kernel):
    """The VJP of a window kernel. Pointers: the output, the incoming gradient, then by its mode:

    the filter for "backward_data", the images for "backward_filter", and the images and their
    pooling for "max_unpool". "backward_filter" gives one filter for each of the `parts` of each
    image. Otherwise a task has an image's channels to itself, since windows overlap.
    """

    mode: Mode
    dtype: DType
    images: Dim
    axes: tuple[Axis, ...]
    channels: Dim
    pixels: Dim  # of one image of the gradient
    parts: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return (self.dtype,) * {"avg_unpool": 2, "max_unpool": 4}.get(self.mode, 3)

    @property
    def grid(self) -> Dims:
        return self.images, self.parts, ceil_divide(self.channels, _TASK_CHANNELS)

    @property
    def cycles(self) -> Dim:
        each = product(axis.outputs * axis.window for axis in self.axes)
        return self.images * self.channels * each // 4

    def task(self, scope: Scope, image: Index, part: Index, block: Index) -> None:
        channels = scope.block(block, _TASK_CHANNELS, self.channels)
        if self.mode == "backward_filter":
            self._into_filter(scope, image, part, channels)
        else:
            self._into_image(scope, image, channels)

    def _into_filter(self, scope: Scope, image: Index, part: Index, channels: Span) -> None:
        taps = math.prod(axis.window for axis in self.axes)
        filter = scope.pointers[0] + (image * scope(self.parts) + part) * taps * scope(
            self.channels
        )
        for tap in scope.code.range(0, taps):
            self._clear(scope, filter + tap * scope(self.channels), *channels)
        own, outputs = scope.with_pointers([filter, *scope.pointers[1:]]), self._outputs
        first, count = scope.block(part, BLOCK, self.pixels)
        for pixel in scope.code.range(first, first + count) if self.pixels != 0 else ():
            self._pixel(own, image, scope.unravel(pixel, outputs), channels)

    def _into_image(self, scope: Scope, image: Index, channels: Span) -> None:
        code, first, sizes = scope.code, self.axes[0], [axis.size for axis in self.axes]
        cleared = code.variable(0)

        def clear_until(stop: Index) -> None:
            """Rows are cleared just before they are added to, so that they are then in cache."""
            for row in code.range(cleared.value, stop):
                for rest in scope.nest(sizes[1:]):
                    pixel = scope.ravel((image, row, *rest), (self.images, *sizes))
                    self._clear(scope, scope.pointers[0] + pixel * scope(self.channels), *channels)
            cleared.value = larger(cleared.value, stop)

        for row in code.range(0, scope(first.outputs)):
            reached = row * first.stride - scope(first.padding) + first.reach(1) + 1
            clear_until(smaller(reached, scope(first.size)))
            for rest in scope.nest(self._outputs[1:]):
                self._pixel(scope, image, (row, *rest), channels)
        clear_until(scope(sizes[0]))

    @property
    def _outputs(self) -> Dims:
        return tuple(axis.outputs for axis in self.axes)

    def _pixel(self, scope: Scope, image: Index, place: Sequence[Index], channels: Span) -> None:
        width = _VECTORS * scope.code.target.lanes(self.dtype)
        for channel, count in scope.tiles(*channels, width, self.channels):
            self._window(scope, image, place, channel, count)

    def _clear(self, scope: Scope, pixel: Pointer, first: Index, count: Index) -> None:
        most = scope.code.target.lanes(self.dtype)
        for at, lanes in scope.tiles(first, count, most, self.channels):
            (pixel + at).store(scope.code.constant(0, self.dtype, lanes))

    def _window(
        self, scope: Scope, image: Index, place: Sequence[Index], channel: Index, count: int
    ) -> None:
        code, axes, channels = scope.code, self.axes, scope(self.channels)
        outputs, sizes, windows = (
            [getattr(x, n) for x in axes] for n in ("outputs", "size", "window")
        )
        starts = [
            at * axis.stride - scope(axis.padding) for at, axis in zip(place, axes, strict=True)
        ]
        ranges = [taps_inside(scope, axis, start) for axis, start in zip(axes, starts, strict=True)]
        result = scope.ravel((image, *place), (self.images, *outputs)) * channels + channel
        parts = vectors(count, code.target.lanes(self.dtype))
        shares = [
            code.variable(self._share(scope, (scope.pointers[1] + result + at).load(lanes), ranges))
            for at, lanes in parts
        ]
        for tap in code.nest([last for _, last in ranges], [first for first, _ in ranges]):
            met = [start + i * x.dilation for start, i, x in zip(starts, tap, axes, strict=True)]
            input = scope.ravel((image, *met), (self.images, *sizes)) * channels + channel
            filter = scope.ravel(tap, windows) * channels + channel
            for (at, _), share in zip(parts, shares, strict=True):
                self._add(scope.pointers, _Spot(input + at, result + at, filter + at), share)

    def _share(self, scope: Scope, dy: Value, ranges: Sequence[tuple[Index, Index]]) -> Value:
        if self.mode != "avg_unpool":
            return dy
        count: Index = 1
        for first, last in ranges:
            count = count * (last - first)
        return dy / scope.code.value(count).cast(self.dtype)

    def _add(self, pointers: Sequence[Pointer], at: _Spot, share: Variable) -> None:
        (output, _, *others), dy = pointers, share.value
        target = output + (at.filter if self.mode == "backward_filter" else at.input)
        total, lanes = target.load(dy.lanes), dy.lanes
        if self.mode == "avg_unpool":
            target.store(total + dy)
        elif self.mode == "max_unpool":
            wins = (others[0] + at.input).load(lanes).equals((others[1] + at.result).load(lanes))
            target.store(total + wins.select(dy, dy.like(0)))
            share.value = wins.select(dy.like(0), dy)
        else:
            factor = others[0] + (at.input if self.mode == "backward_filter" else at.filter)
            target.store(factor.load(lanes).fma(dy, total))
