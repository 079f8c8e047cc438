"""The cache-blocked GEMM, for a large right operand that changes from run to run.

A task owns a block of the output and walks the depth in runs. It packs each run's part of the right
operand into its workspace, and keeps its totals there in float64. The order of an element's
additions does not depend on the blocks, so those can follow the number of threads.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.blocked_sum import BLOCK
from headrace.backends.cpu.kernels.formula import Epilogue
from headrace.backends.cpu.kernels.gemm.gemm import Batch
from headrace.backends.cpu.kernels.gemm.microkernel import DepthStep, GemmTypes, microkernel
from headrace.backends.cpu.kernels.gemm.packing import pack_transposed
from headrace.backends.cpu.kernels.kernel import (
    Kernel,
    Scope,
    horizontal_reduce,
    vectors,
)
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir.dtypes import FLOAT64, DType
from headrace.ir.sizes import Dim, ceil_divide, if_negative, maximum, product
from headrace.ir.types import Dims

_RUN = 256  # of the depth
_TILE_ROWS = 6
# The packed run and the totals of such a block fit the workspace.
_BLOCK_ROWS, _BLOCK_ROW_BYTES = 44 * _TILE_ROWS, 768
_PANEL_ROWS = _RUN + 1  # so that panels start on different cache sets
_PACKED_BYTES = _PANEL_ROWS * _BLOCK_ROW_BYTES
_PREFETCHED_ROWS = 6
_LINE_BYTES = 64
_FEW_ROWS = 6  # up to so many do not pay for packing, and stream the right operand as it lies
_STREAMED_ROW_BYTES = 16 << 10
_STREAMS = 8
_DOTS = 4  # that share the loads of a row


class Block(NamedTuple):
    """What a task takes of the output, in whole tiles."""

    rows: Dim
    columns: Dim


def choose_block(
    target: Target, dtype: DType, matrices: Dim, rows: Dim, columns: Dim, threads: Dim
) -> Block:
    """Even blocks, as large as the workspace allows while each thread still gets as many."""

    def share(total: Dim, parts: Dim, unit: int) -> Dim:
        return maximum(ceil_divide(ceil_divide(total, unit), maximum(parts, 1)), 1) * unit

    down = ceil_divide(rows, _BLOCK_ROWS)
    widest = if_negative(_FEW_ROWS - rows, _BLOCK_ROW_BYTES, _STREAMED_ROW_BYTES)
    sharing = maximum(ceil_divide(threads, maximum(matrices * down, 1)), 1)
    across = ceil_divide(ceil_divide(columns * dtype.itemsize, widest), sharing) * sharing
    return Block(share(rows, down, _TILE_ROWS), share(columns, across, _tile_width(target, dtype)))


def _tile_width(target: Target, dtype: DType) -> int:
    return target.registers // 8 * target.lanes(dtype)


@immutable
class BlockedGemm(Kernel):
    """A batch of products of float matrices, with an epilogue. Its pointers are those of `Gemm`."""

    dtype: DType
    batch: Batch
    rows: Dim
    depth: Dim
    columns: Dim
    transposed: bool  # whether the right operand lies as [columns, depth]
    block: Block
    epilogue: Epilogue
    uses_workspace = True

    @property
    def operands(self) -> Sequence[DType]:
        return (self.dtype, self.dtype, *self.epilogue.operands)

    @property
    def grid(self) -> Dims:
        return (*self.batch.dims, *map(ceil_divide, (self.rows, self.columns), self.block))

    @property
    def cycles(self) -> Dim:
        arithmetic = self.rows * (self.depth + 2 * self.epilogue.formula.cycles)
        return product(self.batch.dims) * self.columns * (arithmetic + 4 * self.depth) // 16

    def task(self, scope: Scope, *coordinates: Index) -> None:
        (*batch, down, across), (left, right, *finishing) = coordinates, scope.pointers
        code, depth, stride = scope.code, scope(self.depth), scope(self.columns)
        height, width = map(scope, self.block)
        top, first = down * height, across * width
        rows, columns = smaller(scope(self.rows) - top, height), smaller(stride - first, width)
        left += scope.offset(batch, self.batch.left) + top * depth
        right += scope.offset(batch, self.batch.right) + first * (depth if self.transposed else 1)
        totals = scope.workspace(FLOAT64) + _PACKED_BYTES // FLOAT64.itemsize

        totals.clear(height * width)
        few = (self._add_dots, BLOCK) if self.transposed else (self._add_streamed, _RUN)
        for suits, add, run in (
            (scope(self.rows) <= _FEW_ROWS, *few),
            (scope(self.rows) > _FEW_ROWS, self._add_packed, _RUN),
        ):
            if suits is not False:
                with code.when(suits):
                    for start in code.range(0, depth, run):
                        part = right + start * (1 if self.transposed else stride)
                        add(
                            scope,
                            left + start,
                            part,
                            totals,
                            rows,
                            smaller(depth - start, run),
                            columns,
                        )

        corner = scope.offset(batch, self.batch.output) + top * stride + first
        channel = scope.offset(batch, self.batch.channel) + first
        for row in code.range(0, rows):
            for at, lanes in code.tiles(columns, code.target.lanes(self.dtype)):
                sums = [[(totals + row * width + at).load(lanes).cast(self.dtype)]]
                place = corner + row * stride + at
                self.epilogue.store_tile(code, finishing, sums, place, stride, channel + at)

    def _add_packed(
        self, scope: Scope, left: Pointer, right: Pointer, totals: Pointer, *extent: Index
    ) -> None:
        """Adds one run. A tile past the last row repeats it, into totals that are never read."""
        code, (rows, run, columns), types = scope.code, extent, GemmTypes.all(self.dtype)
        width, lanes = _tile_width(code.target, self.dtype), code.target.lanes(self.dtype)
        panels = scope.workspace(self.dtype)
        (self._pack_transposed if self.transposed else self._pack)(
            scope, right, panels, run, columns
        )
        for row in code.range(0, rows, _TILE_ROWS):
            picked = (smaller(row + i, rows - 1) for i in range(_TILE_ROWS))
            lines = [left + each * scope(self.depth) for each in picked]
            for column in code.range(0, columns, width):
                step = _steps_of(panels + column * _PANEL_ROWS, width)
                for i, sums in enumerate(microkernel(code, types, lines, width, [run], step)):
                    line = totals + (row + i) * scope(self.block.columns) + column
                    for j, vector in enumerate(sums):
                        _add(line + j * lanes, vector)

    def _pack(
        self, scope: Scope, right: Pointer, panels: Pointer, run: Index, columns: Index
    ) -> None:
        code, stride = scope.code, scope(self.columns)
        width, lanes = _tile_width(code.target, self.dtype), code.target.lanes(self.dtype)
        whole = columns // width * width
        for k in code.range(0, run):
            source, target = right + k * stride, panels + k * width
            for column in code.range(0, whole, width):
                for at in range(0, width, _LINE_BYTES // self.dtype.itemsize):
                    (source + _PREFETCHED_ROWS * stride + column + at).prefetch()
                values = (source + column).load_all(vectors(width, lanes))
                (target + column * _PANEL_ROWS).store_all(values)
            with code.when(whole < columns):
                (rest := target + whole * _PANEL_ROWS).clear(width)
                rest.copy_from(source + whole, columns - whole)

    def _pack_transposed(
        self, scope: Scope, right: Pointer, panels: Pointer, run: Index, columns: Index
    ) -> None:
        depth, width = scope(self.depth), _tile_width(scope.code.target, self.dtype)
        for first in scope.code.range(0, columns, width):
            panel, rows = panels + first * _PANEL_ROWS, right + first * depth
            pack_transposed(scope.code, panel, width, rows, depth, columns - first, run)

    def _add_dots(
        self, scope: Scope, left: Pointer, right: Pointer, totals: Pointer, *extent: Index
    ) -> None:
        """Adds one run of a transposed right operand, with vectors along the depth."""
        code, (rows, run, columns), depth = scope.code, extent, scope(self.depth)
        lanes = code.target.lanes(self.dtype)
        for column in code.range(0, columns, _DOTS):
            lines = [right + smaller(column + i, columns - 1) * depth for i in range(_DOTS)]
            for row in code.range(0, rows):
                sums = [code.variable(code.constant(0, self.dtype, lanes)) for _ in lines]
                for k, count in code.tiles(run, lanes):
                    factor = (left + row * depth + k).load(count).widened(lanes)
                    for line, total in zip(lines, sums, strict=True):
                        total.value = (line + k).load(count).widened(lanes).fma(factor, total.value)
                dots = Value.packed([horizontal_reduce(x.value, operator.add) for x in sums])
                _add(totals + row * scope(self.block.columns) + column, dots)

    def _add_streamed(
        self, scope: Scope, left: Pointer, right: Pointer, totals: Pointer, *extent: Index
    ) -> None:
        """Adds one run, for which it reads a few rows of the right operand side by side."""
        code, (rows, run, columns) = scope.code, extent
        lanes, width = code.target.lanes(self.dtype), scope(self.block.columns)
        sums = scope.workspace(self.dtype)
        sums.clear(rows * width)
        for k, count in code.tiles(run, _STREAMS):
            streams = [right + (k + i) * scope(self.columns) for i in range(count)]
            for row in code.range(0, rows):
                factors = [left[row * scope(self.depth) + k + i] for i in range(count)]
                for at, n in code.tiles(columns, lanes):
                    total = (place := sums + row * width + at).load(n)
                    for stream, factor in zip(streams, factors, strict=True):
                        total = (stream + at).load(n).fma(factor, total)
                    place.store(total)
        for at in code.range(0, rows * width, lanes):
            _add(totals + at, (sums + at).load(lanes))


def _steps_of(panel: Pointer, width: int) -> DepthStep:
    return lambda k: (k, panel + k * width)


def _add(total: Pointer, sums: Value) -> None:
    total.store(total.load(sums.lanes) + sums.cast(FLOAT64))
