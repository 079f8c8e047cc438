"""Attention for a block of queries at a time, with each query in a lane of its own.

Scores are kept as [keys, queries]. The softmax then needs no sum across lanes, and keys and values
are read one element at a time, so they may lie in any order and need no packing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.blocked_sum import blocked_sum
from headrace.backends.cpu.kernels.formula import Formula
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes, microkernel
from headrace.backends.cpu.kernels.kernel import Kernel, Scope
from headrace.backends.cpu.llvm.code import Code, Pointer, Variable
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, product
from headrace.ir.types import Dims

VECTORS = 2  # of queries in a block
_SUMS = {1: 8, 2: 6}  # the rows of a tile, by its vectors


class Strides(NamedTuple):
    """The strides of a batch of matrices."""

    batch: Dims
    row: Dim
    column: Dim


class Stage(NamedTuple):
    """An elementwise stage of attention, over the scores and operands of [queries, keys]."""

    formula: Formula
    strides: tuple[Strides, ...]


@immutable
class AttentionBlocks(Kernel):
    """Fused attention. Pointers: scratch, output, queries, keys, values, the stages' operands."""

    dtype: DType
    batch: Dims
    query_count: Dim
    key_count: Dim
    key_size: int
    value_size: int
    output: Strides
    queries: Strides
    keys: Strides  # as [key_size, keys]
    values: Strides
    scale: float  # of the queries
    before: Stage
    after: Stage
    blocks: Dim  # of one matrix
    all_blocks: Dim
    tasks: Dim  # each takes a run of blocks, and has scratch memory for the scores of one

    @property
    def operands(self) -> Sequence[DType]:
        return (*[self.dtype] * 5, *self.before.formula.inputs[1:], *self.after.formula.inputs[1:])

    @property
    def grid(self) -> Dims:
        return (self.tasks,)

    @property
    def cycles(self) -> Dim:
        each = self.key_size + self.value_size + 40
        return product(self.batch) * (self.query_count + 8) * self.key_count * each // 16

    def task(self, scope: Scope, task: Index) -> None:
        code, (scratch, *pointers) = scope.code, scope.pointers
        lanes = code.target.lanes(self.dtype)
        scratch += task * scope(self.key_count) * VECTORS * lanes
        layouts = [self.output, self.queries, self.keys, self.values]
        layouts += [*self.before.strides, *self.after.strides]
        start, stop = ((task + i) * scope(self.all_blocks) // scope(self.tasks) for i in (0, 1))
        for position in code.range(start, stop):
            *batch, block = scope.unravel(position, (*self.batch, self.blocks))
            matrices = [
                _Matrix(x + scope.offset(batch, each.batch), scope(each.row), scope(each.column))
                for x, each in zip(pointers, layouts, strict=True)
            ]
            first, size = scope.block(block, VECTORS * lanes, self.query_count)
            count = code.value(size)
            # Decoding has a single query, which should not pay for a whole block.
            for vectors, fits in ((1, size <= lanes), (VECTORS, size > lanes)):
                if fits is False:
                    continue
                with code.when(fits):
                    self._block(
                        scope, _Block(code, first, count, vectors, lanes), scratch, matrices
                    )

    def _block(
        self, scope: Scope, block: _Block, scratch: Pointer, matrices: Sequence[_Matrix]
    ) -> None:
        code, length = scope.code, scope(self.key_count)
        output, queries, keys, values, *others = matrices
        early, late = others[: len(self.before.strides)], others[len(self.before.strides) :]

        packed = code.scratch(self.dtype, self.key_size * block.width)
        for lane in code.range(0, block.width):
            for d in code.range(0, self.key_size):
                packed[d * block.width + lane] = queries.at(block.query(lane), d) * self.scale
        for key, sums in block.products(length, self.key_size, keys.transposed, packed):
            block.store(scratch, key, sums)

        largest = block.variables(-float("inf"), self.dtype)
        for key in code.range(0, length):
            scores = block.applied(self.before.formula, early, key, block.load(scratch, key))
            block.store(scratch, key, scores)
            _combine(largest, scores, Value.maximum)
        totals = block.variables(0, self.dtype)
        for (key,) in blocked_sum(code, totals, [length]):
            pairs = zip(block.load(scratch, key), largest, strict=True)
            powers = [(score - most.value).call("exp") for score, most in pairs]
            block.store(scratch, key, powers)
            _combine(totals, powers, Value.__add__)
        factors = [total.value.like(1) / total.value for total in totals]
        for key in code.range(0, length):
            probabilities = list(map(Value.__mul__, block.load(scratch, key), factors))
            block.store(scratch, key, block.applied(self.after.formula, late, key, probabilities))

        results = code.scratch(self.dtype, self.value_size * block.width)
        for d, sums in block.products(self.value_size, length, values.transposed, scratch):
            block.store(results, d, sums)
        for lane in code.range(0, block.count):
            for d in code.range(0, self.value_size):
                output.pointer_to(block.first + lane, d).store(results[d * block.width + lane])


def _combine(
    totals: Sequence[Variable], terms: Sequence[Value], how: Callable[[Value, Value], Value]
) -> None:
    for total, term in zip(totals, terms, strict=True):
        total.value = how(total.value, term)


class _Matrix(NamedTuple):
    """A strided matrix in generated code."""

    start: Pointer
    row: Index
    column: Index

    @property
    def transposed(self) -> _Matrix:
        return _Matrix(self.start, self.column, self.row)

    def pointer_to(self, row: Index, column: Index) -> Pointer:
        return self.start + row * self.row + column * self.column

    def at(self, row: Index, column: Index) -> Value:
        return self.pointer_to(row, column).load()


@immutable
class _Block:
    """A block of `count` queries from `first` on. Further lanes repeat the last, unstored."""

    code: Code
    first: Index
    count: Value
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def query(self, lane: Index) -> Index:
        return self.first + (self.count - 1).minimum(lane)

    def variables(self, first: float, dtype: DType) -> list[Variable]:
        value = self.code.constant(first, dtype, self.lanes)
        return [self.code.variable(value) for _ in range(self.vectors)]

    def load(self, table: Pointer, row: Index) -> list[Value]:
        starts = range(0, self.width, self.lanes)
        return [(table + row * self.width + at).load(self.lanes) for at in starts]

    def store(self, table: Pointer, row: Index, vectors: Sequence[Value]) -> None:
        for i, vector in enumerate(vectors):
            (table + row * self.width + i * self.lanes).store(vector)

    def products(
        self, rows: Index, depth: Index, left: _Matrix, right: Pointer
    ) -> Iterator[tuple[Index, list[Value]]]:
        """Each row of left @ right, where `right` has a row of the block for each depth."""
        types = GemmTypes.all(right.dtype)

        def step(k: Index) -> tuple[Index, Pointer]:
            return k * left.column, right + k * self.width

        for top, height in self.code.tiles(rows, _SUMS[self.vectors]):
            lines = [left.pointer_to(top + i, 0) for i in range(height)]
            sums = microkernel(self.code, types, lines, self.width, [depth], step)
            yield from ((top + i, totals) for i, totals in enumerate(sums))

    def applied(
        self, formula: Formula, operands: Sequence[_Matrix], key: Index, scores: Sequence[Value]
    ) -> list[Value]:
        def read(x: _Matrix, start: int) -> Value:
            if isinstance(x.row, int) and x.row == 0:
                return x.at(0, key)
            return Value.packed([x.at(self.query(start + i), key) for i in range(self.lanes)])

        return [
            formula.apply(
                self.code, [score, *(read(x, i * self.lanes) for x in operands)], self.lanes
            )[0]
            for i, score in enumerate(scores)
        ]
