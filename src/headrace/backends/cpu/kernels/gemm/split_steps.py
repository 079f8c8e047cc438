"""A GEMM of bytes that sums in int16 at first, and takes apart the few steps where that may fail.

Without VNNI, x86 is fastest where an int16 can hold the sum of two or four products. Trained
weights are mostly small, so in most steps they prove that it can. `SplitSteps` halves the rest.
"""

from __future__ import annotations

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm.gemm import Gemm
from headrace.backends.cpu.kernels.gemm.integer_weights import LINE, whole_lines
from headrace.backends.cpu.kernels.gemm.microkernel import microkernel
from headrace.backends.cpu.kernels.kernel import Scope
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import INT64


@immutable
class SplitStepGemm(Gemm):
    """One product, whose tiles also take the extra steps that `SplitSteps` lists for a panel."""

    def _sums(
        self,
        scope: Scope,
        lines: list[Pointer],
        panel: Pointer,
        columns: tuple[Index, int],
        fetched: tuple[Index, Index] | None,
    ) -> list[list[Value]]:
        code, (column, width), full = scope.code, columns, self.tiling.columns
        assert isinstance(self.columns, int) and isinstance(self.depth_count, int)
        panels, step_bytes = -(-self.columns // full), full * self.types.depth_per_lane
        table = scope.pointers[1] + whole_lines(panels * self.depth_count * step_bytes)
        starts = code.pointer(table.address, INT64) + column // full
        records, first = table + whole_lines((panels + 1) * INT64.itemsize), starts[0]

        def step(index: Index) -> tuple[Index, Pointer]:
            record = records + (first + index) * (LINE + step_bytes)
            place = scope.unravel(code.pointer(record.address)[0], self.depth.dims)
            return scope.offset(place, self.depth.strides), record + LINE

        own = super()._sums(scope, lines, panel, columns, fetched)
        sums = [[*map(code.variable, line)] for line in own]
        with code.when((count := starts[1] - first) > 0):
            extra = microkernel(code, self.types, lines, width, [count], step)
            for totals, terms in zip(sums, extra, strict=True):
                for total, term in zip(totals, terms, strict=True):
                    total.value += term
        return [[total.value for total in line] for line in sums]
