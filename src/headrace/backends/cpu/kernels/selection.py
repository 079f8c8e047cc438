"""Kernels in which the values decide a size or an order: nonzero, unique and top-k."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, horizontal_reduce
from headrace.backends.cpu.kernels.scan_search import is_before
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import INT64, DType
from headrace.ir.sizes import Dim, product
from headrace.ir.types import Dims

_LANES = 16
_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, which spreads neighbouring keys
_UINT64: DType = np.dtype(np.uint64)


@immutable
class CountNonzero(Kernel):
    """Counts the nonzero elements. Pointers: x, and one word for the count."""

    dtype: DType
    count: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, INT64

    @property
    def cycles(self) -> Dim:
        return self.count

    def task(self, scope: Scope, _: Index) -> None:
        x, result = scope.pointers
        total = scope.code.variable(0)
        for at, lanes in scope.code.tiles(scope(self.count), _LANES):
            total.value += _count_nonzero((x + at).load(lanes))
        result[0] = total.value


@immutable
class FindNonzero(Kernel):
    """Argwhere. Pointers: x, and a row of coordinates for each element that is not zero."""

    dtype: DType
    dims: Dims

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, INT64

    @property
    def cycles(self) -> Dim:
        return product(self.dims) * 2

    def task(self, scope: Scope, _: Index) -> None:
        code, (x, rows) = scope.code, scope.pointers
        written, (*outer, last) = code.variable(0), self.dims
        for place in scope.nest(outer):
            line = x + scope.ravel([*place, 0], self.dims)
            for start, lanes in code.tiles(scope(last), _LANES):
                with code.when(_count_nonzero((line + start).load(lanes)) > 0):
                    for at in code.range(start, start + lanes):
                        with code.when(~line[at].equals(0)):
                            for coordinate in (*place, at):
                                rows[written.value] = coordinate
                                written.value += 1


def _count_nonzero(vector: Value) -> Value:
    ones = (~vector.equals(0)).cast(np.dtype(np.uint8))
    return horizontal_reduce(ones, Value.__add__).cast(INT64)


@immutable
class HashUnique(Kernel):
    """Groups equal integers through a hash table that is less than half full.

    Pointers: x; the table, after one word for the number of groups; and the groups' values, each
    element's group and the groups' counts, all with room for `count`.
    """

    dtype: DType
    index_dtype: DType
    count: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, INT64, self.dtype, self.index_dtype, self.index_dtype

    @property
    def cycles(self) -> Dim:
        return self.count * 20

    def task(self, scope: Scope, _: Index) -> None:
        code, (x, words, values, groups, counts) = scope.code, scope.pointers
        table, capacity = words + 1, code.value(2 * scope(self.count) + 1)
        table.clear(capacity)  # an entry is a group's number plus one
        found = code.variable(0)
        for at in code.range(0, scope(self.count)):
            key = x[at]
            slot = _slot_for(key, table, capacity, values)
            with code.when(table[slot].equals(0)):
                values[found.value], counts[found.value] = key, 0
                found.value += 1
                table[slot] = found.value
            groups[at] = group = table[slot] - 1
            counts[group] = counts[group] + 1
        words[0] = found.value


def _slot_for(key: Value, table: Pointer, capacity: Value, values: Pointer) -> Value:
    """The slot of the key's group, or the empty one where that belongs."""
    code = key.code
    fraction = (key.cast(_UINT64) * _GOLDEN) >> 32
    slot = code.variable(((fraction * capacity.cast(_UINT64)) >> 32).cast(INT64))

    def holds_another() -> Value:
        taken = code.variable(table[slot.value] > 0)
        with code.when(taken.value):
            taken.value = ~values[table[slot.value] - 1].equals(key)
        return taken.value

    for _ in code.repeat_while(holds_another):
        following = slot.value + 1
        slot.value = (following < capacity).select(following, following.like(0))
    return slot.value


@immutable
class SplitsToRowIds(Kernel):
    """The row of each of a ragged tensor's `count` values. Pointers: row splits, and the output."""

    dtype: DType
    rows: Dim
    count: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, INT64

    @property
    def cycles(self) -> Dim:
        return self.rows * 4 + self.count

    def task(self, scope: Scope, _: Index) -> None:
        code, (splits, output) = scope.code, scope.pointers
        rows, count = scope(self.rows), scope(self.count)
        code.fail_if(~splits[0].equals(0) | ~splits[rows].cast(INT64).equals(count))
        for row in code.range(0, rows):
            start, stop = (splits[row + i].cast(INT64) for i in (0, 1))
            code.fail_if((stop < start) | (stop > count))
            for at in code.range(start, stop):
                output[at] = row


@immutable
class HeapTopK(Kernel):
    """Top-k of each row, by a heap. Pointers: x, the `kept` values in order and their places."""

    dtype: DType
    index_dtype: DType
    rows: Dim
    length: Dim
    kept: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.dtype, self.index_dtype

    @property
    def grid(self) -> Dims:
        return (self.rows,)

    @property
    def cycles(self) -> Dim:
        return self.rows * (self.length * 3 + self.kept * 60)

    def task(self, scope: Scope, row: Index) -> None:
        code, length, kept = scope.code, scope(self.length), scope.code.value(scope(self.kept))
        x = scope.pointers[0] + row * length
        heap = Heap(code, *(pointer + row * kept for pointer in scope.pointers[1:]))
        for at in code.range(0, kept):
            heap.put(at, Entry(x[at], code.value(at)))
        rises = code.variable(0)
        for at in code.range(1, length):
            rises.value += is_before(x[at - 1], x[at]).cast(INT64)
        with code.when((rises.value > 0) & (kept > 0)):
            heap.arrange(kept)
            for at in code.range(kept, length):
                with code.when(is_before(heap.values[0], x[at]), rarely=True):
                    heap.sink(0, Entry(x[at], code.value(at)), kept)
            for step in code.range(1, kept):
                last = heap.get(end := kept - step)
                heap.put(end, heap.get(0))
                heap.sink(0, last, end)


class Entry(NamedTuple):
    value: Value
    position: Value

    def ranks_below(self, other: Entry) -> Value:
        tied = ~is_before(other.value, self.value) & (self.position > other.position)
        return is_before(self.value, other.value) | tied


class Heap(NamedTuple):
    """A binary heap whose root ranks lowest."""

    code: Code
    values: Pointer
    positions: Pointer

    def get(self, at: Index) -> Entry:
        return Entry(self.values[at], self.positions[at].cast(INT64))

    def put(self, at: Index, entry: Entry) -> None:
        self.values[at], self.positions[at] = entry

    def arrange(self, size: Value) -> None:
        """Makes a heap of the first entries."""
        for step in self.code.range(0, size // 2):
            self.sink(parent := size // 2 - 1 - step, self.get(parent), size)

    def sink(self, start: Index, entry: Entry, size: Value) -> None:
        """Puts an entry in place of the one at `start`, or as far below it as it belongs."""
        code = self.code
        hole, child = code.variable(start), code.variable(2 * start + 1)
        for _ in code.repeat_while(lambda: child.value < size):
            left, right = child.value, (child.value + 1).minimum(size - 1)
            lower = self.get(right).ranks_below(self.get(left)).select(right, left)
            child.value = size
            with code.when(self.get(lower).ranks_below(entry)):
                self.put(hole.value, self.get(lower))
                hole.value, child.value = lower, 2 * lower + 1
        self.put(hole.value, entry)
