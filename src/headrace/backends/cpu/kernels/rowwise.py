"""Several passes over a few rows at a time, with what lies between them on the stack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.formula import Formula
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, lanes_for
from headrace.backends.cpu.kernels.reduction import finished, fold_formula
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ops.reduce.reduction import Reduce

_TASK_ELEMENTS = 2048


class RowOperand(NamedTuple):
    """A tensor as [rows, length]. A stride is 0 where it is the same along that axis."""

    dtype: DType
    row: int
    column: int


class RowPass(NamedTuple):
    """One pass over a row: a formula, with reductions of its last results."""

    formula: Formula
    ops: tuple[Reduce, ...]  # of its last results
    tables: tuple[int, ...]  # for the formula's results, and then its inputs
    on_totals: bool  # whether it has one element for each row


@immutable
class RowPasses(Kernel):
    """Fused passes over rows. Pointers: the `tables`. Passes count those, then the `private`."""

    rows: Dim
    length: int
    tables: tuple[RowOperand, ...]
    private: tuple[RowOperand, ...]
    passes: tuple[RowPass, ...]

    @property
    def operands(self) -> Sequence[DType]:
        return [table.dtype for table in self.tables]

    @property
    def _task_rows(self) -> int:
        return max(_TASK_ELEMENTS // self.length, 1)

    @property
    def grid(self) -> tuple[Dim]:
        return (ceil_divide(self.rows, self._task_rows),)

    @property
    def cycles(self) -> Dim:
        each = sum(x.formula.cycles + len(x.tables) for x in self.passes if not x.on_totals)
        return self.rows * self.length * each // 8

    def task(self, scope: Scope, block: Index) -> None:
        code, tables = scope.code, (*self.tables, *self.private)
        first, count = scope.block(block, self._task_rows, self.rows)
        starts = [x + first * table.row for x, table in zip(scope.pointers, tables, strict=False)]
        starts += [code.scratch(x.dtype, x.row * self._task_rows) for x in self.private]
        # A pass takes all the rows before the next begins, so that their latencies overlap.
        for each in self.passes:
            for row in code.range(0, count):
                places = [(starts[i] + row * tables[i].row, tables[i].column) for i in each.tables]
                self._row(code, each, places)

    def _row(self, code: Code, each: RowPass, places: Sequence[tuple[Pointer, int]]) -> None:
        results = len(each.formula.results)
        stored, lanes = results - len(each.ops), lanes_for(code, *each.formula.operands)
        inputs = [x if moves else x.load() for x, moves in places[results:]]

        def compute(at: Index, count: int) -> list[Value]:
            values = [x if isinstance(x, Value) else (x + at).load(count) for x in inputs]
            values = each.formula.apply(code, values, count)
            for (output, _), value in zip(places, values[:stored], strict=False):
                (output + at).store(value)
            return values[stored:]

        if not each.ops:
            for at, count in code.tiles(1 if each.on_totals else self.length, lanes):
                compute(at, count)
            return
        totals = fold_formula(code, each.formula, each.ops, self.length, compute)
        for (output, _), op, total in zip(places[stored:], each.ops, totals, strict=False):
            output.store(finished(op, total, self.length))
