"""GEMV: one row times large packed weights, whose time is that of reading them from memory.

A core reads several streams at once far faster than one, so a task walks several panels side by
side. Each sum has the same order as in `Gemm`, so either gives the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.blocked_sum import blocked_sum
from headrace.backends.cpu.kernels.gemm.gemm import Gemm
from headrace.backends.cpu.kernels.gemm.microkernel import PanelRow, whole_vector
from headrace.backends.cpu.kernels.gemm.tiling import CACHED_BYTES, STREAMS
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, vectors
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Index
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide, if_equal, if_negative
from headrace.ir.types import Dims


@immutable
class Gemv(Kernel):
    """The product of a `Gemm` that has one row, with the same pointers."""

    gemm: Gemm
    task_columns: int
    wanted: Dim  # 1, or 0 for a run in which it has no tasks

    @property
    def operands(self) -> Sequence[DType]:
        return self.gemm.operands

    @property
    def type_summary(self) -> str:
        return self.gemm.type_summary

    @property
    def grid(self) -> Dims:
        return (self.wanted * ceil_divide(self.gemm.columns, self.task_columns),)

    @property
    def cycles(self) -> Dim:
        depth = self.gemm.depth_count * self.gemm.types.depth_per_lane
        return self.wanted * depth * self.gemm.columns // 2

    def task(self, scope: Scope, block: Index) -> None:
        code, gemm, (left, right, *finishing) = scope.code, self.gemm, scope.pointers
        types, width, depth = gemm.types, gemm.tiling.columns, scope(gemm.depth_count)
        lanes, columns = code.target.lanes(types.sums), (self.task_columns, gemm.columns)
        each = types.depth_per_lane
        for column, count in scope.tiles(*scope.block(block, *columns), *columns):
            parts = vectors(count, lanes)
            loaded = [(at, lanes if each > 1 else whole_vector(n)) for at, n in parts]
            sums = [code.variable(code.constant(0, types.sums, n)) for _, n in loaded]
            for (k,) in blocked_sum(code, sums, [depth]):
                element = types.load(left + k * each)
                first = right + (column * depth + k * width) * each
                panels = PanelRow(first, count * each, width * each, width * each * depth)
                for (at, n), total in zip(loaded, sums, strict=True):
                    weights = types.load(panels + at * each, n)
                    total.value = types.multiply_add(element, weights, total.value)
            own = {at: total.value.first(n) for total, (at, n) in zip(sums, parts, strict=True)}
            row = []
            for start in range(0, count, width):
                span = column + start, min(width, count - start)
                tile = [x for at, x in own.items() if start <= at < start + width]
                row += gemm.with_extra_steps(scope, [left], span, [tile])[0]
            gemm.epilogue.store_tile(code, finishing, [row], column, 0, column)


def with_gemv(gemm: Gemm, target: Target, threads: Dim) -> list[Kernel]:
    """The kernels for a product by packed weights. Of two, each run gives tasks to only one.

    A GEMV serves one row and one large matrix, if each thread gets a task.
    """
    if gemm.batch.dims or gemm.tiling.along_depth:
        return [gemm]
    types, width = gemm.types, gemm.tiling.width
    size = gemm.depth_count * types.depth_per_lane * gemm.columns * types.right.itemsize
    panels = min(STREAMS, (target.registers - 1) * target.lanes(types.sums) // width)
    is_shared = if_negative(ceil_divide(gemm.columns, panels * width) - threads, 0, 1)
    wanted = if_negative(CACHED_BYTES - size, 1, 0) * is_shared * if_equal(gemm.row_count, 1)
    if wanted == 0:
        return [gemm]
    return [Gemv(gemm, panels * width, wanted), replace(gemm, batch=gemm.batch.only_if(1 - wanted))]
