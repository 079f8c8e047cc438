"""A GEMM of bytes that sums in int16 at first, and takes apart the few steps where that may fail.

Without VNNI, x86 is fastest where an int16 can hold the sum of two or four products. Trained
weights are mostly small, so in most steps they prove that it can. `SplitSteps` halves the rest.
"""

from __future__ import annotations

import math

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm.gemm import Gemm
from headrace.backends.cpu.kernels.gemm.integer_weights import QUAD, halved
from headrace.backends.cpu.kernels.gemm.microkernel import microkernel
from headrace.backends.cpu.kernels.kernel import Scope
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.backends.cpu.vm.memory import aligned_empty
from headrace.compiler.weights import Packing
from headrace.ir.dtypes import INT64, Array, DType

_LINE = 64  # bytes of a cache line


@immutable
class SplitStepGemm(Gemm):
    """One product, whose tiles also take the extra steps that `SplitSteps` lists for a panel."""

    def with_extra_steps(
        self, scope: Scope, lines: list[Pointer], columns: tuple[Index, int], own: list[list[Value]]
    ) -> list[list[Value]]:
        code, (column, width), full = scope.code, columns, self.tiling.columns
        assert isinstance(self.columns, int) and isinstance(self.depth_count, int)
        panels, step_bytes = -(-self.columns // full), full * self.types.depth_per_lane
        table = scope.pointers[1] + _whole_lines(panels * self.depth_count * step_bytes)
        starts = code.pointer(table.address, INT64) + column // full
        records, first = table + _whole_lines((panels + 1) * INT64.itemsize), starts[0]

        def step(index: Index) -> tuple[Index, Pointer]:
            record = records + (first + index) * (_LINE + step_bytes)
            place = scope.unravel(code.pointer(record.address)[0], self.depth.dims)
            return scope.offset(place, self.depth.strides), record + _LINE

        sums = [[*map(code.variable, line)] for line in own]
        with code.when((count := starts[1] - first) > 0):
            extra = microkernel(code, self.types, lines, width, [count], step)
            for totals, terms in zip(sums, extra, strict=True):
                for total, term in zip(totals, terms, strict=True):
                    total.value += term
        return [[total.value for total in line] for line in sums]


@immutable
class SplitSteps(Packing):
    """Takes one matrix's panels of quads, and splits each step whose sums may overflow int16.

    It gives the panels, where each panel's extra steps start, and those, each after its position.
    """

    quads: int  # of a step
    lanes: int
    name = "split_steps"

    def evaluate(self, panels: Array) -> Array:
        _, count, depth, width, _ = panels.shape
        steps = panels.reshape(-1, self.quads, width // self.lanes, self.lanes * QUAD)
        steps = steps.swapaxes(1, 2).copy()
        extra, places = halved(steps)
        order = np.argsort(places, kind="stable")
        owners, positions = np.divmod(places[order], depth // self.quads)
        starts = np.searchsorted(owners, range(count + 1)).astype(np.int64)

        packed = aligned_empty((sum(self._sizes(panels.shape, len(extra))),), panels.dtype)
        dense, table, records = self._parts(packed, panels.shape)
        dense[...], table[...] = steps, starts
        records[:, :_LINE].view(np.int64)[...] = positions[:, None]
        records[:, _LINE:] = extra[order].reshape(records[:, _LINE:].shape)
        return packed

    def unpack(self, packed: Array, index: int, shape: tuple[int, ...], dtype: DType) -> Array:
        dense, starts, records = self._parts(packed, shape)
        firsts = np.repeat(np.arange(shape[1]) * (shape[2] // self.quads), np.diff(starts))
        places, steps = firsts + records[:, :_LINE].view(np.int64)[:, 0], dense.copy()
        np.add.at(steps, places, records[:, _LINE:].reshape(-1, *steps.shape[1:]))
        return steps.swapaxes(1, 2)

    def _sizes(self, shape: tuple[int, ...], extra: int) -> tuple[int, int, int]:
        table, record = (shape[1] + 1) * INT64.itemsize, _LINE + self.quads * shape[3] * QUAD
        return _whole_lines(math.prod(shape)), _whole_lines(table), extra * record

    def _parts(self, packed: Array, shape: tuple[int, ...]) -> tuple[Array, Array, Array]:
        dense, table, record = self._sizes(shape, 1)
        step = shape[3] // self.lanes, self.quads, self.lanes * QUAD
        return (
            packed[: math.prod(shape)].reshape(-1, *step),
            packed[dense : dense + table].view(np.int64)[: shape[1] + 1],
            packed[dense + table :].reshape(-1, record),
        )


def _whole_lines(count: int) -> int:
    return count + -count % _LINE
