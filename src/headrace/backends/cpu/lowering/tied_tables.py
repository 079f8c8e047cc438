"""Tied embeddings: a table that is gathered from, and whose transpose a product has packed.

The gather then reads the product's panels, so that the table is in memory once.
"""

from __future__ import annotations

from collections.abc import Iterable

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gather_scatter import GatherRows
from headrace.backends.cpu.kernels.gemm.packing import PackPanels
from headrace.backends.cpu.kernels.kernel import Scope
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index
from headrace.compiler.weights import Weight
from headrace.ops.shape.transpose import Transpose

_LEAST_ELEMENTS = 1 << 18  # a smaller table is not worth a slower gather


@immutable
class GatherColumns(GatherRows):
    """A gather of a table's rows, which lie as the columns of packed panels."""

    width: int

    def _copy(self, scope: Scope, table: Pointer, index: Index, row: Pointer) -> None:
        panel, depth = index // self.width, scope(self.inner)
        column = table + panel * self.width * depth + (index - panel * self.width)
        for at in scope.code.range(0, depth):
            row[at] = column[at * self.width]


def packed_tables(weights: Iterable[Weight]) -> dict[Weight, Weight]:
    """For each large matrix whose transpose is among these weights in panels, those panels."""
    return {
        transposed.inputs[0]: weight
        for weight in weights
        if type(op := weight.op) is PackPanels and op.shape[0] == op.depth_per_lane == 1
        if op.shape[1] * op.shape[2] >= _LEAST_ELEMENTS
        if (transposed := weight.inputs[0]).op == Transpose((1, 0))
    }
