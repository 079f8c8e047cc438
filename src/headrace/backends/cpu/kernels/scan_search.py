"""Kernels whose steps depend on the ones before: prefix scan and binary search."""

from __future__ import annotations

from collections.abc import Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, UnaryKernel
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import FLOAT64, INT32, INT64, DType
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims
from headrace.ops.reduce.cumulative import Cumulative

_TASK_COLUMNS = 64
_TASK_VALUES = 256
_SEARCHES = 8  # that go in step, since each waits for its loads
_SHORT_ROW = 32  # comparing with so many edges is still faster than gathering a few of them
_LANES = 16  # of float32, they fill a line of the cache


@immutable
class PrefixScan(UnaryKernel):
    """A cumulative sum or the like, maybe in place, along the middle of [outer, length, inner]."""

    op: Cumulative
    outer: Dim
    length: Dim
    inner: Dim

    @property
    def grid(self) -> Dims:
        return self.outer, ceil_divide(self.inner, _TASK_COLUMNS)

    @property
    def cycles(self) -> Dim:
        return self.outer * self.length * (self.inner + 3)

    def task(self, scope: Scope, outer: Index, block: Index) -> None:
        code, (source, output) = scope.code, scope.pointers
        length, inner = scope(self.length), scope(self.inner)
        wide = FLOAT64 if self.dtype.kind == "f" else self.dtype
        start, count = scope.block(block, _TASK_COLUMNS, self.inner)
        for column, lanes in scope.tiles(start, count, _LANES, self.inner):
            total = code.variable(code.constant(self.op.neutral, wide, lanes))
            for step in code.range(0, length):
                row = length - 1 - step if self.op.reverse else step
                at, before = (outer * length + row) * inner + column, total.value
                after = self.op.combine.emit(before, (source + at).load(lanes).cast(wide))
                assert isinstance(after, Value)
                total.value = after
                (output + at).store(before if self.op.exclusive else after)


@immutable
class BinarySearch(Kernel):
    """Searchsorted. Pointers: sorted [batch, length], values of [batch, count], their places."""

    right: bool
    dtype: DType
    batch: Dim
    length: Dim
    count: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.dtype, INT64

    @property
    def grid(self) -> Dims:
        return self.batch, ceil_divide(self.count, _TASK_VALUES)

    @property
    def cycles(self) -> Dim:
        return self.batch * self.count * 40

    def task(self, scope: Scope, batch: Index, block: Index) -> None:
        rows, values, places = scope.pointers
        row, first = rows + batch * scope(self.length), batch * scope(self.count)
        start, count = scope.block(block, _TASK_VALUES, self.count)
        is_short = isinstance(self.length, int) and self.length <= _SHORT_ROW
        search = self._counted if is_short else self._halved
        for item, lanes in scope.tiles(start, count, _SEARCHES, self.count):
            found = search(scope, row, (values + first + item).load(lanes))
            (places + first + item).store(found)

    def _counted(self, scope: Scope, row: Pointer, values: Value) -> Value:
        """Each place is the number of edges that its value lies beyond."""
        count = scope.code.variable(scope.code.constant(0, INT32, values.lanes))
        for at in scope.code.range(0, scope(self.length)):
            count.value += self._is_beyond(values, row[at].splat(values.lanes)).cast(INT32)
        return count.value.cast(INT64)

    def _halved(self, scope: Scope, row: Pointer, values: Value) -> Value:
        """Each place is among the `left` ones from its `low`. No branch depends on the data."""
        low = scope.code.variable(scope.code.constant(0, INT64, values.lanes))
        left = scope.code.variable(scope(self.length) + 1)
        for _ in scope.code.repeat_while(lambda: left.value > 1):
            half = left.value >> 1
            edges = Value.packed([row[at + half - 1] for at in low.value.scalars()])
            low.value = self._is_beyond(values, edges).select(low.value + half, low.value)
            left.value -= half
        return low.value

    def _is_beyond(self, values: Value, edges: Value) -> Value:
        return ~is_before(values, edges) if self.right else is_before(edges, values)


def is_before(a: Value, b: Value) -> Value:
    """In an order that ends with NaN."""
    return (a < b) | (a.equals(a) & ~b.equals(b))
