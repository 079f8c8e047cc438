"""Kernels that combine elements along an axis: reductions, argmax and softmax."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, cast

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.formula import Formula
from headrace.backends.cpu.kernels.kernel import (
    Kernel,
    Scope,
    UnaryKernel,
    horizontal_reduce,
    lanes_for,
    vectors,
)
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir.dtypes import FLOAT32, FLOAT64, DType
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims, strides_of
from headrace.ops.reduce.reduction import Reduce

_EXP_VECTORS = 4
_CHAINS = 4  # independent vectors, to hide the latency of each addition
_RUN = 256  # additions, after which a sum moves into a wider total, so that errors stay small
_TASK_ELEMENTS = 2048

Kinds: TypeAlias = Sequence[tuple[Reduce, DType]]  # of several totals
Load: TypeAlias = Callable[[Index, int], Sequence[Value]]  # of a position and the lanes


class _Running(NamedTuple):
    op: Reduce
    first: Value


def _combine(op: Reduce) -> Callable[[Value, Value], Value]:
    return lambda a, b: cast(Value, op.combine.emit(a, b))


def _rows_per_task(length: Dim) -> int:
    return max(_TASK_ELEMENTS // max(length, 1), 1) if isinstance(length, int) else 4


def _fold(
    code: Code, running: Sequence[_Running], count: Index, step: Callable[[Index], Sequence[Value]]
) -> list[Value]:
    """Combines what `step` gives for each of `count` positions: one vector for each total."""
    totals = [code.variable(first.cast(_wide(op, first.dtype))) for op, first in running]
    for start in code.range(0, count, _RUN):
        partial = [code.variable(first) for _, first in running]
        for position in code.range(start, smaller(start + _RUN, count)):
            for (op, _), held, value in zip(running, partial, step(position), strict=True):
                held.value = _combine(op)(held.value, value.cast(held.value.dtype))
        for (op, _), total, held in zip(running, totals, partial, strict=True):
            total.value = _combine(op)(total.value, held.value.cast(total.value.dtype))
    return [total.value.cast(x.dtype) for total, (_, x) in zip(totals, running, strict=True)]


def _wide(op: Reduce, dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT32 and op.name in ("sum", "mean") else dtype


def running_dtype(op: Reduce, dtype: DType) -> DType:
    """A mean's sum is wide throughout, as it may be beyond float32 where the mean is not."""
    return _wide(op, dtype) if op.name == "mean" else dtype


def _neutral(code: Code, kinds: Kinds, lanes: int) -> list[_Running]:
    return [
        _Running(op, code.constant(op.neutral(dtype), running_dtype(op, dtype), lanes))
        for op, dtype in kinds
    ]


def _fold_rows(
    code: Code, kinds: Kinds, length: Index, lanes: int, chains: int, load: Load
) -> list[Value]:
    """Combines rows of one length, each into a scalar. `load` gives a vector of each."""
    combines, width = [_combine(op) for op, _ in kinds], chains * lanes
    totals, groups = (
        [code.variable(first) for _, first in _neutral(code, kinds, 1)],
        length // width,
    )
    if not isinstance(groups, int) or groups:
        folded = _fold(
            code,
            _neutral(code, kinds, lanes) * chains,
            groups,
            lambda group: [
                x for at in range(0, width, lanes) for x in load(group * width + at, lanes)
            ],
        )
        for i, (total, combine) in enumerate(zip(totals, combines, strict=True)):
            total.value = horizontal_reduce(
                functools.reduce(combine, folded[i :: len(kinds)]), combine
            )
    for position, count in code.tiles(length - groups * width, lanes, groups * width):
        for total, combine, x in zip(totals, combines, load(position, count), strict=True):
            total.value = combine(
                total.value, horizontal_reduce(x.cast(total.value.dtype), combine)
            )
    return [total.value for total in totals]


def _kinds(formula: Formula, ops: Sequence[Reduce]) -> Kinds:
    return [(op, x.dtype) for op, x in zip(ops, formula.results[-len(ops) :], strict=True)]


def fold_formula(
    code: Code, formula: Formula, ops: Sequence[Reduce], length: Index, load: Load
) -> list[Value]:
    """Combines a formula's last results along a row. `load` computes a vector of each."""
    # A long formula hides the latency by itself.
    chains = _CHAINS if formula.cycles + len(ops) <= _CHAINS + 1 else 1
    lanes = lanes_for(code, *formula.operands)
    return _fold_rows(code, _kinds(formula, ops), length, lanes, chains, load)


def finished(op: Reduce, total: Value, count: Index) -> Value:
    return total / total.code.value(count).cast(total.dtype) if op.name == "mean" else total


def _fold_row(code: Code, op: Reduce, row: Pointer, length: Index) -> Value:
    kinds, lanes = [(op, row.dtype)], lanes_for(code, row.dtype)
    return _fold_rows(code, kinds, length, lanes, _CHAINS, lambda at, n: [(row + at).load(n)])[0]


@immutable
class Reduction(Kernel):
    """Walks a formula over [outer, length, inner], and reduces its last results along `length`.

    Pointers: the results that are stored whole, the totals, then the inputs. With a `share`, each
    task takes only so much of the length, and the totals are [outer, parts, inner].
    """

    formula: Formula
    ops: tuple[Reduce, ...]
    outer: Dim
    length: Dim
    inner: Dim
    strides: tuple[Dims, ...]  # for each input; the last that counts is 0 or 1
    width: int  # of the part of `inner` that one task takes
    totals: tuple[DType, ...]  # as they are stored
    share: int | None = None
    parts: Dim = 1

    @staticmethod
    def plain(op: Reduce, dtype: DType, dims: Dims, width: int, source: DType) -> Reduction:
        """The totals have `dtype`, and the elements `source`."""
        outer, length, inner = dims
        formula = Formula.copy(source)
        return Reduction(formula, (op,), outer, length, inner, (strides_of(dims),), width, (dtype,))

    @property
    def operands(self) -> Sequence[DType]:
        stored = self.formula.results[: -len(self.ops)]
        return (*(x.dtype for x in stored), *self.totals, *self.formula.inputs)

    @property
    def _task_rows(self) -> int:
        return _rows_per_task(self.length) if self.inner == 1 and not self.share else 1

    @property
    def grid(self) -> Dims:
        columns = ceil_divide(self.inner, self.width)
        return ceil_divide(self.outer, self._task_rows), self.parts, columns

    @property
    def cycles(self) -> Dim:
        each = self.formula.cycles + 2 * len(self.operands) - 3
        return self.outer * self.length * self.inner * each // 8

    def task(self, scope: Scope, rows: Index, part: Index, block: Index) -> None:
        first_row, row_count = scope.block(rows, self._task_rows, self.outer)
        span = scope.block(part, self.share, self.length) if self.share else (0, scope(self.length))
        for row in scope.code.range(0, row_count):
            outer = first_row + row
            corner = (outer * scope(self.parts) + part) * scope(self.inner)
            if self.inner == 1:
                self._store(scope, corner, self._along_row(scope, outer, *span))
                continue
            first, count = scope.block(block, self.width, self.inner)
            for column, width in scope.tiles(first, count, self.width, self.inner):
                for at, totals in self._down_columns(
                    scope, (outer, span[0], column), span[1], width
                ):
                    self._store(scope, corner + column + at, totals)

    def _along_row(self, scope: Scope, outer: Index, start: Index, count: Index) -> list[Value]:
        def load(position: Index, lanes: int) -> list[Value]:
            return self._values(scope, (outer, start + position, 0), lanes)

        return fold_formula(scope.code, self.formula, self.ops, count, load)

    def _down_columns(
        self, scope: Scope, top: tuple[Index, Index, Index], count: Index, width: int
    ) -> list[tuple[int, list[Value]]]:
        """For each vector of the columns, its offset and its totals."""
        (outer, start, column), kinds, each = top, _kinds(self.formula, self.ops), len(self.ops)
        parts = vectors(width, lanes_for(scope.code, *self.formula.operands))

        def row(index: Index) -> list[Value]:
            places = (((outer, start + index, column + at), lanes) for at, lanes in parts)
            return [x for place in places for x in self._values(scope, *place)]

        running = [x for _, lanes in parts for x in _neutral(scope.code, kinds, lanes)]
        totals = _fold(scope.code, running, count, row)
        return [(at, totals[i * each :][:each]) for i, (at, _) in enumerate(parts)]

    def _values(self, scope: Scope, at: Sequence[Index], lanes: int) -> list[Value]:
        """Computes one vector of the formula. Stores what is stored, and gives what is reduced."""
        along = 1 if self.inner == 1 else 2
        sources = zip(scope.pointers[len(self.formula.results) :], self.strides, strict=True)
        inputs = [
            (pointer + scope.offset(at, strides)).load(1 if strides[along] == 0 else lanes)
            for pointer, strides in sources
        ]
        results = self.formula.apply(scope.code, inputs, lanes)
        position = scope.ravel(at, (self.outer, self.length, self.inner))
        for output, value in zip(scope.pointers, results[: -len(self.ops)], strict=False):
            (output + position).store(value)
        return results[-len(self.ops) :]

    def _store(self, scope: Scope, position: Index, totals: Sequence[Value]) -> None:
        outputs = scope.pointers[len(self.formula.results) - len(self.ops) :]
        for op, output, total in zip(self.ops, outputs, totals, strict=False):
            (output + position).store(finished(op, total, scope(self.length)))


@immutable
class ArgReduce(Kernel):
    """Argmax or argmin along the middle axis of [outer, length, inner]. The first of a tie wins."""

    largest: bool
    dtype: DType
    result: DType
    outer: Dim
    length: Dim
    inner: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.result

    @property
    def grid(self) -> Dims:
        return self.outer, ceil_divide(self.inner, 64)

    @property
    def cycles(self) -> Dim:
        return self.outer * self.length * self.inner

    def task(self, scope: Scope, outer: Index, block: Index) -> None:
        code, (source, output) = scope.code, scope.pointers
        length, inner = scope(self.length), scope(self.inner)
        first, count = scope.block(block, 64, self.inner)
        for column, lanes in scope.tiles(first, count, lanes_for(code, self.dtype), self.inner):
            top = source + outer * length * inner + column
            best = code.variable(top.load(lanes))
            place = code.variable(code.constant(0, lanes=lanes))
            for index in code.range(1, length):
                x, held = (top + index * inner).load(lanes), best.value
                # Written with `not`, so that a NaN wins, unless one is held already.
                wins = ~(x <= held if self.largest else x >= held) & held.equals(held)
                best.value = wins.select(x, held)
                place.value = wins.select(code.value(index), place.value)
            (output + outer * inner + column).store(place.value)


@immutable
class RowSoftmax(UnaryKernel):
    """Softmax along the last axis."""

    rows: Dim
    length: Dim

    @property
    def grid(self) -> Dims:
        return (ceil_divide(self.rows, _rows_per_task(self.length)),)

    @property
    def cycles(self) -> Dim:
        return self.rows * (self.length * 2 + 40)

    def task(self, scope: Scope, block: Index) -> None:
        first, count = scope.block(block, _rows_per_task(self.length), self.rows)
        length = scope(self.length)
        for row in scope.code.range(first, first + count):
            source, output = (pointer + row * length for pointer in scope.pointers)
            self._row(scope.code, source, output, length)

    def _row(self, code: Code, source: Pointer, output: Pointer, length: Index) -> None:
        largest = _fold_row(code, Reduce("max", None), source, length)
        lanes, ahead = lanes_for(code, self.dtype), source + length

        def exponentiate(at: Index, count: int) -> None:
            (output + at).store(((source + at).load(count) - largest).call("exp"))

        # Several vectors at once overlap their long chains, and the next row arrives meanwhile.
        run = _EXP_VECTORS * lanes
        for at in code.range(0, whole := length // run * run, run):
            exponentiate(at, run)
            (ahead + at).prefetch(run)
        for at, count in code.tiles(length - whole, lanes, whole):
            exponentiate(at, count)
        total = _fold_row(code, Reduce("sum", None), output, length)
        for at, count in code.tiles(length, lanes):
            (output + at).store((output + at).load(count) / total)
