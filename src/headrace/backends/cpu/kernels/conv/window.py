"""Depthwise convolution and pooling: vectors along the channels, several pixels at a time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.blocked_sum import BLOCK, blocked_sum
from headrace.backends.cpu.kernels.formula import Epilogue, Formula
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, Span
from headrace.backends.cpu.llvm.code import Pointer, Variable
from headrace.backends.cpu.llvm.values import Index, Value, larger, smaller
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.reduce.reduction import Reduce

_TASK_CHANNELS = 256
_MAX_PIXELS = 8
_SMALL_IMAGE = 10  # rows

# Whether a column of the input, counted from a tile's first, lies inside the image.
Presence: TypeAlias = Callable[[int], Value | bool]


class Axis(NamedTuple):
    """A sliding window's geometry along one axis."""

    size: Dim
    outputs: Dim
    window: int
    stride: int
    dilation: int
    padding: Dim  # before the first element

    def reach(self, pixels: int) -> int:
        """From the first element that some neighbouring outputs read, to their last."""
        return (pixels - 1) * self.stride + (self.window - 1) * self.dilation

    @property
    def is_unpadded(self) -> bool:
        """Whether every window is known to lie inside."""
        if not (isinstance(self.size, int) and isinstance(self.outputs, int)):
            return False
        return self.padding == 0 and self.reach(self.outputs) < self.size


def axes_of(
    sliding: WindowAttributes, space: Sequence[Dim], outputs: Sequence[Dim], window: Sequence[Dim]
) -> tuple[Axis, ...]:
    """The window's sizes must be known."""
    taps = [size for size in window if isinstance(size, int)]
    before = [pair[0] for pair in sliding.widths(space, taps)]
    return tuple(map(Axis, space, outputs, taps, sliding.strides, sliding.dilations, before))


@immutable
class Window(Kernel):
    """Depthwise convolution or pooling.

    Pointers: the images, any filter, the scalars of any prologue, then the epilogue's.
    The padding is never built: the rows and columns that fall into it are left out.
    """

    mode: Literal["depthwise_conv", "max_pool", "avg_pool"]
    dtype: DType
    images: Dim
    down: Axis
    along: Axis
    channels: Dim
    epilogue: Epilogue
    prologue: Formula | None = None  # from what the images hold to `dtype`

    @property
    def operands(self) -> Sequence[DType]:
        images, *scalars = self.prologue.inputs if self.prologue else [self.dtype]
        filter = [self.dtype] * (self.mode == "depthwise_conv")
        return images, *filter, *scalars, *self.epilogue.operands

    @property
    def grid(self) -> Dims:
        rows, blocks = self.down.outputs, ceil_divide(self.channels, _TASK_CHANNELS)
        return self.images, *((blocks, rows) if self._by_channels else (rows, blocks))

    @property
    def _by_channels(self) -> bool:
        """Threads share out a small image's channels, as they did in the product that made it."""
        return isinstance(self.down.size, int) and self.down.size <= _SMALL_IMAGE

    @property
    def cycles(self) -> Dim:
        each = self.down.window * self.along.window + self.epilogue.formula.cycles
        return self.images * self.down.outputs * self.along.outputs * self.channels * each // 8

    def task(self, scope: Scope, image: Index, *coordinates: Index) -> None:
        row, block = coordinates[::-1] if self._by_channels else coordinates
        down, channels = self.down, scope(self.channels)
        top, line = row * down.stride - scope(down.padding), scope(self.along.size) * channels
        plane = scope.pointers[0] + (image * scope(down.size) + top) * line
        self.write_row(
            scope,
            top,
            lambda tap: plane + tap * down.dilation * line,
            scope.block(block, _TASK_CHANNELS, self.channels),
            origin=(image * scope(down.outputs) + row) * scope(self.along.outputs) * channels,
        )

    def write_row(
        self,
        scope: Scope,
        top: Index,
        line_of: Callable[[Index], Pointer],
        own_channels: Span,
        origin: Index,
    ) -> None:
        """The outputs from `origin` on, whose windows start at the row `top` of their image."""
        code, along, channels = scope.code, self.along, scope(self.channels)
        first_tap, last_tap = taps_inside(scope, self.down, top)
        finishing = scope.pointers[-len(self.epilogue.operands) :]

        for pixel, pixels, present in self._pixel_tiles(scope):
            left = pixel * along.stride - scope(along.padding)
            lanes_at_most = code.target.lanes(self.dtype)
            for channel, lanes in scope.tiles(*own_channels, lanes_at_most, self.channels):
                start = code.constant(self._neutral, self.dtype, lanes)
                totals = [code.variable(start) for _ in range(pixels)]
                for tap in self._taps(scope, totals, first_tap, last_tap):
                    inputs = line_of(tap) + left * channels + channel
                    weights = self._weights(scope, tap, channel, lanes)
                    self._gather_row(scope, inputs, weights, totals, present)
                results = [total.value for total in totals]
                if self.mode == "avg_pool":
                    results = self._averaged(scope, results, last_tap - first_tap, left)
                corner = origin + pixel * channels + channel
                rows = [[result] for result in results]
                self.epilogue.store_tile(code, finishing, rows, corner, channels, channel)

    def _taps(
        self, scope: Scope, totals: Sequence[Variable], first: Index, last: Index
    ) -> Iterator[Index]:
        """The loop over a window's rows."""
        if self.mode == "max_pool" or self.down.window * self.along.window <= BLOCK:
            return scope.code.range(first, last)
        rows = blocked_sum(scope.code, totals, [last - first], self.along.window)
        return (first + row for (row,) in rows)

    @property
    def _neutral(self) -> float:
        return Reduce("max", None).neutral(self.dtype) if self.mode == "max_pool" else 0

    def _weights(self, scope: Scope, tap: Index, channel: Index, lanes: int) -> list[Value]:
        if self.mode != "depthwise_conv":
            return []
        width, channels = self.along.window, scope(self.channels)
        row = scope.pointers[1] + tap * width * channels + channel
        return [(row + i * channels).load(lanes) for i in range(width)]

    def _gather_row(
        self,
        scope: Scope,
        inputs: Pointer,
        weights: list[Value],
        totals: list[Variable],
        present: Presence,
    ) -> None:
        """Loads each input of one row once, and adds it to all the pixels that see it."""
        along, lanes = self.along, totals[0].value.lanes
        scalars = [
            x.load() for x in scope.pointers[1 + bool(weights) : -len(self.epilogue.operands)]
        ]
        uses = sorted(
            (pixel * along.stride + tap * along.dilation, pixel, tap)
            for pixel in range(len(totals))
            for tap in range(along.window)
        )
        for column, group in itertools.groupby(uses, key=lambda use: use[0]):
            with scope.code.when(present(column)):
                x = (inputs + column * scope(self.channels)).load(lanes)
                if self.prologue:
                    (x,) = self.prologue.apply(scope.code, [x, *scalars], lanes)
                for _, pixel, tap in group:
                    total = totals[pixel]
                    if weights:
                        total.value = x.fma(weights[tap], total.value)
                    else:
                        largest = self.mode == "max_pool"
                        total.value = total.value.maximum(x) if largest else total.value + x

    def _averaged(self, scope: Scope, sums: list[Value], rows: Index, left: Index) -> list[Value]:
        means = []
        for pixel, total in enumerate(sums):
            first, last = taps_inside(scope, self.along, left + pixel * self.along.stride)
            means.append(total / scope.code.value(rows * (last - first)).cast(self.dtype))
        return means

    def _pixel_tiles(self, scope: Scope) -> Iterator[tuple[Index, int, Presence]]:
        """Covers a row of the output with (first pixel, pixels, which columns are there)."""
        size, outputs, _, stride, _, padding = along = self.along
        most = max(min(_MAX_PIXELS, scope.code.target.registers - 2 - along.window), 1)
        if not (isinstance(size, int) and isinstance(outputs, int) and isinstance(padding, int)):
            yield from self._unknown_pixel_tiles(scope, most)
            return
        count = -(-outputs // most)
        width = -(-outputs // max(count, 1))

        def form(pixel: int) -> tuple[int, tuple[bool, ...]]:
            pixels, left = min(width, outputs - pixel), pixel * stride - padding
            return pixels, tuple(0 <= left + i < size for i in range(along.reach(pixels) + 1))

        # Tiles that meet the border alike share their code, and test nothing in the run.
        for (pixels, inside), group in itertools.groupby(range(0, outputs, width or 1), key=form):
            starts = list(group)
            for pixel in scope.code.range(starts[0], starts[-1] + 1, width):
                yield pixel, pixels, inside.__getitem__

    def _unknown_pixel_tiles(
        self, scope: Scope, most: int
    ) -> Iterator[tuple[Index, int, Presence]]:
        code, along = scope.code, self.along
        size, outputs = scope(along.size), scope(along.outputs)
        pixel = code.variable(0)
        for _ in code.repeat_while(lambda: pixel.value < outputs):
            first = pixel.value
            left = first * along.stride - scope(along.padding)
            interior = (left >= 0) & (left + along.reach(most) < size) & (first + most <= outputs)
            with code.when(interior):
                yield first, most, lambda column: True
            with code.when(~interior):
                yield first, 1, functools.partial(_is_inside, left, size)
            pixel.value = first + interior.select(first.like(most), first.like(1))


def _is_inside(left: Value, size: Index, column: int) -> Value:
    return (left + column >= 0) & (left + column < size)


def taps_inside(scope: Scope, axis: Axis, start: Index) -> tuple[Index, Index]:
    """The range of a window's taps that fall inside the image, if it starts at `start`."""

    def taps_before(distance: Index) -> Index:
        return smaller((larger(distance, 0) + axis.dilation - 1) // axis.dilation, axis.window)

    if axis.is_unpadded:
        return 0, axis.window
    return taps_before(0 - start), taps_before(scope(axis.size) - start)
