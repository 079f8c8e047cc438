"""Kernels that combine elements along an axis: reductions, argmax and softmax."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from headrace.backends.native.codegen.code import Code, Pointer
from headrace.backends.native.codegen.values import Index, Value, smaller
from headrace.backends.native.kernels.kernel import Kernel, Scope, across, vectors
from headrace.graph.dtypes import FLOAT32, FLOAT64, DType
from headrace.graph.sizes import Dim, ceil_divide
from headrace.graph.types import Dims
from headrace.ops.reductions import Reduce

_CHAINS = 4  # independent vectors, to hide the latency of each addition
_RUN = 256  # additions, after which a sum moves into a wider total, so that errors stay small
_TASK_ELEMENTS = 2048


def _combine(op: Reduce) -> Callable[[Value, Value], Value]:
    return lambda a, b: cast(Value, op.combine.emit(a, b))


def _lanes(code: Code, dtype: DType) -> int:
    return code.target.lanes(max(dtype, FLOAT32, key=lambda each: each.itemsize))


def _rows_per_task(length: Dim) -> int:
    return max(_TASK_ELEMENTS // max(length, 1), 1) if isinstance(length, int) else 4


def _fold(
    code: Code,
    op: Reduce,
    dtype: DType,
    count: Index,
    widths: Sequence[int],
    step: Callable[[Index], Sequence[Value]],
) -> list[Value]:
    """Combines what `step` gives for each of `count` positions: vectors of these widths."""
    combine = _combine(op)
    neutral = [code.constant(op.neutral(dtype), dtype, lanes) for lanes in widths]
    wide = FLOAT64 if dtype == FLOAT32 and op.name in ("sum", "mean") else dtype
    totals = [code.variable(first.cast(wide)) for first in neutral]
    for start in code.range(0, count, _RUN):
        partial = [code.variable(first) for first in neutral]
        for position in code.range(start, smaller(start + _RUN, count)):
            for running, value in zip(partial, step(position), strict=True):
                running.value = combine(running.value, value)
        for total, running in zip(totals, partial, strict=True):
            total.value = combine(total.value, running.value.cast(wide))
    return [total.value.cast(dtype) for total in totals]


def _fold_row(code: Code, op: Reduce, row: Pointer, length: Index) -> Value:
    """Combines a row into a scalar."""
    dtype, combine, lanes = row.dtype, _combine(op), _lanes(code, row.dtype)
    parts = vectors(_CHAINS * lanes, lanes)
    width, total = _CHAINS * lanes, code.variable(code.constant(op.neutral(dtype), dtype))
    groups = length // width
    if not isinstance(groups, int) or groups:
        chains = _fold(
            code,
            op,
            dtype,
            groups,
            [lanes] * _CHAINS,
            lambda group: [(row + group * width + offset).load(lanes) for offset, _ in parts],
        )
        total.value = across(functools.reduce(combine, chains), combine)
    for position, count in code.tiles(length - groups * width, lanes, groups * width):
        total.value = combine(total.value, across((row + position).load(count), combine))
    return total.value


@dataclass(frozen=True)
class Reduction(Kernel):
    """Reduces the middle axis of [outer, length, inner]. Pointers: the input and the output."""

    op: Reduce
    dtype: DType
    outer: Dim
    length: Dim
    inner: Dim
    width: int  # of the part of `inner` that one task takes

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.dtype

    @property
    def grid(self) -> Dims:
        if self.inner == 1:
            return ceil_divide(self.outer, _rows_per_task(self.length)), 1
        return self.outer, ceil_divide(self.inner, self.width)

    @property
    def cycles(self) -> Dim:
        return self.outer * self.length * self.inner // 4

    def task(self, scope: Scope, outer: Index, block: Index) -> None:
        source, output = scope.pointers
        length, inner = scope(self.length), scope(self.inner)
        if self.inner == 1:
            first, count = scope.block(outer, _rows_per_task(self.length), self.outer)
            for row in scope.code.range(first, first + count):
                total = _fold_row(scope.code, self.op, source + row * length, length)
                output[row] = self._finished(scope, total)
            return
        first, count = scope.block(block, self.width, self.inner)
        for column, width in scope.tiles(first, count, self.width, self.inner):
            top = source + outer * length * inner + column
            self._columns(scope, top, output + outer * inner + column, width)

    def _columns(self, scope: Scope, top: Pointer, output: Pointer, width: int) -> None:
        parts = vectors(width, _lanes(scope.code, self.dtype))

        def row(index: Index) -> list[Value]:
            return [(top + index * scope(self.inner) + at).load(lanes) for at, lanes in parts]

        widths = [lanes for _, lanes in parts]
        totals = _fold(scope.code, self.op, self.dtype, scope(self.length), widths, row)
        for (offset, _), total in zip(parts, totals, strict=True):
            (output + offset).store(self._finished(scope, total))

    def _finished(self, scope: Scope, total: Value) -> Value:
        count = scope.code.value(scope(self.length))
        return total / count.cast(self.dtype) if self.op.name == "mean" else total


@dataclass(frozen=True)
class Position(Kernel):
    """The first largest or smallest along the middle axis of [outer, length, inner]."""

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
        for column, lanes in scope.tiles(first, count, _lanes(code, self.dtype), self.inner):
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


@dataclass(frozen=True)
class RowSoftmax(Kernel):
    """Pointers: the input and the output."""

    dtype: DType
    rows: Dim
    length: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.dtype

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
        for at, lanes in code.tiles(length, _lanes(code, self.dtype)):
            (output + at).store(((source + at).load(lanes) - largest).call("exp"))
        total = _fold_row(code, Reduce("sum", None), output, length)
        for at, lanes in code.tiles(length, _lanes(code, self.dtype)):
            (output + at).store((output + at).load(lanes) / total)
