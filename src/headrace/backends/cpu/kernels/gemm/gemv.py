"""GEMV: one row times large packed weights, whose time is that of reading them from memory.

A core reads several streams at once far faster than one, so a task walks several panels side by
side. Each sum has the same order as in `Gemm`, so either gives the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence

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

    @staticmethod
    def instead_of(gemm: Gemm, target: Target, threads: Dim) -> Gemv:
        """For a product by one packed matrix. It is wanted if each thread gets a task."""
        width, size = gemm.tiling.width, gemm.depth_count * gemm.columns
        panels = min(STREAMS, (target.registers - 1) * target.lanes(gemm.types.sums) // width)
        if gemm.batch.dims or gemm.tiling.along_depth:
            return Gemv(gemm, width, 0)
        is_large = if_negative(CACHED_BYTES - size * gemm.types.right.itemsize, 1, 0)
        is_shared = if_negative(ceil_divide(gemm.columns, panels * width) - threads, 0, 1)
        return Gemv(gemm, panels * width, is_large * is_shared * if_equal(gemm.row_count, 1))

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
        return self.wanted * self.gemm.depth_count * self.gemm.columns // 2

    def task(self, scope: Scope, block: Index) -> None:
        code, gemm, (left, right, *finishing) = scope.code, self.gemm, scope.pointers
        types, width, depth = gemm.types, gemm.tiling.columns, scope(gemm.depth_count)
        lanes, columns = code.target.lanes(types.sums), (self.task_columns, gemm.columns)
        for column, count in scope.tiles(*scope.block(block, *columns), *columns):
            parts = vectors(count, lanes)
            sums = [code.variable(code.constant(0, types.sums, whole_vector(n))) for _, n in parts]
            for (k,) in blocked_sum(code, sums, [depth]):
                element = types.load(left + k)
                panels = PanelRow(right + column * depth + k * width, count, width, width * depth)
                for (at, n), total in zip(parts, sums, strict=True):
                    weights = types.load(panels + at, whole_vector(n))
                    total.value = types.multiply_add(element, weights, total.value)
            row = [total.value.first(n) for total, (_, n) in zip(sums, parts, strict=True)]
            gemm.epilogue.store_tile(code, finishing, [row], column, 0, column)
