"""The gradient of a product's weights: a sum of outer products over all examples and pixels.

It is a product whose depth is long and lies across the memory of both operands, where the steps of
a wide one fall on few cache sets. So a task packs both, a run of the depth at a time: its rows of
the left operand for the second-level cache, and one panel of the right for the first. Rows that
meet only a few panels are read where they lie.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes, microkernel
from headrace.backends.cpu.kernels.gemm.packing import offsets_of
from headrace.backends.cpu.kernels.gemm.tiling import Walk, tile_cycles, tile_shapes
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, Span, UnaryKernel, vectors
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Index, Value, larger, smaller
from headrace.ir.dtypes import FLOAT64, DType
from headrace.ir.sizes import Dim, ceil_divide, evaluate, maximum, minimum
from headrace.ir.types import Dims

_RUN = 256  # of the depth
_STRIP_STEPS = _RUN + 1  # so that strips start on different cache sets
_PACKED_STEPS = 8  # that are read side by side
_FETCHED = 2 * _PACKED_STEPS  # how far ahead of those
_LINE_BYTES = 64
_MOST_ROWS, _FEWEST_ROWS = 192, 48  # of a task, which share the copy of a panel
_NEAR_BYTES = 256  # steps that lie closer fall on enough cache sets
_MOST_COLUMNS = 2048
_TASKS_A_THREAD = 2
_NOMINAL_SIZE = 720  # what an unknown number of rows or columns counts as
_ADDED_ELEMENTS = 4096  # by a task


class Blocking(NamedTuple):
    """The register tile and the task block of a weight gradient. Neither changes a result."""

    height: int
    width: int
    packs_left: bool
    rows: Dim
    columns: Dim


def choose_blocking(
    target: Target, dtype: DType, sizes: Dims, depth: Walk, threads: Dim
) -> Blocking:
    """The tile that takes the fewest cycles, and even blocks, of which each thread gets as many.

    `sizes` are the matrices, rows and columns of the result.
    """
    (matrices, rows, columns), lanes = sizes, target.lanes(dtype)
    m, n = (max(evaluate(x, lambda _: _NOMINAL_SIZE), 1) for x in (rows, columns))

    def cycles(tile: tuple[int, int]) -> float:
        return math.ceil(m / tile[0]) * math.ceil(n / (tile[1] * lanes)) * tile_cycles(*tile)

    def share(total: Dim, parts: Dim, unit: int) -> Dim:
        return maximum(ceil_divide(total, maximum(parts, 1) * unit), 1) * unit

    step = depth.strides[-1] if depth.strides else 0
    is_near = isinstance(step, int) and step * dtype.itemsize <= _NEAR_BYTES
    packs_left = n > lanes * (16 if is_near else 4)
    heights = range(6, 13, 6) if packs_left else range(6, 9, 2)  # else each row needs a register
    height, count = min(tile_shapes(target, heights, range(1, 5)), key=cycles)
    each = ceil_divide(threads, maximum(matrices, 1))
    wanted = ceil_divide(threads * _TASKS_A_THREAD, maximum(matrices, 1))
    down = maximum(ceil_divide(rows, _MOST_ROWS), minimum(wanted, rows // _FEWEST_ROWS))
    down = maximum(minimum(ceil_divide(down, each) * each, maximum(rows // _FEWEST_ROWS, 1)), 1)
    across = maximum(ceil_divide(columns, _MOST_COLUMNS), ceil_divide(each, down))
    width = count * lanes
    block = share(rows, down, height), share(columns, across, width)
    return Blocking(height, width, packs_left, *block)


@immutable
class WeightGradient(Kernel):
    """left.T @ right. Pointers: left, [depth, groups * columns], the output, and the later parts.

    Each of the `parts` is the sum over one `share` of the depth, as [rows, groups * columns]. If
    it `adds`, the first starts from a fifth matrix, which may be the output itself.
    """

    dtype: DType
    groups: int
    group_stride: Dim  # in the left operand
    rows: Walk
    depth: Walk
    columns: Dim
    blocking: Blocking
    parts: Dim
    share: Dim
    row_count: Dim
    depth_count: Dim
    adds: bool
    uses_workspace = True

    @property
    def operands(self) -> Sequence[DType]:
        return (self.dtype,) * (4 + self.adds)

    @property
    def grid(self) -> Dims:
        rows = ceil_divide(self.row_count, self.blocking.rows)
        return self.parts, self.groups, rows, ceil_divide(self.columns, self.blocking.columns)

    @property
    def cycles(self) -> Dim:
        return self.groups * self.row_count * self.columns * (self.depth_count + 4) // 16

    def passing(self, passed: Callable[[Dim], Dim]) -> WeightGradient:
        """With its sizes as arguments, so that layers of all widths share the code."""
        rows, depth = (
            Walk(*(tuple(map(passed, sizes)) for sizes in walk)) for walk in (self.rows, self.depth)
        )
        names = "group_stride", "columns", "parts", "share", "row_count", "depth_count"
        sizes: dict[str, Any] = {name: passed(getattr(self, name)) for name in names}
        blocking = self.blocking._replace(
            rows=passed(self.blocking.rows), columns=passed(self.blocking.columns)
        )
        return replace(self, rows=rows, depth=depth, blocking=blocking, **sizes)

    def task(self, scope: Scope, part: Index, group: Index, down: Index, across: Index) -> None:
        code, (left, right, output, later, *start) = scope.code, scope.pointers
        top, rows = scope.block(down, self.blocking.rows, self.row_count)
        side, columns = scope.block(across, self.blocking.columns, self.columns)
        first = part * scope(self.share)
        length = smaller(scope(self.depth_count) - first, scope(self.share))
        stride, side = scope(self.columns) * self.groups, group * scope(self.columns) + side
        corner, leads = top * stride + side, code.value(part).equals(0)
        later += (part - 1) * scope(self.row_count) * stride
        output = _either(code, leads, output, later) + corner
        block = _Block(
            self, scope, left + group * scope(self.group_stride), (top, rows), columns, stride
        )

        for done in code.range(0, larger(length, 1), _RUN):  # no depth still gives zeros
            run, totals = (
                smaller(length - done, _RUN),
                _Totals(output, output, code.value(done) < 1),
            )
            if self.adds:
                so_far = _either(code, totals.are_empty & leads, start[0] + corner, output)
                totals = _Totals(output, so_far, totals.are_empty & ~leads)
            block.add_run(right + (first + done) * stride + side, first + done, run, totals)


class _Totals(NamedTuple):
    """Where a run's sums go, and those of the earlier runs."""

    target: Pointer
    so_far: Pointer
    are_empty: Value

    def add(self, at: Index, sums: Value) -> None:
        total = sums + (self.so_far + at).load(sums.lanes)
        (self.target + at).store(self.are_empty.select(sums, total))


class _Block:
    """The writer of one task's block. `stride` is that of the right operand and the output."""

    def __init__(
        self,
        kernel: WeightGradient,
        scope: Scope,
        left: Pointer,
        rows: Span,
        columns: Index,
        stride: Index,
    ) -> None:
        self._scope, self._code, self._depth = scope, scope.code, kernel.depth
        self._types, self._lanes = (
            GemmTypes.all(kernel.dtype),
            scope.code.target.lanes(kernel.dtype),
        )
        self._height, self._width, self._packs_left = kernel.blocking[:3]
        self._left = left
        self._rows, self._columns, self._stride = rows[1], columns, stride
        self._places = offsets_of(scope, kernel.rows, *rows, _MOST_ROWS + self._height)
        self._strips = scope.workspace(kernel.dtype)
        self._panel = scope.code.scratch(kernel.dtype, _RUN * self._width)

    def _pack_left(self, steps: Pointer, run: Index) -> None:
        """Lays out strips of [run, height]. The last row fills up the last of them."""
        code, height, rows, left = self._code, self._height, self._rows, self._left
        for begin in code.range(0, run, _PACKED_STEPS):
            end = smaller(begin + _PACKED_STEPS, run)
            for row in code.range(0, rows, height):
                strip = self._strips + row * _STRIP_STEPS
                own = [self._places[smaller(row + i, rows - 1)] for i in range(height)]
                is_dense = reduce(operator.and_, (b.equals(a + 1) for a, b in pairwise(own)))
                with code.when(is_dense):
                    for k in code.range(begin, end):
                        (left + own[0] + steps[k + _FETCHED]).prefetch()
                        (strip + k * height).store((left + own[0] + steps[k]).load(height))
                with code.when(~is_dense):
                    for k, i in code.nest([end, height], [begin, 0]):
                        place = self._places[smaller(row + i, rows - 1)]
                        strip[k * height + i] = left[steps[k] + place]

    def add_run(self, right: Pointer, first: Index, run: Index, totals: _Totals) -> None:
        """Each tile fetches its own totals, and its share of the panel that is packed next."""
        code, height, width, stride = self._code, self._height, self._width, self._stride
        steps = offsets_of(self._scope, self._depth, first, run + _FETCHED, _RUN + _FETCHED)
        if self._packs_left:
            self._pack_left(steps, run)
        share = _RUN // ((self._rows + height - 1) // height) + 1
        for column in code.range(0, self._columns, width):
            present = code.value(smaller(self._columns - column, width))
            self._pack_panel(right + column, run, present)
            is_last = code.value(column) + width >= self._columns
            following = _either(code, is_last, right + run * stride, right + column + width)
            for row in code.range(0, self._rows, height):
                for k in code.range(own := row // height * share, smaller(own + share, run)):
                    self._prefetch(following + k * stride)
                for i in range(height):
                    self._prefetch(totals.so_far + (row + i) * stride + column)
                self._add_tile(self._sums(row, steps, run), row, column, present, totals)

    def _sums(self, row: Index, steps: Pointer, run: Index) -> list[list[Value]]:
        def step(k: Index) -> tuple[Index, Pointer]:
            return k * self._height if self._packs_left else steps[k], self._panel + k * self._width

        def line(i: int) -> Pointer:
            if self._packs_left:
                return self._strips + row * _STRIP_STEPS + i
            return self._left + self._places[smaller(row + i, self._rows - 1)]

        lines = [*map(line, range(self._height))]
        return microkernel(self._code, self._types, lines, self._width, [run], step)

    def _prefetch(self, row: Pointer) -> None:
        """From its end, which in a row that is not aligned is the part that is new."""
        for at in range(self._width - 1, -1, -_LINE_BYTES // row.dtype.itemsize):
            (row + at).prefetch()

    def _pack_panel(self, right: Pointer, run: Index, count: Value) -> None:
        code, width, panel = self._code, self._width, self._panel
        with code.when(count.equals(width)):
            for k in code.range(0, run):
                values = (right + k * self._stride).load_all(vectors(width, self._lanes))
                (panel + k * width).store_all(values)
        with code.when(count < width):
            panel.clear(run * width)
            for k in code.range(0, run):
                for at, n in code.tiles(count, self._lanes):
                    (panel + k * width + at).store((right + k * self._stride + at).load(n))

    def _add_tile(
        self, tile: list[list[Value]], row: Index, column: Index, present: Value, totals: _Totals
    ) -> None:
        code, corner = self._code, row * self._stride + column
        is_whole = present.equals(self._width) & (code.value(row) + self._height <= self._rows)
        with code.when(is_whole):
            for i, sums in enumerate(tile):
                for j, vector in enumerate(sums):
                    totals.add(corner + i * self._stride + j * self._lanes, vector)
        with code.when(~is_whole):
            parked = code.scratch(self._types.sums, self._height * self._width)
            parked.store_all([vector for sums in tile for vector in sums])
            for line in code.range(0, smaller(self._rows - row, self._height)):
                for at, count in code.tiles(present, self._lanes):
                    vector = (parked + line * self._width + at).load(count)
                    totals.add(corner + line * self._stride + at, vector)


def _either(code: Code, test: Value, a: Pointer, b: Pointer) -> Pointer:
    return code.pointer(test.select(a.address, b.address), a.dtype)


@immutable
class AddParts(UnaryKernel):
    """Adds the later parts of a weight gradient to the first. Pointers: those, and it."""

    later: Dim
    count: Dim

    @property
    def grid(self) -> Dims:
        return (minimum(self.later, 1) * ceil_divide(self.count, _ADDED_ELEMENTS),)

    @property
    def cycles(self) -> Dim:
        return self.later * self.count // 2

    def task(self, scope: Scope, block: Index) -> None:
        code, (parts, output) = scope.code, scope.pointers
        wide = FLOAT64 if self.dtype.kind == "f" else self.dtype
        first, count = scope.block(block, _ADDED_ELEMENTS, self.count)
        for at, lanes in scope.tiles(first, count, code.target.lanes(self.dtype), self.count):
            total = code.variable((output + at).load(lanes).cast(wide))
            for part in code.range(0, scope(self.later)):
                total.value += (parts + part * scope(self.count) + at).load(lanes).cast(wide)
            (output + at).store(total.value)
