"""The gradients of attention, from probabilities that are computed again.

A task owns one head, so no two add to the same key's gradient. It packs what has a row for each
key once. A tile of queries then goes through the scores, the softmax and its gradient while its
rows are in cache, and a block of such tiles adds its share to the gradients of the keys and values.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.attention import softmax
from headrace.backends.cpu.kernels.attention.problem import Line, Matrices, Strides
from headrace.backends.cpu.kernels.blocked_sum import BLOCK
from headrace.backends.cpu.kernels.formula import Formula, Result
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes, microkernel
from headrace.backends.cpu.kernels.kernel import (
    WORKSPACE_BYTES,
    Kernel,
    Scope,
    horizontal_reduce,
    vectors,
)
from headrace.backends.cpu.kernels.shuffles import transposed_square
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir.dtypes import FLOAT64, INT32, DType
from headrace.ir.sizes import Dim, ceil_divide, if_negative, minimum, product
from headrace.ir.types import Dims

_BLOCK_ROWS = 72  # a multiple of each tile's height
_SPARE = 48  # after each row of scores, for the softmax and for a tile past the last key
_SPILLING_TASKS = 4  # for each thread


class Source(NamedTuple):
    """A product that makes scores."""

    size: int
    scale: float
    left: Strides  # a row for each query
    right: Strides


class Sink(NamedTuple):
    """A product that uses one of the formula's results."""

    result: int
    by_keys: bool  # whether the output has a row for each key, and the factor one for each query
    size: int
    scale: float
    factor: Strides
    output: Strides


class Gradients(NamedTuple):
    """A batch of attentions, and what is wanted of each.

    The formula takes the probabilities, the row's total, the sources and the operands.
    """

    dtype: DType
    batch: Dims
    query_count: Dim
    key_count: Dim
    sources: tuple[Source, ...]
    operands: tuple[Strides, ...]
    formula: Formula
    logits: int
    summand: int | None  # of the total
    sinks: tuple[Sink, ...]


class Scratch(NamedTuple):
    """A task's memory. If that outgrows the workspace, a few tasks take all heads in turn."""

    height: int  # of a tile
    width: int
    pitch: Dim  # of a row of scores
    size: Dim
    spills: Dim  # 1 or 0
    tasks: Dim


def choose_scratch(target: Target, problem: Gradients, threads: Dim) -> Scratch:
    height, width = target.registers * 3 // 8, 2 * target.lanes(problem.dtype)
    pitch = ceil_divide(problem.key_count, width) * width + _SPARE
    count = pitch * sum(_rows_of(problem, height, width))
    spills = if_negative(WORKSPACE_BYTES - count * problem.dtype.itemsize, 1, 0)
    heads = product(problem.batch)
    tasks = if_negative(-spills, minimum(heads, _SPILLING_TASKS * threads), heads)
    return Scratch(height, width, pitch, count, spills, tasks)


def _rows_of(problem: Gradients, height: int, width: int) -> Iterator[int]:
    """The parts of the scratch, in rows of scores: packed or summed keys, tiles, and blocks."""
    yield from (x.size for x in problem.sources)
    yield from (math.ceil(x.size / width) * width for x in problem.sinks)
    yield from [height] * (1 + len(problem.sources))
    yield from [_BLOCK_ROWS] * len(problem.formula.results)


@immutable
class AttentionGradients(Kernel):
    """Pointers: the spilled scratch, the outputs, the sources' and sinks' factors, the operands."""

    problem: Gradients
    scratch: Scratch
    heads: Dim
    uses_workspace = True

    @property
    def operands(self) -> Sequence[DType]:
        dtype, sources, sinks = self.problem.dtype, self.problem.sources, self.problem.sinks
        floats = [dtype] * (1 + 2 * len(sinks) + 2 * len(sources))
        return (*floats, *self.problem.formula.inputs[2 + len(sources) :])

    @property
    def grid(self) -> Dims:
        return (self.scratch.tasks,)

    @property
    def cycles(self) -> Dim:
        problem = self.problem
        each = sum(x.size for x in problem.sources) + sum(x.size for x in problem.sinks) + 48
        return self.heads * (problem.query_count + 8) * (problem.key_count + 16) * each // 16

    def task(self, scope: Scope, first: Index) -> None:
        code, dtype = scope.code, self.problem.dtype
        spilled = scope.pointers[0] + first * scope(self.scratch.size)
        spills = code.value(scope(self.scratch.spills)) > 0
        memory = code.pointer(spills.select(spilled.address, scope.workspace(dtype).address), dtype)
        head = code.variable(first)
        for _ in code.repeat_while(lambda: head.value < scope(self.heads)):
            _Head(self, scope, scope.unravel(head.value, self.problem.batch), memory).write()
            head.value += scope(self.scratch.tasks)


class _Head:
    """The writer of one head's work."""

    def __init__(
        self, kernel: AttentionGradients, scope: Scope, batch: Sequence[Index], memory: Pointer
    ) -> None:
        self.code, self.problem = scope.code, kernel.problem
        self.height, self.width, self.pitch = *kernel.scratch[:2], scope(kernel.scratch.pitch)
        problem, pointers = kernel.problem, iter(scope.pointers[1:])
        self.lanes = self.code.target.lanes(problem.dtype)
        self.queries, self.keys = scope(problem.query_count), scope(problem.key_count)

        def matrices(strides: Strides) -> Matrices:
            return Matrices.at(scope, batch, next(pointers), strides)

        self.outputs = [matrices(x.output) for x in problem.sinks]
        self.pairs = [(matrices(x.left), matrices(x.right)) for x in problem.sources]
        self.factors = [matrices(x.factor) for x in problem.sinks]
        self.operands = [*map(matrices, problem.operands)]

        starts = itertools.accumulate(_rows_of(problem, self.height, self.width), initial=0)
        parts = (memory + self.pitch * rows for rows in starts)
        self.packed = [next(parts) for _ in problem.sources]
        self.kept = [next(parts) for _ in problem.sinks]  # a packed factor, or sums by key
        self.powers, *self.scores = (next(parts) for _ in range(1 + len(problem.sources)))
        self.results = [next(parts) for _ in problem.formula.results]

    def write(self) -> None:
        code, problem = self.code, self.problem
        sinks = list(zip(problem.sinks, self.factors, self.kept, self.outputs, strict=True))
        for source, (_, right), packed in zip(
            problem.sources, self.pairs, self.packed, strict=True
        ):
            self._pack_columns(source, right, packed)
        for sink, factor, kept, _ in sinks:
            if sink.by_keys:
                kept.clear(self.pitch * sink.size)
            else:
                self._pack_rows(sink, factor, 0, self.keys, kept, self.pitch)
        for first in code.range(0, self.queries, _BLOCK_ROWS):
            count = smaller(self.queries - first, _BLOCK_ROWS)
            for top in code.range(0, count, self.height):
                self._score(first + top)
                self._differentiate(first + top, top)
                for sink, _, kept, output in (x for x in sinks if not x[0].by_keys):
                    self._by_queries(sink, kept, output, first + top, top)
            for sink, factor, kept, _ in (x for x in sinks if x[0].by_keys):
                self._by_keys(sink, factor, kept, first, count)
        for sink, _, kept, output in (x for x in sinks if x[0].by_keys):
            for key in code.range(0, self.keys):
                for at, lanes in code.tiles(sink.size, self.lanes):
                    output.line(key).store(at, (kept + key * sink.size + at).load(lanes))

    def _line(self, x: Matrices, query: Index) -> Line:
        """The rows that fill up the last tile repeat the last query."""
        return x.line(smaller(query, self.queries - 1))

    def _pack_columns(self, source: Source, right: Matrices, packed: Pointer) -> None:
        """Lays keys out as panels of [size, width]. The last key fills up the last of them."""
        code, lanes, width = self.code, self.lanes, self.width
        for at in code.range(0, (self.keys + width - 1) // width * width, lanes):
            panel = packed + at // width * (width * (source.size - 1)) + at
            lines = [right.line(smaller(at + i, self.keys - 1)) for i in range(lanes)]
            for d, present in code.tiles(source.size, lanes):
                square = transposed_square([x.load(d, present).widened(lanes) for x in lines])
                for i, vector in enumerate(square[:present]):
                    (panel + (d + i) * width).store(vector * source.scale)

    def _pack_rows(
        self, sink: Sink, x: Matrices, first: Index, count: Index, panels: Pointer, rows: Index
    ) -> None:
        """Lays some rows out as panels of [rows, width]."""
        for row in self.code.range(0, count):
            for column, present in self.code.tiles(sink.size, self.width):
                for at, lanes in vectors(present, self.lanes):
                    vector = x.line(first + row).load(column + at, lanes) * sink.scale
                    (panels + column * rows + row * self.width + at).store(vector)

    def _product(
        self, lines: Sequence[Pointer], step: Index, panel: Pointer, width: int, depth: Index
    ) -> list[list[Value]]:
        def place(k: Index) -> tuple[Index, Pointer]:
            return k * step, panel + k * self.width

        types = GemmTypes.all(self.problem.dtype)
        return microkernel(self.code, types, lines, width, [depth], place, padded=False)

    def _score(self, query: Index) -> None:
        parts = zip(self.problem.sources, self.pairs, self.packed, self.scores, strict=True)
        for source, (left, _), packed, scores in parts:
            lines = [self._line(left, query + i).start for i in range(self.height)]
            for i in self.code.range(self.height, 2 * self.height):  # the next tile's
                left.line(query + i).start.prefetch(source.size)
            for at in self.code.range(0, self.keys, self.width):
                panel = packed + at * source.size
                tile = self._product(lines, left.column, panel, self.width, source.size)
                for i, sums in enumerate(tile):
                    (scores + i * self.pitch + at).store_all(sums)

    def _inputs(self, query: Index, row: Index, at: Index) -> list[Value]:
        """The formula's sources and operands, for one vector of a tile's row."""
        scores = [(x + row * self.pitch + at).load(self.lanes) for x in self.scores]
        lines = (self._line(x, query + row) for x in self.operands)
        return [*scores, *(x.clamped(self.code, at, self.lanes, self.keys) for x in lines)]

    def _value(self, number: int, inputs: Sequence[Value]) -> Value:
        """One of the formula's values. LLVM drops the terms and inputs that it does not need."""
        formula = replace(self.problem.formula, results=(Result(number, self.problem.dtype),))
        return formula.apply(self.code, inputs, self.lanes)[0]

    def _softmax(self, query: Index) -> Pointer:
        """Leaves a tile's powers, and gives the reciprocal of each row's sum of those."""
        code, dtype, lanes = self.code, self.problem.dtype, self.lanes
        largest, sums = code.scratch(dtype, self.height), code.scratch(FLOAT64, self.height)
        unknown = [code.constant(0, dtype)] * 2
        for row in code.range(0, self.height):
            powers = self.powers + row * self.pitch
            most = code.variable(softmax.lowest(code, dtype).splat(lanes))
            for at in code.range(0, self.keys, lanes):
                logits = self._value(self.problem.logits, [*unknown, *self._inputs(query, row, at)])
                (powers + at).store(logits)
                most.value = softmax.greater(most.value, logits)
            (powers + self.keys).store(
                code.constant(-math.inf, dtype, softmax.SPARE_VECTORS * lanes)
            )
            largest[row] = horizontal_reduce(most.value, softmax.greater)
        sums.clear(self.height)
        for first in code.range(0, self.keys, BLOCK):
            for top in code.range(0, self.height, 2):
                rows = [self.powers + (top + i) * self.pitch + first for i in range(2)]
                count, limits = smaller(self.keys - first, BLOCK), [largest[top], largest[top + 1]]
                for i, total in enumerate(softmax.exponentiate(code, rows, limits, count)):
                    sums[top + i] += total.cast(FLOAT64)
        for row in code.range(0, self.height):
            largest[row] = (sums[row].like(1) / sums[row]).cast(dtype)
        return largest

    def _differentiate(self, query: Index, top: Index) -> None:
        """Writes a tile's rows of the formula's results, from `top` on."""
        code, problem, lanes = self.code, self.problem, self.lanes
        factors, zero = self._softmax(query), code.constant(0, problem.dtype)
        totals = code.scratch(problem.dtype, self.height)

        def inputs(row: Index, at: Index, factor: Value, total: Value) -> list[Value]:
            powers = (self.powers + row * self.pitch + at).load(lanes)
            return [powers * factor, total, *self._inputs(query, row, at)]

        totals.clear(self.height)
        for row in code.range(0, self.height) if problem.summand is not None else ():
            assert problem.summand is not None
            factor, total = factors[row], code.variable(code.constant(0, FLOAT64, lanes))
            places = Value.packed([code.constant(i, INT32) for i in range(lanes)])
            for at in code.range(0, self.keys, lanes):
                terms = self._value(problem.summand, inputs(row, at, factor, zero))
                exists = places < code.value(smaller(self.keys - at, lanes)).cast(INT32)
                total.value += exists.select(terms, zero).cast(FLOAT64)
            totals[row] = horizontal_reduce(total.value, operator.add).cast(problem.dtype)
        for row in code.range(0, self.height):
            known = factors[row], totals[row]
            for at in code.range(0, self.keys, lanes):
                values = problem.formula.apply(code, inputs(row, at, *known), lanes)
                for result, value in zip(self.results, values, strict=True):
                    (result + (top + row) * self.pitch + at).store(value)

    def _by_queries(
        self, sink: Sink, panels: Pointer, output: Matrices, query: Index, top: Index
    ) -> None:
        lines = [self.results[sink.result] + (top + i) * self.pitch for i in range(self.height)]
        for column, present in self.code.tiles(sink.size, self.width):
            tile = self._product(lines, 1, panels + column * self.pitch, present, self.keys)
            for i, sums in enumerate(tile):  # a repeated row stores the same again
                for j, vector in enumerate(sums):
                    self._line(output, query + i).store(column + j * self.lanes, vector)

    def _by_keys(
        self, sink: Sink, factor: Matrices, kept: Pointer, first: Index, count: Index
    ) -> None:
        """Adds a block's share. A tile past the last key adds to sums that are never read."""
        code, columns = self.code, math.ceil(sink.size / self.width) * self.width
        panels = code.scratch(self.problem.dtype, _BLOCK_ROWS * columns)
        self._pack_rows(sink, factor, first, count, panels, _BLOCK_ROWS)
        for key in code.range(0, self.keys, self.height):
            lines = [self.results[sink.result] + key + i for i in range(self.height)]
            for column, present in code.tiles(sink.size, self.width):
                tile = self._product(
                    lines, self.pitch, panels + column * _BLOCK_ROWS, present, count
                )
                for i, sums in enumerate(tile):
                    for j, vector in enumerate(sums):
                        total = kept + (key + i) * sink.size + column + j * self.lanes
                        total.store(total.load(vector.lanes) + vector)
