"""A pass over a tensor that fails at a NaN."""

from __future__ import annotations

from collections.abc import Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import Kernel, Scope
from headrace.backends.cpu.llvm.values import Index
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims

_TASK_ELEMENTS = 8192


@immutable
class CopyUnlessNaN(Kernel):
    """Pointers: x and the output, which may be x."""

    dtype: DType
    count: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.dtype

    @property
    def grid(self) -> Dims:
        return (ceil_divide(self.count, _TASK_ELEMENTS),)

    @property
    def cycles(self) -> Dim:
        return self.count // 8

    def task(self, scope: Scope, block: Index) -> None:
        code, (source, output) = scope.code, scope.pointers
        span = scope.block(block, _TASK_ELEMENTS, self.count)
        for at, lanes in scope.tiles(*span, code.target.lanes(self.dtype), self.count):
            x = (source + at).load(lanes)
            code.fail_if((~x.equals(x)).any())
            (output + at).store(x)
