"""The product of unsigned bytes and packed signed ones. Each lane holds four of the depth."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.formula import Epilogue
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, vectors
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Index, Value, llvm_type
from headrace.backends.cpu.vm.memory import aligned_copy
from headrace.ir.dtypes import INT32, Array, DType, as_dtype
from headrace.ir.op import Op
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims

_INT16, _UINT16 = as_dtype("int16"), as_dtype("uint16")
_TASK_TILES = 8


def _has_dot_product(target: Target) -> bool:
    needed = {"+avx512vnni"} if target.vector_bytes == 64 else {"+avx512vnni", "+avxvnni"}
    return target.vector_bytes >= 32 and not needed.isdisjoint(target.features.split(","))


def tile_for(target: Target) -> tuple[int, int]:
    """Rows and columns. Without the instruction, half of the registers hold unpacked operands."""
    height, count = (6, target.registers // 8) if _has_dot_product(target) else (3, 2)
    return height, count * target.lanes(INT32)


@immutable
class PackQuads(Op):
    """Lays [depth, columns] out as [panels, depth / 4, width, 4], filled up with zeros."""

    width: int
    name = "pack_quads"

    def evaluate(self, weights: Array) -> Array:
        depth, columns = weights.shape
        whole = np.pad(weights, [(0, -depth % 4), (0, -columns % self.width)])
        quads = whole.reshape(len(whole) // 4, 4, -1, self.width)
        return aligned_copy(quads.transpose(2, 0, 3, 1))


@immutable
class ByteProduct(Kernel):
    """Pointers: left and right, both as quads of bytes, then the epilogue's."""

    rows: Dim
    quads: int
    columns: int
    height: int  # of a tile
    width: int
    epilogue: Epilogue

    @property
    def operands(self) -> Sequence[DType]:
        return (INT32, INT32, *self.epilogue.operands)

    @property
    def grid(self) -> Dims:
        panels = ceil_divide(self.columns, self.width)
        return panels, ceil_divide(self.rows, self.height * _TASK_TILES)

    @property
    def cycles(self) -> Dim:
        arithmetic = self.rows * (self.quads + 2 * self.epilogue.formula.cycles)
        return self.columns * (arithmetic + 2 * self.quads) // 16

    def task(self, scope: Scope, panel: Index, block: Index) -> None:
        left, right, *finishing = scope.pointers
        rows = scope.block(block, self.height * _TASK_TILES, self.rows)
        columns = scope.block(panel, self.width, self.columns)
        for column, width in scope.tiles(*columns, self.width, self.columns):
            for row, height in scope.tiles(*rows, self.height, self.rows):
                operands = left + row * self.quads, right + column * self.quads
                sums = self._sums(scope.code, *operands, height, width)
                corner = row * self.columns + column
                self.epilogue.store_tile(scope.code, finishing, sums, corner, self.columns, column)

    def _sums(
        self, code: Code, left: Pointer, panel: Pointer, height: int, width: int
    ) -> list[list[Value]]:
        parts = vectors(width, lanes := code.target.lanes(INT32))
        zeros = code.constant(0, INT32, lanes)
        sums = [[code.variable(zeros) for _ in parts] for _ in range(height)]
        for k in code.range(0, self.quads):
            weights = [(panel + k * self.width + at).load(lanes) for at, _ in parts]
            for row, totals in enumerate(sums):
                quad = left[row * self.quads + k].splat(lanes)
                for total, weight in zip(totals, weights, strict=True):
                    total.value = _add_products(total.value, quad, weight)
        return [[x.value.first(n) for x, (_, n) in zip(row, parts, strict=True)] for row in sums]


def _add_products(total: Value, unsigned: Value, signed: Value) -> Value:
    code, lanes = total.code, total.lanes
    if _has_dot_product(code.target):
        name, operands = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", (total, unsigned, signed)
        result = code.call_named(name, total.ir.type, [x.ir for x in operands])
        return Value(code, result, INT32, lanes)

    def halves(x: Value, dtype: DType) -> Value:
        return Value(
            code, code.builder.bitcast(x.ir, llvm_type(dtype, 2 * lanes)), dtype, 2 * lanes
        )

    # Not x86's older product of bytes, which saturates. LLVM finds the one of 16-bit pairs.
    a, b = halves(unsigned, _UINT16), halves(signed, _INT16)
    for x, y in ((a & 255, (b << 8) >> 8), (a >> 8, b >> 8)):
        terms = x.bits_as(_INT16).cast(INT32) * y.cast(INT32)
        even, odd = (terms.shuffled(list(range(first, 2 * lanes, 2))) for first in (0, 1))
        total += even + odd
    return total
