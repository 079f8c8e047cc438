"""Packing of a GEMM's right operand into panels, each as wide as a tile and padded with zeros."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm.microkernel import whole_vector
from headrace.backends.cpu.kernels.kernel import Scope, UnaryKernel, vectors
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index
from headrace.backends.cpu.vm.memory import aligned_empty
from headrace.compiler.weights import Packing
from headrace.ir.dtypes import Array, DType
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims

_TASK_ROWS = 16


@immutable
class PackPanels(Packing):
    """Packs weights of [batch, depth, columns] in the order in which tiles read them.

    That is [batch, panel, step, column, element], where a step takes `depth_per_lane` elements.
    """

    shape: tuple[int, int, int]  # the batch, the steps and the columns
    width: int
    grouped: bool  # the batch lies inside the depth: [depth, batch, columns]
    depth_per_lane: int = 1
    name = "pack_panels"

    def evaluate(self, weights: Array) -> Array:
        (batch, steps, columns), each, width = self.shape, self.depth_per_lane, self.width
        matrices = weights.reshape(batch, steps, each, columns).swapaxes(2, 3)
        if self.grouped:
            matrices = weights.reshape(steps, each, batch, columns).transpose(2, 0, 3, 1)
        packed = aligned_empty((batch, -(-columns // width), steps, width, each), weights.dtype)
        for panel, start in enumerate(range(0, columns, width)):
            part = matrices[:, :, start : start + width]
            for element in range(each):  # NumPy is slow along a short axis
                packed[:, panel, :, : part.shape[2], element] = part[..., element]
            packed[:, panel, :, part.shape[2] :] = 0
        return packed

    def unpack(self, packed: Array, index: int, shape: tuple[int, ...], dtype: DType) -> Array:
        (batch, steps, columns), each, width = self.shape, self.depth_per_lane, self.width
        weights = np.empty((batch, steps, each, columns), dtype)
        matrices = weights.swapaxes(2, 3)
        if self.grouped:
            matrices = weights.reshape(steps, each, batch, columns).transpose(2, 0, 3, 1)
        for panel, start in enumerate(range(0, columns, width)):
            part = matrices[:, :, start : start + width]
            part[...] = packed[:, panel, :, : part.shape[2]]
        return weights


@immutable
class PackMatrix(UnaryKernel):
    """Packs a matrix that changes, in each run. Pointers: it, and the panels."""

    depth: Dim
    columns: int
    width: int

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
            source, panel = matrix + column, panels + column * scope(self.depth)
            for row in code.range(first, first + count):
                pack_row(code, panel + row * self.width, source + row * self.columns, width)


def pack_row(code: Code, panel: Pointer, source: Pointer, width: int) -> None:
    """Copies one row of a panel, and fills its last vector up with zeros."""
    values = source.load_all(vectors(width, code.target.lanes(source.dtype)))
    panel.store_all([x.widened(whole_vector(x.lanes)) for x in values])
