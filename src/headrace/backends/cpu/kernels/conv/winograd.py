"""A convolution with up to four times fewer multiplications, by Winograd's method.

The output is cut into small patches. A task takes some patches' inputs to the points of
`cook_toom.py`, does one matrix product for each point, and takes the sums back to pixels. All of
that stays in its thread's workspace. A result that `winograd_guard.py` doubts is summed directly.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.blocked_sum import blocked_sum
from headrace.backends.cpu.kernels.conv.cook_toom import Scheme
from headrace.backends.cpu.kernels.conv.window import Axis
from headrace.backends.cpu.kernels.conv.winograd_guard import Levels, is_doubtful
from headrace.backends.cpu.kernels.formula import Epilogue
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes, PanelRow, microkernel
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, horizontal_reduce, vectors
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir.dtypes import FLOAT32, Array, DType
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims

LINE = 16  # float32 elements in a cache line
_CHAINS = 4  # independent sums of a direct result, to hide the latency of each addition


class Patching(NamedTuple):
    """The tiling of a Winograd convolution."""

    schemes: tuple[Scheme, Scheme]  # down and along
    rows: int  # the patches of a tile of sums
    columns: int
    task_patches: int  # a multiple of `rows`
    task_columns: int
    by_columns: bool  # whether threads share out the weights, rather than the patches
    panels: int = 1  # of a tile; more where the weights are packed for narrower vectors

    @property
    def points(self) -> int:
        return self.schemes[0].points * self.schemes[1].points

    def plane(self, width: int) -> int:
        """The elements of one point. The spare line keeps planes off each other's cache sets."""
        return (math.ceil(self.task_patches * width / LINE) | 1) * LINE

    def workspace_bytes(self, types: GemmTypes, channels: int) -> int:
        inputs = (self.points * self.plane(channels) + channels) * types.left.itemsize
        return inputs + self.points * self.plane(self.columns) * types.sums.itemsize


class _Planes(NamedTuple):
    """A row of `width` elements for each point and patch."""

    start: Pointer
    stride: int  # between points
    width: int

    def row(self, point: Index, patch: Index) -> Pointer:
        return self.start + point * self.stride + patch * self.width


@immutable
class Winograd(Kernel):
    """Winograd convolution. Pointers: the images, the filter three times, then the epilogue's.

    The filter is given at the points in packed panels, as `FilterScales`, and column by column.
    """

    types: GemmTypes  # of the products at the points
    down: Axis
    along: Axis
    channels: int
    columns: int
    patching: Patching
    patches: Dims  # images, down and along
    patch_count: Dim
    epilogue: Epilogue
    uses_workspace = True

    @property
    def operands(self) -> Sequence[DType]:
        return (*[FLOAT32] * 4, *self.epilogue.operands)

    @property
    def type_summary(self) -> str:
        return self.types.summary

    @property
    def grid(self) -> Dims:
        patches = ceil_divide(self.patch_count, self.patching.task_patches)
        columns = ceil_divide(self.columns, self.patching.task_columns)
        return (columns, patches) if self.patching.by_columns else (patches, columns)

    @property
    def cycles(self) -> Dim:
        return self.patch_count * self.patching.points * self.channels * self.columns // 16

    def task(self, scope: Scope, *blocks: Index) -> None:
        code, patching = scope.code, self.patching
        patch_block, column_block = blocks[::-1] if patching.by_columns else blocks
        first, count = scope.block(patch_block, patching.task_patches, self.patch_count)
        own_columns = scope.block(column_block, patching.task_columns, self.columns)
        types, channels, columns = self.types, self.channels, patching.columns
        inputs = _Planes(scope.workspace(types.left), patching.plane(channels), channels)
        start = code.pointer(inputs.row(patching.points, 0).address, types.sums)
        sums = _Planes(start, patching.plane(columns), columns)
        padding = code.pointer(sums.row(patching.points, 0).address, self.operands[0])
        self._write_padding(scope, padding)
        thresholds = code.scratch(FLOAT32, patching.task_patches)

        # The last patch is repeated to fill its tile.
        filled = (count + patching.rows - 1) // patching.rows * patching.rows
        for patch in code.range(0, filled):
            position = first + smaller(patch, count - 1)
            levels = self._levels(scope)
            self._to_points(scope, position, inputs, patch, padding, levels)
            if levels:
                thresholds[patch] = levels.threshold
        for column, width in scope.tiles(*own_columns, patching.columns, self.columns):
            panel = scope.pointers[1] + column * (patching.points * self.channels)
            self._multiply(code, inputs, panel, sums, filled, width)
            for patch in code.range(0, count):
                self._to_pixels(code, sums, patch, width)
                own = sums._replace(start=sums.row(0, patch))
                self._finish(
                    scope, first + patch, own, (column, width), thresholds + patch, padding
                )

    def _write_padding(self, scope: Scope, pixel: Pointer) -> None:
        pixel.clear(self.channels)

    def _levels(self, scope: Scope) -> Levels | None:
        """What measures one patch for the guard."""
        return Levels(scope.code, scope.pointers[2], self.channels)

    def _corner(self, scope: Scope, position: Index) -> tuple[Index, Index, Index]:
        """A patch's image, and the row and column of its first output."""
        image, row, column = scope.unravel(position, self.patches)
        down, along = self.patching.schemes
        return image, row * down.outputs, column * along.outputs

    def _pixel(
        self, scope: Scope, image: Index, row: Index, column: Index, padding: Pointer
    ) -> tuple[Pointer, Value]:
        """A pixel of the padded image, and whether it is no padding."""
        code, height, width = scope.code, scope(self.down.size), scope(self.along.size)
        y = code.value(row - scope(self.down.padding))
        x = code.value(column - scope(self.along.padding))
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        there = scope.pointers[0] + ((image * height + y) * width + x) * self.channels
        return code.pointer(inside.select(there.address, padding.address), padding.dtype), inside

    def _to_points(
        self,
        scope: Scope,
        position: Index,
        inputs: _Planes,
        patch: Index,
        padding: Pointer,
        levels: Levels | None,
    ) -> None:
        code, (down, along) = scope.code, self.patching.schemes
        image, top, left = self._corner(scope, position)
        for i in code.range(0, down.points):
            columns = (left + j for j in range(along.points))
            row = (self._pixel(scope, image, top + i, column, padding) for column in columns)
            sources, inside = zip(*row, strict=True)
            if levels:
                levels.measure(sources, inside)
            targets = [inputs.row(i * along.points + j, patch) for j in range(along.points)]
            _transform(code, along.of_inputs, sources, targets, self.channels)
        for j in code.range(0, along.points if down.points > 1 else 0):
            rows = [inputs.row(i * along.points + j, patch) for i in range(down.points)]
            _transform(code, down.of_inputs, rows, rows, self.channels)

    def _multiply(
        self, code: Code, inputs: _Planes, panel: Pointer, sums: _Planes, patches: Index, width: int
    ) -> None:
        patching, panel_width = self.patching, self.patching.columns // self.patching.panels
        block, depth = self.channels * panel_width, patching.points * self.channels
        # While a point's weights are in use, each tile fetches its share of the next point's.
        share = math.ceil(panel_width * patching.rows / patching.task_patches)

        each = self.types.depth_per_lane
        steps = self.channels // each

        def step(weights: Pointer, tile: Index, k: Index) -> tuple[Index, Pointer]:
            for index, line in itertools.product(range(patching.panels), range(0, share, LINE)):
                following = weights + (index * depth * panel_width + block)
                (following + ((tile * steps + k) * share + line) * each).prefetch()
            row = weights + k * (panel_width * each)
            if patching.panels > 1:
                row = PanelRow(row, width, panel_width, panel_width * depth)
            return k * each, row

        for point in code.range(0, patching.points):
            for first in code.range(0, patches, patching.rows):
                lines = [inputs.row(point, first + i) for i in range(patching.rows)]
                own = functools.partial(step, panel + point * block, first // patching.rows)
                tile = microkernel(code, self.types, lines, width, [steps], own)
                for i, totals in enumerate(tile):
                    sums.row(point, first + i).store_all(totals)

    def _to_pixels(self, code: Code, sums: _Planes, patch: Index, width: int) -> None:
        """In place: each pixel takes the row of the point with its coordinates."""
        down, along = self.patching.schemes
        for j in code.range(0, along.points if down.points > 1 else 0):
            rows = [sums.row(i * along.points + j, patch) for i in range(down.points)]
            _transform(code, down.to_outputs, rows, rows, width)
        for i in code.range(0, down.outputs if along.points > 1 else 0):
            rows = [sums.row(i * along.points + j, patch) for j in range(along.points)]
            _transform(code, along.to_outputs, rows, rows, width)

    def _finish(
        self,
        scope: Scope,
        position: Index,
        sums: _Planes,
        columns: tuple[Index, int],
        threshold: Pointer,
        padding: Pointer,
    ) -> None:
        """Stores the results of the patch at which `sums` start."""
        code, (down, along), (column, _) = scope.code, self.patching.schemes, columns
        image, top, left = self._corner(scope, position)
        height, length = scope(self.down.outputs), scope(self.along.outputs)
        finishing = scope.pointers[-len(self.epilogue.operands) :]
        for i in code.range(0, smaller(height - top, down.outputs)):
            for j in code.range(0, smaller(length - left, along.outputs)):
                row, place = sums.row(i * along.points + j, 0), (image, top + i, left + j)
                totals = [self._results(scope, row, place, columns, threshold, padding)]
                corner = ((image * height + top + i) * length + left + j) * self.columns + column
                self.epilogue.store_tile(code, finishing, totals, corner, 0, column)

    def _results(
        self,
        scope: Scope,
        row: Pointer,
        place: Sequence[Index],
        columns: tuple[Index, int],
        threshold: Pointer,
        padding: Pointer,
    ) -> list[Value]:
        """Those of one pixel, with the doubtful ones mended."""
        code, (column, width), least = scope.code, columns, threshold.load()
        parts, scales = vectors(width, _lanes(code)), scope.pointers[2] + self.channels + column
        doubts = (is_doubtful((row + at).load(n), least, scales + at).any() for at, n in parts)
        with code.when(functools.reduce(operator.or_, doubts), rarely=True):
            for k in code.range(0, width):
                with code.when(is_doubtful(row[k], least, scales + k), rarely=True):
                    row[k] = self._direct(scope, place, column + k, padding)
        return row.load_all(parts)

    def _direct(
        self, scope: Scope, place: Sequence[Index], column: Index, padding: Pointer
    ) -> Value:
        """One result, as the plain sum over its window."""
        code, (image, top, left), lanes = scope.code, place, _lanes(scope.code)
        window = self.down.window, self.along.window
        sums = [code.variable(code.constant(0, FLOAT32, lanes)) for _ in range(_CHAINS)]
        for i, j in blocked_sum(code, sums, window, math.ceil(self.channels / (_CHAINS * lanes))):
            pixel, _ = self._pixel(scope, image, top + i, left + j, padding)
            tap = (column * window[0] + i) * window[1] + j
            weights = scope.pointers[3] + tap * self.channels
            for start, count in code.tiles(self.channels, _CHAINS * lanes):
                for total, (at, n) in zip(sums, vectors(count, lanes), strict=False):
                    x, weight = ((p + start + at).load(n).widened(lanes) for p in (pixel, weights))
                    total.value = x.fma(weight, total.value)
        return horizontal_reduce(
            functools.reduce(operator.add, (x.value for x in sums)), operator.add
        )


def _lanes(code: Code) -> int:
    return code.target.lanes(FLOAT32)


def _transform(
    code: Code, matrix: Array, sources: Sequence[Pointer], targets: Sequence[Pointer], width: int
) -> None:
    """Each target row becomes a weighted sum of the source rows, which it may be one of."""
    dtype = targets[0].dtype
    for at, lanes in code.tiles(width, code.target.lanes(dtype)):
        values = [(source + at).load(lanes).cast(dtype) for source in sources]
        for target, weights in zip(targets, matrix.tolist(), strict=False):
            (target + at).store(_weighted_sum(weights, values))


def _weighted_sum(weights: Sequence[float], values: Sequence[Value]) -> Value:
    terms = [term for term in zip(weights, values, strict=True) if term[0]]
    (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in rest:
        total = value.fma(weight, total)
    return total
