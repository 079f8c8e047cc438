"""GEMM: the kernel of matrix products and convolutions, for any types of storage and sums.

A convolution is a product whose left operand is never built. Its rows and its depth are each
several axes of the input, which must already be padded.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.blocked_sum import blocked_sum
from headrace.backends.cpu.kernels.formula import Epilogue
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes, PanelRow, microkernel
from headrace.backends.cpu.kernels.gemm.tiling import Tiling, Walk, tile_cycles
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, Span, horizontal_reduce
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, Value, larger, smaller
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide, product
from headrace.ir.types import Dims

_SINGLE_ROWS_A_TILE = 3  # a row by itself takes about as long as this many in a tile
_PIECE_VECTORS = 256  # of a long dot product


class Batch(NamedTuple):
    """The axes over which whole products repeat, and each operand's strides along them."""

    dims: Dims
    left: Dims
    right: Dims
    output: Dims
    channel: Dims

    def only_if(self, flag: Dim) -> Batch:
        """This batch where a size is 1, and an empty one where it is 0."""
        if flag == 1:
            return self
        return Batch((flag, *self.dims), *((0, *strides) for strides in self[1:]))


@immutable
class Gemm(Kernel):
    """A batch of GEMMs with an epilogue. Pointers: left, right, then the epilogue's."""

    types: GemmTypes
    batch: Batch
    rows: Walk
    depth: Walk  # in steps, each of which takes `types.depth_per_lane` elements
    columns: Dim
    right_stride: Dim | None  # from one depth to the next; None for packed panels
    output_stride: Dim
    tiling: Tiling
    epilogue: Epilogue
    # Given, since a routine does no arithmetic on symbolic sizes.
    row_count: Dim
    depth_count: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return (self.types.left, self.types.right, *self.epilogue.operands)

    @property
    def type_summary(self) -> str:
        return self.types.summary

    @property
    def grid(self) -> Dims:
        rows = ceil_divide(self.row_count, self.tiling.task_rows)
        columns = ceil_divide(self.columns, self.tiling.task_columns)
        return (*self.batch.dims, *((columns, rows) if self.tiling.by_columns else (rows, columns)))

    @property
    def cycles(self) -> Dim:
        arithmetic = self.row_count * (self.depth_count + 2 * self.epilogue.formula.cycles)
        return product(self.batch.dims) * self.columns * (arithmetic + 2 * self.depth_count) // 16

    def task(self, scope: Scope, *coordinates: Index) -> None:
        (*batch, row_block, column_block), tiling = coordinates, self.tiling
        if tiling.by_columns:
            row_block, column_block = column_block, row_block
        rows = scope.block(row_block, tiling.task_rows, self.row_count)
        columns = scope.block(column_block, tiling.task_columns, self.columns)
        self._write_block(scope, batch, rows, columns)

    def write_whole(self, scope: Scope) -> None:
        """All tasks of a product that has no batch."""
        self._write_block(scope, (), (0, scope(self.row_count)), (0, scope(self.columns)))

    def _write_block(self, scope: Scope, batch: Sequence[Index], rows: Span, columns: Span) -> None:
        (left, right, *finishing), tiling = scope.pointers, self.tiling
        left += scope.offset(batch, self.batch.left)
        right += scope.offset(batch, self.batch.right)
        origin, channel = (scope.offset(batch, x) for x in (self.batch.output, self.batch.channel))
        stride = scope(self.output_stride)
        panel_depth = scope(self.depth_count) * self.types.depth_per_lane

        # The rows that meet these weights before their thread takes the next.
        first, count = (0, scope(self.row_count)) if tiling.by_columns else rows
        tiles = larger(count // tiling.rows, 1)
        share = (tiles + tiling.width - 1) // tiles

        for row, height, present in self._row_tiles(scope, *rows):
            picked = (row + smaller(i, present - 1) for i in range(height))
            starts = (scope.unravel(each, self.rows.dims) for each in picked)
            lines = [left + scope.offset(start, self.rows.strides) for start in starts]
            for column, width in scope.tiles(*columns, tiling.width, self.columns):
                panel = right + column * (panel_depth if self._packed else 1)
                if tiling.along_depth:
                    sums = self._dots(scope, lines, panel)
                else:
                    # A single row only streams the weights, which the CPU foresees by itself.
                    prefetches = tiling.prefetches and height > 1
                    tile = (row - first) // tiling.rows
                    fetched = (tile, share) if prefetches else None
                    sums = self._sums(scope, lines, panel, width, fetched)
                    sums = self.with_extra_steps(scope, lines, (column, width), sums)
                corner = origin + row * stride + column
                self.epilogue.store_tile(
                    scope.code, finishing, sums, corner, stride, channel + column, present
                )

    def _sums(
        self,
        scope: Scope,
        lines: list[Pointer],
        panel: Pointer,
        width: int,
        fetched: tuple[Index, Index] | None,
    ) -> list[list[Value]]:
        """Those of one tile."""
        depth = [*map(scope, self.depth.dims)]
        step = functools.partial(self._step, scope, panel, width, fetched)
        return microkernel(scope.code, self.types, lines, width, depth, step, padded=self._packed)

    def with_extra_steps(
        self, scope: Scope, lines: list[Pointer], columns: tuple[Index, int], own: list[list[Value]]
    ) -> list[list[Value]]:
        """The sums of one panel's tile, with the terms that lie outside the panel."""
        return own

    def _row_tiles(
        self, scope: Scope, first: Index, count: Index
    ) -> Iterator[tuple[Index, int, Index]]:
        """Each tile's first row and height, and how many of its rows exist.

        Of an unknown count, a rest that would take longer singly gets a whole tile, whose other
        rows repeat its last.
        """
        height = self.tiling.rows
        if isinstance(self.row_count, int):
            yield from ((row, n, n) for row, n in scope.tiles(first, count, height, self.row_count))
            return
        most = height // _SINGLE_ROWS_A_TILE
        if self.types.sums.kind == "f":  # the few sums of a single row wait for each other
            vectors = -(-self.tiling.width // scope.code.target.lanes(self.types.sums))
            most = min(most, max(int(tile_cycles(height, vectors) / tile_cycles(1, vectors)), 1))
        tiled = (count + height - 1 - most) // height * height
        for row in scope.code.range(0, tiled, height):
            yield first + row, height, smaller(count - row, height)
        if height >= _SINGLE_ROWS_A_TILE:
            yield from ((first + row, 1, 1) for row in scope.code.range(tiled, count))

    @property
    def _packed(self) -> bool:
        return self.right_stride is None

    def _step(
        self,
        scope: Scope,
        panel: Pointer,
        width: int,
        fetched: tuple[Index, Index] | None,
        *k: Index,
    ) -> tuple[Index, Pointer]:
        """`fetched` is which share of the next task's panel to fetch, and its size at each step."""
        depth, position = scope(self.depth_count), scope.ravel(k, self.depth.dims)
        stride = self.tiling.columns if self.right_stride is None else scope(self.right_stride)
        each = self.types.depth_per_lane
        if fetched:
            tile, share = fetched
            ahead = scope(self.tiling.task_columns) * depth + (tile * depth + position) * share
            (panel + ahead * each).prefetch()
        row = panel + position * (stride * each)
        if self.tiling.panels > 1:
            row = PanelRow(row, width, self.tiling.columns, self.tiling.columns * depth)
        return scope.offset(k, self.depth.strides), row

    def _dots(self, scope: Scope, lines: list[Pointer], weights: Pointer) -> list[list[Value]]:
        """One column: vectors of inputs meet vectors of weights, and are summed at the end."""
        code, types, (*outer, run) = scope.code, self.types, self.depth.dims
        lanes = code.target.lanes(types.sums)
        sums = [code.variable(code.constant(0, types.sums, lanes)) for _ in lines]
        assert isinstance(run, int)
        each = min(-(-run // lanes), _PIECE_VECTORS)
        pieces = -(-run // (each * lanes))
        for *k, piece in blocked_sum(code, sums, [*map(scope, outer), pieces], each):
            for at, count in scope.tiles(*scope.block(piece, each * lanes, run), lanes, run):
                weight = types.load(weights + scope.ravel((*k, at), self.depth.dims), count)
                weight = weight.widened(lanes)
                inputs_at = scope.offset((*k, at), self.depth.strides)
                for line, total in zip(lines, sums, strict=True):
                    inputs = types.load(line + inputs_at, count).widened(lanes)
                    total.value = inputs.fma(weight, total.value)
        return [[horizontal_reduce(total.value, operator.add)] for total in sums]
