"""The gradient of a product's weights: a sum of outer products over all examples and pixels.

It is a product whose depth is long and lies across the memory of both operands. So it goes a block
of the depth at a time, and copies each panel of the right operand to where it stays in cache.
"""

from __future__ import annotations

from collections.abc import Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm.microkernel import DepthStep, GemmTypes, microkernel
from headrace.backends.cpu.kernels.gemm.packing import pack_row
from headrace.backends.cpu.kernels.gemm.tiling import Blocking, Walk
from headrace.backends.cpu.kernels.kernel import Kernel, Scope
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, Value, larger, smaller
from headrace.ir.dtypes import INT64, DType
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims

_BLOCK_DEPTH = 128


@immutable
class WeightGradient(Kernel):
    """left.T @ right. Pointers: left, [depth, groups * columns], [parts, rows, groups * columns].

    Each of the `parts` is the sum over one `share` of the depth. If it `adds`, the first part
    starts from a fourth matrix, which may be the output itself.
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

    @property
    def operands(self) -> Sequence[DType]:
        return (self.dtype,) * (3 + self.adds)

    @property
    def grid(self) -> Dims:
        rows = ceil_divide(self.row_count, self.blocking.task_rows)
        return self.parts, self.groups, rows, ceil_divide(self.columns, self.blocking.task_columns)

    @property
    def cycles(self) -> Dim:
        return self.groups * self.row_count * self.columns * (self.depth_count + 4) // 16

    def task(self, scope: Scope, part: Index, group: Index, rows: Index, columns: Index) -> None:
        code, (left, right, output, *start), blocking = scope.code, scope.pointers, self.blocking
        own_rows = scope.block(rows, blocking.task_rows, self.row_count)
        own_columns = scope.block(columns, blocking.task_columns, self.columns)
        stride, origin = scope(self.columns) * self.groups, group * scope(self.columns)
        left += group * scope(self.group_stride)
        output += part * scope(self.row_count) * stride + origin
        first = part * scope(self.share)
        length = smaller(scope(self.depth_count) - first, scope(self.share))
        panel = code.scratch(self.dtype, _BLOCK_DEPTH * blocking.columns)

        for done in code.range(0, larger(length, 1), _BLOCK_DEPTH):  # no depth still gives zeros
            count, is_first = smaller(length - done, _BLOCK_DEPTH), code.value(done).equals(0)
            step, so_far = self._steps(scope, panel, first + done, count), output
            if self.adds:
                opens = is_first & code.value(part).equals(0)
                address = opens.select((start[0] + origin).address, output.address)
                so_far, is_first = code.pointer(address, self.dtype), is_first & ~opens
            for column, width in scope.tiles(*own_columns, blocking.columns, self.columns):
                source = right + (first + done) * stride + origin + column
                for k in code.range(0, count):
                    pack_row(code, panel + k * blocking.columns, source + k * stride, width)
                for row, height in scope.tiles(*own_rows, blocking.rows, self.row_count):
                    starts = (scope.unravel(row + i, self.rows.dims) for i in range(height))
                    lines = [left + scope.offset(start, self.rows.strides) for start in starts]
                    sums = microkernel(code, GemmTypes.all(self.dtype), lines, width, [count], step)
                    for i, totals in enumerate(sums):
                        at = (row + i) * stride + column
                        _add_row(output + at, so_far + at, totals, is_first)

    def _steps(self, scope: Scope, panel: Pointer, first: Index, count: Index) -> DepthStep:
        """Where each step of a block lies in the operands. Over several axes, a table says it."""

        def offset_of(step: Index) -> Index:
            return scope.offset(scope.unravel(first + step, self.depth.dims), self.depth.strides)

        if len(self.depth.dims) < 2:
            return lambda k: (offset_of(k), panel + k * self.blocking.columns)
        table = scope.code.scratch(INT64, _BLOCK_DEPTH)
        for step in scope.code.range(0, count):
            table[step] = offset_of(step)
        return lambda k: (table[k], panel + k * self.blocking.columns)


def _add_row(target: Pointer, so_far: Pointer, totals: Sequence[Value], is_first: Value) -> None:
    for total in totals:
        target.store(is_first.select(total, total + so_far.load(total.lanes)))
        target, so_far = target + total.lanes, so_far + total.lanes
