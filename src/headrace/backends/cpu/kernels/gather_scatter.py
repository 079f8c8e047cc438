"""Kernels that index at computed positions: gather, scatter and resize."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, UnaryKernel
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import FLOAT32, INT64, DType
from headrace.ir.sizes import Dim, ceil_divide, maximum
from headrace.ir.types import Dims
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.image.resize import Resize

_TASK_INDICES = 64


@immutable
class GatherRows(Kernel):
    """A gather from [batch, outer, *table, inner] by indices of [batch, count, len(table)].

    Pointers: the table, the indices and the rows. An index out of range fails the kernel.
    """

    dtype: DType
    index_dtype: DType
    batch: Dim
    outer: Dim
    table: Dims
    inner: Dim
    count: Dim
    from_end: bool

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.index_dtype, self.dtype

    @property
    def grid(self) -> Dims:
        # The indices are checked even where nothing is copied.
        return self.batch, maximum(self.outer, 1), ceil_divide(self.count, _TASK_INDICES)

    @property
    def cycles(self) -> Dim:
        return self.batch * self.outer * self.count * (self.inner + 32) // 4

    def task(self, scope: Scope, batch: Index, outer: Index, block: Index) -> None:
        code, (table, indices, rows) = scope.code, scope.pointers
        count, inner = scope(self.count), scope(self.inner)
        first, length = self._items(scope, block)
        plane = batch * scope(self.outer) + outer
        for item in code.range(first, first + length):
            row = plane
            for axis, size in enumerate(self.table):
                index = indices[(batch * count + item) * len(self.table) + axis].cast(INT64)
                if self.from_end and self.index_dtype.kind == "i":
                    index = (index < 0).select(index + scope(size), index)
                code.fail_if((index < 0) | (index >= scope(size)))
                row = row * scope(size) + index
            with code.when(outer < scope(self.outer)):
                self._copy(scope, table, row, rows + (plane * count + item) * inner)

    def _items(self, scope: Scope, block: Index) -> tuple[Index, Index]:
        return scope.block(block, _TASK_INDICES, self.count)

    def _copy(self, scope: Scope, table: Pointer, index: Index, row: Pointer) -> None:
        row.copy_from(table + index * scope(self.inner), scope(self.inner))


@immutable
class ScatterRows(GatherRows):
    """A scatter, which combines the rows with the table's entries, or replaces those."""

    combine: Elementwise | None

    @property
    def grid(self) -> Dims:
        return self.batch, maximum(self.outer, 1), 1  # two indices may name the same row

    def _items(self, scope: Scope, block: Index) -> tuple[Index, Index]:
        return 0, scope(self.count)

    def _copy(self, scope: Scope, table: Pointer, index: Index, row: Pointer) -> None:
        entry = table + index * scope(self.inner)
        if self.combine is None:
            entry.copy_from(row, scope(self.inner))
            return
        for at, lanes in scope.code.tiles(scope(self.inner), scope.code.target.lanes(self.dtype)):
            combined = self.combine.emit((entry + at).load(lanes), (row + at).load(lanes))
            (entry + at).store(cast(Value, combined))


@immutable
class FindBadIndex(Kernel):
    """Finds the first index that a gather refuses, for a message.

    Pointers: `count` rows of an index for each limit, and three words for its position among all
    those indices, its value and its limit.
    """

    index_dtype: DType
    limits: Dims
    count: Dim
    from_end: bool

    @property
    def operands(self) -> Sequence[DType]:
        return self.index_dtype, INT64

    @property
    def cycles(self) -> Dim:
        return self.count

    def task(self, scope: Scope, _: Index) -> None:
        code, (indices, found) = scope.code, scope.pointers
        for row in code.range(0, scope(self.count)):
            for axis, limit in enumerate(map(scope, self.limits)):
                index = indices[position := row * len(self.limits) + axis].cast(INT64)
                wraps = self.from_end and self.index_dtype.kind == "i"
                with code.when((index < (0 - limit if wraps else 0)) | (index >= limit)):
                    found[0], found[1], found[2] = position, index, limit
                    code.give(0)


class _Between(NamedTuple):
    """The two neighbours of a coordinate, and how far it lies toward the second."""

    low: Value
    high: Value
    share: Value


@immutable
class ResizeImages(UnaryKernel):
    """A nearest or bilinear resize of images."""

    op: Resize
    images: Dim
    old: tuple[Dim, Dim]
    new: tuple[Dim, Dim]
    channels: Dim

    @property
    def grid(self) -> Dims:
        return self.images, self.new[0]

    @property
    def cycles(self) -> Dim:
        return self.images * self.new[0] * self.new[1] * (self.channels + 24) // 2

    def task(self, scope: Scope, image: Index, row: Index) -> None:
        code, (source, output), channels = scope.code, scope.pointers, scope(self.channels)
        y = self._source(scope, 0, row)
        upper, lower = (
            source + (image * scope(self.old[0]) + line) * scope(self.old[1]) * channels
            for line in (y.low, y.high)
        )
        output += (image * scope(self.new[0]) + row) * scope(self.new[1]) * channels
        for column in code.range(0, scope(self.new[1])):
            x = self._source(scope, 1, column)
            for channel, lanes in code.tiles(channels, code.target.lanes(self.dtype)):
                if self.op.method == "nearest":
                    value = (upper + x.low * channels + channel).load(lanes)
                else:
                    top = self._along(upper + channel, x, channels, lanes)
                    bottom = self._along(lower + channel, x, channels, lanes)
                    value = self._blend(top, bottom, y)
                (output + column * channels + channel).store(value)

    def _along(self, line: Pointer, x: _Between, channels: Index, lanes: int) -> Value:
        left, right = ((line + column * channels).load(lanes) for column in (x.low, x.high))
        return self._blend(left, right, x)

    def _blend(self, low: Value, high: Value, at: _Between) -> Value:
        return (high - low).fma(at.share.cast(self.dtype), low)

    def _source(self, scope: Scope, axis: int, index: Index) -> _Between:
        code = scope.code
        old, new = code.value(scope(self.old[axis])), code.value(scope(self.new[axis]))
        corners = (new > 1).cast(INT64) if self.op.alignment == "align_corners" else 0
        scale = (old - corners).cast(FLOAT32) / (new - corners).cast(FLOAT32)
        before, after = self.op.shifts
        position = (code.value(index).cast(FLOAT32) + before) * scale + after
        below, above = position.call("floor"), position.call("ceil")
        low, high = (whole.cast(INT64).maximum(0).minimum(old - 1) for whole in (below, above))
        return _Between(low, high, position - below)
