"""Attention for many queries, with an online softmax, as in FlashAttention.

A task owns a block of queries, and packs a chunk of keys and values at a time. A tile of queries
takes that chunk through both products while its scores are in the first-level cache. Between
chunks, each query keeps its largest score, and its sums in float64.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.attention import softmax
from headrace.backends.cpu.kernels.attention.problem import (
    Line,
    Matrices,
    Problem,
    RowStage,
    Stage,
)
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes, microkernel
from headrace.backends.cpu.kernels.kernel import (
    WORKSPACE_BYTES,
    Kernel,
    Scope,
    horizontal_reduce,
    vectors,
)
from headrace.backends.cpu.kernels.shuffles import transposed_square
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir.dtypes import FLOAT64, DType, as_dtype
from headrace.ir.sizes import Dim, ceil_divide, maximum, minimum, product
from headrace.ir.types import Dims

_MOST_KEYS = _MOST_ROWS = 256  # of a chunk, and of a task
_FEWEST_ROWS = 48  # with fewer, packing would take a large part of a task's time
_TASKS_A_THREAD = 4


class Blocks(NamedTuple):
    """The sizes of a task's work. A row is one query of one head."""

    height: int  # the rows of a tile
    width: int  # the keys, or the columns of values, of a tile
    chunk: int  # the keys that are packed at once, a power of two
    most_rows: int
    rows: Dim  # of a task
    tasks: Dim  # of a group


def choose_blocks(target: Target, problem: Problem, threads: Dim) -> Blocks:
    itemsize, height = problem.dtype.itemsize, target.registers * 3 // 8
    width = 2 * target.lanes(problem.dtype)
    key_bytes = (problem.key_size + problem.value_size) * itemsize
    chunk = min(_MOST_KEYS, 1 << (WORKSPACE_BYTES // 3 // key_bytes).bit_length() - 1)
    row_bytes = (problem.key_size + 1) * itemsize + (problem.value_size + 1) * FLOAT64.itemsize
    most_rows = min(_MOST_ROWS, WORKSPACE_BYTES // 2 // row_bytes) // height * height

    count = maximum(problem.query_count * problem.group, 1)
    wanted = ceil_divide(_TASKS_A_THREAD * threads, maximum(product(problem.batch), 1))
    tasks = maximum(ceil_divide(count, most_rows), minimum(wanted, count // _FEWEST_ROWS))
    rows = ceil_divide(count, tasks * height) * height
    tasks = ceil_divide(problem.query_count * problem.group, rows)
    return Blocks(height, width, chunk, most_rows, rows, tasks)


@immutable
class TiledAttention(Kernel):
    """Fused attention. Pointers: output, queries, keys, values, the stages' operands."""

    problem: Problem
    blocks: Blocks
    is_monotone: bool  # whether the first stage rises or falls with the score, and may hide keys
    zeroes_nan: bool  # whether all that the second stage does is to make NaN zero
    uses_workspace = True

    @property
    def operands(self) -> Sequence[DType]:
        problem = self.problem
        return (*[problem.dtype] * 4, *problem.before.operands, *problem.after.operands)

    @property
    def grid(self) -> Dims:
        return (*self.problem.batch, self.blocks.tasks)

    @property
    def cycles(self) -> Dim:
        problem, rows = self.problem, product(self.grid) * (self.blocks.rows + 8)
        return rows * (problem.key_count + 16) * (problem.key_size + problem.value_size + 24) // 16

    def task(self, scope: Scope, *coordinates: Index) -> None:
        task = _Task(self, scope, coordinates[:-1], coordinates[-1])
        task.pack_queries()
        if self.zeroes_nan or not self.problem.after.formula.terms:
            task.sweep(adds_totals=True, mixes=True)
            task.store(divides=True)
        else:  # the second stage needs the true probabilities, and so the totals come first
            task.sweep(adds_totals=True, mixes=False)
            task.sweep(adds_totals=False, mixes=True)
            task.store(divides=False)


class _Magnitude:
    """The largest magnitude among some vectors, or NaN if there is one, as their bits compare."""

    def __init__(self, code: Code, dtype: DType) -> None:
        self._dtype, self._bits = dtype, as_dtype(f"i{dtype.itemsize}")
        self._largest = code.variable(code.constant(0, self._bits, code.target.lanes(dtype)))

    def add(self, vector: Value) -> None:
        largest = self._largest.value
        bits = abs(vector.widened(largest.lanes)).bits_as(self._bits)
        self._largest.value = largest.maximum(bits)

    @property
    def value(self) -> Value:
        return horizontal_reduce(self._largest.value, Value.maximum).bits_as(self._dtype)


class _Task:
    """The writer of one task. Rows count through the heads of a query, and then the queries."""

    def __init__(
        self, kernel: TiledAttention, scope: Scope, batch: Sequence[Index], block: Index
    ) -> None:
        self.kernel, self.code = kernel, scope.code
        self.problem, self.blocks = problem, blocks = kernel.problem, kernel.blocks
        self.lanes, self.types = self.code.target.lanes(problem.dtype), GemmTypes.all(problem.dtype)
        layouts = [problem.output, problem.queries, problem.keys, problem.values]
        layouts += (*problem.before.strides, *problem.after.strides)
        self.output, self.queries, self.keys, self.values, *others = (
            Matrices.at(scope, batch, *pair) for pair in zip(scope.pointers, layouts, strict=True)
        )
        split = len(problem.before.strides)
        self.early, self.late = others[:split], others[split:]
        self.key_count, self.first = scope(problem.key_count), block * scope(blocks.rows)
        in_all = scope(problem.query_count) * problem.group
        self.rows = smaller(in_all - self.first, scope(blocks.rows))
        self._next_group = [scope(x.batch[-1]) if x.batch else 0 for x in layouts[1:4]]
        self.query_magnitude = _Magnitude(self.code, problem.dtype)

        self._workspace, self._used = scope.workspace(as_dtype("uint8")), 0
        self.pitch = blocks.chunk + softmax.SPARE_VECTORS * self.lanes
        value_columns = math.ceil(problem.value_size / blocks.width) * blocks.width
        self.packed_queries = self._take(blocks.most_rows * problem.key_size)
        self.packed_keys = self._take(blocks.chunk * problem.key_size)
        self.packed_values = self._take(blocks.chunk * value_columns)
        self.scores = self._take(blocks.height * self.pitch)
        self.largest = self._take(blocks.most_rows)
        self.shrinkage = self._take(blocks.height)  # of a tile's sums, as their maxima have grown
        self.zero_mix = self._take(problem.value_size)  # NaN in a column that is not finite
        self.totals = self._take(blocks.most_rows, FLOAT64)
        self.sums = self._take(blocks.most_rows * problem.value_size, FLOAT64)

    def _take(self, count: int, dtype: DType | None = None) -> Pointer:
        dtype = self.problem.dtype if dtype is None else dtype
        pointer = self.code.pointer((self._workspace + self._used).address, dtype)
        self._used += math.ceil(count * dtype.itemsize / 64) * 64
        assert self._used <= WORKSPACE_BYTES
        return pointer

    def _line(self, x: Matrices, row: Index, column: Index = 0) -> Line:
        """The rows that fill up the last tile repeat the task's last."""
        position, group = self.first + smaller(row, self.rows - 1), self.problem.group
        query = position // group
        return x.line(query, position - query * group if group > 1 else 0, column)

    def _stage(
        self, stage: Stage, operands: Sequence[Matrices], row: Index, first: Index, count: Index
    ) -> RowStage:
        lines = [self._line(x, row, first) for x in operands]
        return RowStage(self.code, stage.formula, lines, count)

    def pack_queries(self) -> None:
        code, problem, height = self.code, self.problem, self.blocks.height
        rows = (self.rows + height - 1) // height * height
        for row in code.range(0, rows):
            line = self._line(self.queries, row)
            for at, lanes in vectors(problem.key_size, self.lanes):
                vector = line.load(at, lanes) * problem.scale
                (self.packed_queries + row * problem.key_size + at).store(vector)
                self.query_magnitude.add(vector)
            self.largest[row] = softmax.lowest(code, problem.dtype)
        self.totals.clear(rows)
        self.sums.clear(rows * problem.value_size)
        self.zero_mix.clear(problem.value_size)

    def _pack_keys(self, first: Index, count: Index) -> Value:
        """Lays keys out as panels of [key_size, width], and gives their largest magnitude."""
        code, lanes, width, size = self.code, self.lanes, self.blocks.width, self.problem.key_size
        magnitude = _Magnitude(code, self.problem.dtype)
        for at in code.range(0, (count + width - 1) // width * width, lanes):
            panel = self.packed_keys + at // width * (width * (size - 1)) + at
            if self.keys.line(0).is_dense:
                lines = [self.keys.line(first + smaller(at + i, count - 1)) for i in range(lanes)]
                for d, present in code.tiles(size, lanes):
                    square = transposed_square([x.load(d, present).widened(lanes) for x in lines])
                    for i, vector in enumerate(square[:present]):
                        (panel + (d + i) * width).store(vector)
                        magnitude.add(vector)
            else:
                for d in code.range(0, size):
                    column = Line(self.keys.line(first, column=d).start, self.keys.row)
                    (panel + d * width).store(vector := column.clamped(code, at, lanes, count))
                    magnitude.add(vector)
        return magnitude.value

    def _pack_values(self, first: Index, count: Index) -> Value:
        """Lays values out as panels of [chunk, width], and gives whether all so far are finite.

        They are divided by the size of a chunk, so that its sum cannot overflow.
        """
        code, (_, width, chunk, *_) = self.code, self.blocks
        parts = vectors(self.problem.value_size, self.lanes)
        zeros = [code.variable(x) for x in self.zero_mix.load_all(parts)]
        for key in code.range(0, count):
            line = self.values.line(first + key)
            for (at, lanes), zero in zip(parts, zeros, strict=True):
                vector, place = line.load(at, lanes), at // width * width * chunk + at % width
                (self.packed_values + key * width + place).store(vector * (1 / chunk))
                zero.value = vector.fma(0, zero.value)
        self.zero_mix.store_all([zero.value for zero in zeros])
        total = functools.reduce(operator.add, (x.value.widened(self.lanes) for x in zeros))
        return horizontal_reduce(total, operator.add).equals(0)

    def sweep(self, *, adds_totals: bool, mixes: bool) -> None:
        """Takes all rows past all keys."""
        code, problem, blocks = self.code, self.problem, self.blocks
        may_hide = self.kernel.is_monotone and any(x.column != 0 for x in problem.before.strides)
        for first in code.range(0, self.key_count, blocks.chunk):
            count = smaller(self.key_count - first, blocks.chunk)
            # No score is beyond this, rounding included.
            bound = self._pack_keys(first, count) * self.query_magnitude.value
            bound *= 1.01 * problem.key_size
            is_finite = mixes and self._pack_values(first, count) & (bound < math.inf)
            for top in code.range(0, self.rows, blocks.height):
                self._prefetch(top, first)
                visible = count
                if may_hide and adds_totals and isinstance(is_finite, Value):
                    visible = self._visible(top, first, count, bound, is_finite)
                with code.when(visible > 0):
                    self._score(top, visible)
                    self._softmax(top, first, visible, adds_totals=adds_totals)
                    if mixes:
                        self._mix(top, visible)

    def _prefetch(self, top: Index, first: Index) -> None:
        """Fetches a tile's share of what is packed next: a later chunk, or the next group's first.

        Rows lie far apart, so the CPU does not foresee them, and packing would wait for each.
        """
        code, problem, (height, _, chunk, *_) = self.code, self.problem, self.blocks
        is_last = code.value(first) + chunk >= self.key_count
        share = smaller(self.key_count, chunk) * height // self.rows + 1
        query_step, *steps = self._next_group
        sizes = problem.key_size, problem.value_size
        for x, step, size in zip((self.keys, self.values), steps, sizes, strict=True):
            start = x.start + is_last.select(code.value(step), code.value((first + chunk) * x.row))
            for key in code.range(top // height * share, (top // height + 1) * share):
                (start + key * x.row).prefetch(size)
        with code.when(is_last):
            for row in code.range(top, top + height):
                (self._line(self.queries, row).start + query_step).prefetch(problem.key_size)
                (self._line(self.output, row).start).prefetch(problem.value_size)

    def _visible(
        self, top: Index, first: Index, count: Index, bound: Value, is_finite: Value
    ) -> Value:
        """How many of a chunk's keys a tile needs. The rest have a probability of exactly zero.

        The stage is tried on the two extreme scores. A key is hidden if both results lie so far
        below a score that the row is sure to reach, that exp underflows. That holds for any way
        of writing a mask. Zero times infinity is NaN, so nothing is skipped beside one.
        """
        code, lanes, height = self.code, self.lanes, self.blocks.height
        underflow = math.log(np.finfo(self.problem.dtype).smallest_subnormal) - 2
        visible = code.variable(is_finite.select(code.value(0), code.value(count)))

        def extremes(stage: RowStage, at: Index) -> list[Value]:
            operands = stage.read(at, lanes)
            return [stage.apply(x.splat(lanes), operands) for x in (bound, -bound)]

        for i in code.range(0, height):
            with code.when(visible.value < count):
                row = top + (height - 1) - i  # under a causal mask, the last sees most
                stage = self._stage(self.problem.before, self.early, row, first, count)
                least = softmax.greater(self.largest[row], Value.minimum(*extremes(stage, 0)))
                limit = horizontal_reduce(least, softmax.greater) + underflow
                end = code.variable((count + lanes - 1) // lanes * lanes)
                for _ in code.repeat_while(lambda: end.value > visible.value):  # noqa: B023
                    a, b = extremes(stage, end.value - lanes)
                    is_seen = (~((a < limit) & (b < limit))).any()
                    visible.value = is_seen.select(end.value, visible.value)
                    end.value -= lanes
        return visible.value.minimum(count)

    def _score(self, top: Index, count: Index) -> None:
        (height, width, *_), size = self.blocks, self.problem.key_size
        lines = [self.packed_queries + (top + i) * size for i in range(height)]
        for at in self.code.range(0, count, width):
            tile = self._product(lines, self.packed_keys + at * size, width, size)
            for i, sums in enumerate(tile):
                (self.scores + i * self.pitch + at).store_all(sums)

    def _product(
        self, lines: Sequence[Pointer], panel: Pointer, width: int, depth: Index
    ) -> list[list[Value]]:
        def step(k: Index) -> tuple[Index, Pointer]:
            return k, panel + k * self.blocks.width

        return microkernel(self.code, self.types, lines, width, [depth], step, padded=False)

    def _softmax(self, top: Index, first: Index, count: Index, *, adds_totals: bool) -> None:
        code, problem, height = self.code, self.problem, self.blocks.height
        for i in code.range(0, height):
            stage = self._stage(problem.before, self.early, top + i, first, count)
            old = self.largest[top + i]
            new = softmax.largest_score(self.scores + i * self.pitch, stage, old)
            self.largest[top + i], self.shrinkage[i] = new, old - new
        for at, lanes in vectors(height, self.lanes):
            (self.shrinkage + at).store(softmax.decay((self.shrinkage + at).load(lanes)))
        rows = [self.scores + i * self.pitch for i in range(height)]
        largest = [self.largest[top + i] for i in range(height)]
        totals = softmax.exponentiate(code, rows, largest, count)
        if adds_totals:
            for i, total in enumerate(totals):
                self._accumulate(self.totals + top + i, i, total)
            return
        for i in code.range(0, height):
            stage = self._stage(problem.after, self.late, top + i, first, count)
            total = self.totals[top + i].cast(problem.dtype)
            softmax.normalise(self.scores + i * self.pitch, stage, total.like(1) / total)

    def _accumulate(self, sums: Pointer, row: int, terms: Value) -> None:
        shrinkage = self.shrinkage[row].cast(FLOAT64)
        sums.store(sums.load(terms.lanes).fma(shrinkage, terms.cast(FLOAT64)))

    def _mix(self, top: Index, count: Index) -> None:
        (height, width, chunk, *_), size = self.blocks, self.problem.value_size
        lines = [self.scores + i * self.pitch for i in range(height)]
        for column, present in self.code.tiles(size, width):
            tile = self._product(lines, self.packed_values + column * chunk, present, count)
            for i, sums in enumerate(tile):
                for at, terms in zip(range(0, present, self.lanes), sums, strict=True):
                    self._accumulate(self.sums + (top + i) * size + column + at, i, terms)

    def store(self, *, divides: bool) -> None:
        code, size = self.code, self.problem.value_size
        for row in code.range(0, self.rows):
            line, total = self._line(self.output, row), self.totals[row]
            factor = total.like(self.blocks.chunk) / (total if divides else 1)
            # A row's probabilities are all NaN or none is. Without keys, it has none at all.
            is_zero = ~(total > 0) if self.kernel.zeroes_nan else code.value(self.key_count) < 1
            for at, lanes in vectors(size, self.lanes):
                mixed = ((self.sums + row * size + at).load(lanes) * factor).cast(self.types.sums)
                line.store(at, is_zero.select((self.zero_mix + at).load(lanes), mixed))
