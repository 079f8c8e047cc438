"""Attention for one query, whose time goes to reading the keys and the values once.

Threads share out chunks of the keys, as a decoder may have fewer groups than there are threads.
Three kernels follow one another, and pass on a record for each chunk and head. Where a cache
grows, the first two write the joined keys and values as they read the parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.attention import softmax
from headrace.backends.cpu.kernels.attention.problem import (
    Matrices,
    Problem,
    RowStage,
    Stage,
    Strides,
)
from headrace.backends.cpu.kernels.blocked_sum import BLOCK
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes, microkernel
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, Span, vectors
from headrace.backends.cpu.kernels.shuffles import lane_sums
from headrace.backends.cpu.llvm.code import LINE_BYTES, Pointer
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide, maximum, minimum, product
from headrace.ir.types import Dims

_USUAL_KEYS, _MOST_CHUNKS = 128, 32
MOST_KEYS = _MOST_CHUNKS * BLOCK  # with more, a chunk's sums would lose digits
_MOST_HEADS = 4  # in a tile
# A record has these two, then the chunk's part of the result, and then its scores.
_LARGEST, _TOTAL, _MIXED = range(3)


class Chunks(NamedTuple):
    """How the keys are cut."""

    keys: Dim  # of a chunk
    number: Dim
    record: Dim  # the elements of a record
    wanted: Dim  # 1, or 0 for a run in which these kernels have no tasks


def choose_chunks(target: Target, problem: Problem, wanted: Dim) -> Chunks:
    lanes, length = target.lanes(problem.dtype), maximum(problem.key_count, 1)
    number = minimum(ceil_divide(length, _USUAL_KEYS), _MOST_CHUNKS)
    keys = ceil_divide(length, number * lanes) * lanes
    record = _MIXED + problem.value_size + keys + softmax.SPARE_VECTORS * lanes
    return Chunks(keys, ceil_divide(problem.key_count, keys), record, wanted)


class Parts(NamedTuple):
    """The old and the new rows of a cache."""

    old: Strides
    new: Strides
    old_count: Dim


@immutable
class _Decoding(Kernel):
    """A kernel whose first pointer is the records."""

    problem: Problem
    chunks: Chunks

    def _record(self, scope: Scope, batch: Sequence[Index], chunk: Index, head: Index) -> Pointer:
        dims = (*self.problem.batch, self.chunks.number, self.problem.group)
        position = scope.ravel((*batch, chunk, head), dims)
        return scope.pointers[0] + position * scope(self.chunks.record)


class _Cache:
    """The keys or the values of one group, in generated code. A row's elements are neighbours."""

    def __init__(
        self, scope: Scope, batch: Sequence[Index], strides: Strides, parts: Parts | None, size: int
    ) -> None:
        self._code, self._size = scope.code, size
        pairs = zip(scope.pointers[1:], (strides, *(parts or ())[:2]), strict=False)
        self._joined, *self._parts = (Matrices.at(scope, batch, *pair) for pair in pairs)
        self._old_count = scope(parts.old_count) if parts else 0

    def row(self, key: Index) -> Pointer:
        if not self._parts:
            return self._joined.line(key).start
        old, new = self._parts[0].line(key), self._parts[1].line(key - self._old_count)
        is_old = self._code.value(key) < self._old_count
        address = is_old.select(old.start.address, new.start.address)
        return self._code.pointer(address, old.start.dtype)

    def join(self, key: Index) -> None:
        """Copies a row to the joined cache, if that is still to be made."""
        row = self.row(key)
        itemsize, lanes = row.dtype.itemsize, self._code.target.lanes(row.dtype)
        # The copy is not read before the next token, so whole lines go around the cache.
        store = Pointer.store if self._size * itemsize % LINE_BYTES else Pointer.stream
        for at, count in vectors(self._size, lanes) if self._parts else ():
            store(self._joined.line(key).start + at, (row + at).load(count))

    def finish(self) -> None:
        if self._parts:
            self._code.end_streaming()


@immutable
class _CachePass(_Decoding):
    """Further pointers: the cache, its `parts` if it is still to be joined, and the pass's own."""

    parts: Parts | None

    @property
    def _cache_operands(self) -> tuple[DType, ...]:
        return (self.problem.dtype,) * (4 if self.parts else 2)

    @property
    def grid(self) -> Dims:
        return (*self.problem.batch, self.chunks.wanted * self.chunks.number)

    @property
    def cycles(self) -> Dim:
        each = (self.problem.key_size + self.problem.value_size) * (self.problem.group + 6) // 16
        return product(self.grid) * self.chunks.keys * (each + 1)

    def _keys(self, scope: Scope, chunk: Index) -> Span:
        first = chunk * scope(self.chunks.keys)
        return first, smaller(scope(self.problem.key_count) - first, scope(self.chunks.keys))

    def _scores(self, record: Pointer) -> Pointer:
        return record + (_MIXED + self.problem.value_size)

    def _stage(
        self, scope: Scope, batch: Sequence[Index], stage: Stage, head: Index, keys: Span
    ) -> RowStage:
        """A stage's operands are the last pointers."""
        pairs = zip(scope.pointers[-len(stage.strides) :], stage.strides, strict=False)
        lines = [Matrices.at(scope, batch, *pair).line(0, head, keys[0]) for pair in pairs]
        return RowStage(scope.code, stage.formula, lines, keys[1])


@immutable
class ScoreKeys(_CachePass):
    """The softmax of each chunk by itself. Its own pointers: queries, the first stage's."""

    @property
    def operands(self) -> Sequence[DType]:
        return (*self._cache_operands, self.problem.dtype, *self.problem.before.operands)

    def task(self, scope: Scope, *coordinates: Index) -> None:
        code, problem, (*batch, chunk) = scope.code, self.problem, coordinates
        lanes, (first, count) = code.target.lanes(problem.dtype), self._keys(scope, chunk)
        cache = _Cache(scope, batch, problem.keys, self.parts, problem.key_size)
        pointer = scope.pointers[len(self._cache_operands)]
        queries = Matrices.at(scope, batch, pointer, problem.queries)
        for at in code.range(0, count, lanes):
            for key in code.range(at, smaller(at + lanes, count)):
                cache.join(first + key)
            rows = [cache.row(first + smaller(at + i, count - 1)) for i in range(lanes)]
            for head in code.range(0, problem.group):
                sums = [code.variable(code.constant(0, problem.dtype, lanes)) for _ in rows]
                for d, present in code.tiles(problem.key_size, lanes):
                    query = (queries.line(0, head).load(d, present) * problem.scale).widened(lanes)
                    for row, total in zip(rows, sums, strict=True):
                        total.value = (row + d).load(present).widened(lanes).fma(query, total.value)
                scores = self._scores(self._record(scope, batch, chunk, head))
                (scores + at).store(lane_sums([total.value for total in sums]))
        cache.finish()
        for head in code.range(0, problem.group):
            scores = self._scores(record := self._record(scope, batch, chunk, head))
            stage = self._stage(scope, batch, problem.before, head, (first, count))
            largest = softmax.largest_score(scores, stage, softmax.lowest(code, problem.dtype))
            record[_LARGEST] = largest
            (record[_TOTAL],) = softmax.exponentiate(code, [scores], [largest], count)


@immutable
class MixValues(_CachePass):
    """Each chunk's part of the result. Its own pointers are the second stage's."""

    @property
    def operands(self) -> Sequence[DType]:
        return (*self._cache_operands, *self.problem.after.operands)

    def task(self, scope: Scope, *coordinates: Index) -> None:
        code, problem, (*batch, chunk) = scope.code, self.problem, coordinates
        first, count = self._keys(scope, chunk)
        for head in code.range(0, problem.group):
            scores = self._scores(self._record(scope, batch, chunk, head))
            stage = self._stage(scope, batch, problem.after, head, (first, count))
            softmax.normalise(scores, stage, self._factor(scope, batch, chunk, head))
        cache = _Cache(scope, batch, problem.values, self.parts, problem.value_size)
        for key in code.range(0, count):
            cache.join(first + key)
        cache.finish()
        types, lanes = GemmTypes.all(problem.dtype), code.target.lanes(problem.dtype)
        for top, height in code.tiles(problem.group, _MOST_HEADS):
            records = [self._record(scope, batch, chunk, top + i) for i in range(height)]
            lines = [*map(self._scores, records)]
            width = (code.target.registers - 1) // (height + 1)
            for column, present in code.tiles(problem.value_size, width * lanes):

                def step(key: Index, column: Index = column) -> tuple[Index, Pointer]:
                    return key, cache.row(first + key) + column

                tile = microkernel(code, types, lines, present, [count], step, padded=False)
                for record, sums in zip(records, tile, strict=True):
                    (record + _MIXED + column).store_all(sums)

    def _factor(self, scope: Scope, batch: Sequence[Index], chunk: Index, head: Index) -> Value:
        """What makes one chunk's powers into probabilities among all keys."""
        code, number = scope.code, scope(self.chunks.number)
        own = self._record(scope, batch, chunk, head)[_LARGEST]
        largest, total = code.variable(own), code.variable(own.like(0))
        for other in code.range(0, number):
            record = self._record(scope, batch, other, head)
            largest.value = softmax.greater(largest.value, record[_LARGEST])
        for other in code.range(0, number):
            record = self._record(scope, batch, other, head)
            total.value += record[_TOTAL] * softmax.decay(record[_LARGEST] - largest.value)
        return softmax.decay(own - largest.value) / total.value


@immutable
class SumChunks(_Decoding):
    """Adds up the chunks' parts. Its second pointer is the output."""

    @property
    def operands(self) -> Sequence[DType]:
        return (self.problem.dtype,) * 2

    @property
    def grid(self) -> Dims:
        return (*self.problem.batch, self.chunks.wanted * self.problem.group)

    @property
    def cycles(self) -> Dim:
        return product(self.grid) * (self.chunks.number + 1) * self.problem.value_size // 4

    def task(self, scope: Scope, *coordinates: Index) -> None:
        code, problem, (*batch, head) = scope.code, self.problem, coordinates
        output = Matrices.at(scope, batch, scope.pointers[1], problem.output).line(0, head)
        for at, lanes in code.tiles(problem.value_size, code.target.lanes(problem.dtype)):
            total = code.variable(code.constant(0, problem.dtype, lanes))
            for chunk in code.range(0, scope(self.chunks.number)):
                total.value += (self._record(scope, batch, chunk, head) + _MIXED + at).load(lanes)
            output.store(at, total.value)
