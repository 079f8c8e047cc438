"""A product's right operand, laid out in panels: each as wide as a tile, and padded with zeros."""

from __future__ import annotations

import math
from collections.abc import Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm.microkernel import whole_vector
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, vectors
from headrace.backends.cpu.llvm.values import Index
from headrace.backends.cpu.vm.memory import aligned_empty
from headrace.ir.dtypes import Array, DType
from headrace.ir.op import Op
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims

_TASK_ROWS = 16


@immutable
class PackPanels(Op):
    """Lays weights of [batch, depth, columns] out in the order in which tiles read them."""

    shape: tuple[int, int, int]
    width: int
    grouped: bool  # the batch lies inside the depth: [depth, batch, columns]
    name = "pack_panels"

    def evaluate(self, weights: Array) -> Array:
        batch, depth, columns = self.shape
        matrices = weights.reshape(self.shape)
        if self.grouped:
            matrices = weights.reshape(depth, batch, columns).swapaxes(0, 1)
        packed = aligned_empty(
            (batch, math.ceil(columns / self.width), depth, self.width), weights.dtype
        )
        for panel, start in enumerate(range(0, columns, self.width)):
            part = matrices[:, :, start : start + self.width]
            packed[:, panel, :, : part.shape[2]] = part
            packed[:, panel, :, part.shape[2] :] = 0
        return packed


@immutable
class PackMatrix(Kernel):
    """The same in each run, for a matrix that changes. Pointers: it, and the panels."""

    dtype: DType
    depth: Dim
    columns: int
    width: int

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.dtype

    @property
    def grid(self) -> Dims:
        return (ceil_divide(self.depth, _TASK_ROWS),)

    @property
    def cycles(self) -> Dim:
        return self.depth * self.columns // 2

    def task(self, scope: Scope, block: Index) -> None:
        code, (matrix, panels) = scope.code, scope.pointers
        first, count = scope.block(block, _TASK_ROWS, self.depth)
        for column, width in code.tiles(self.columns, self.width):
            parts = vectors(width, code.target.lanes(self.dtype))
            for row in code.range(first, first + count):
                values = (matrix + row * self.columns + column).load_all(parts)
                target = panels + column * scope(self.depth) + row * self.width
                target.store_all([x.widened(whole_vector(x.lanes)) for x in values])
