"""Packing of a GEMM's right operand into panels, each as wide as a tile and padded with zeros."""

from __future__ import annotations

import math

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm.tiling import Walk
from headrace.backends.cpu.kernels.kernel import Scope, UnaryKernel, vectors
from headrace.backends.cpu.kernels.shuffles import transposed_square
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.backends.cpu.vm.memory import aligned_empty
from headrace.compiler.weights import Packing
from headrace.ir.dtypes import INT64, Array, DType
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
    columns: Dim
    width: int
    transposed: bool  # whether it lies as [columns, depth]
    source_width: int = 0  # of its own panels, if that transpose is packed already

    @property
    def grid(self) -> Dims:
        if self.transposed:
            return (ceil_divide(self.columns, self.width),)
        return (ceil_divide(self.depth, _TASK_ROWS),)

    @property
    def cycles(self) -> Dim:
        return self.depth * self.columns // 2

    def task(self, scope: Scope, block: Index) -> None:
        code, (matrix, panels), width = scope.code, scope.pointers, self.width
        depth, columns = scope(self.depth), scope(self.columns)
        if self.transposed:
            start, rest = block * width * depth, columns - block * width
            if not (own := self.source_width):
                pack_transposed(code, panels + start, width, matrix + start, depth, rest, depth)
                return
            for k in code.range(0, depth, own):
                rows, steps = matrix + k * columns + block * width * own, smaller(depth - k, own)
                pack_transposed(code, panels + start + k * width, width, rows, own, rest, steps)
            return
        first, count = scope.block(block, _TASK_ROWS, self.depth)
        whole, parts = columns // width * width, vectors(width, code.target.lanes(self.dtype))
        for column in code.range(0, whole, width):
            for row in code.range(first, first + count):
                values = (matrix + row * columns + column).load_all(parts)
                (panels + column * depth + row * width).store_all(values)
        with code.when(whole < columns):
            for row in code.range(first, first + count):
                (last := panels + whole * depth + row * width).clear(width)
                last.copy_from(matrix + row * columns + whole, columns - whole)


def offsets_of(scope: Scope, walk: Walk, first: Index, count: Index, most: int) -> Pointer:
    """A table of where some steps of a walk lie."""
    table = scope.code.scratch(INT64, most)
    for step in scope.code.range(0, count):
        table[step] = scope.offset(scope.unravel(first + step, walk.dims), walk.strides)
    return table


def pack_transposed(
    code: Code, panel: Pointer, width: int, rows: Pointer, stride: Index, count: Index, depth: Index
) -> None:
    """Turns up to `width` of some rows into a panel's columns. The last row fills it up."""
    lanes = math.gcd(code.target.lanes(rows.dtype), width)  # a package has narrower panels
    for column in code.range(0, width, lanes):
        lines = [rows + smaller(column + i, count - 1) * stride for i in range(lanes)]
        for k, present in code.tiles(depth, lanes):
            if present == lanes:
                for line in lines:
                    (line + lanes * stride + k).prefetch()
                turned = transposed_square([(line + k).load(lanes) for line in lines])
            else:
                turned = [Value.packed([x[k + i] for x in lines]) for i in range(present)]
            for i, vector in enumerate(turned):
                (panel + column + (k + i) * width).store(vector)
