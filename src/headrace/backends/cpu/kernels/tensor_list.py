"""Kernels on tensor lists. Each is one task, and checks everything before it changes anything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import Kernel, Scope
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.backends.cpu.vm import list_layout as layout
from headrace.backends.cpu.vm.memory import BYTE
from headrace.ir.dtypes import INT64, DType
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims

_MAX_LENGTH = 1 << 40  # keeps the table's size from overflowing


@immutable
class ListKernel(Kernel):
    """A kernel on a list. Pointers: the table, `count` indices and, by default, output words."""

    index_dtype: DType
    count: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return INT64, self.index_dtype, INT64

    @property
    def cycles(self) -> Dim:
        return self.count * 30

    def indices(self, scope: Scope, limit: Index) -> Iterator[tuple[Index, Value]]:
        """Each index with its position. One outside 0..limit - 1 fails the kernel."""
        for position in scope.code.range(0, scope(self.count)):
            index = scope.pointers[1][position].cast(INT64)
            scope.code.fail_if((index < 0) | (index >= limit))
            yield position, index


def _row(table: Pointer, index: Index) -> Pointer:
    return table + layout.HEADER_WORDS + index * layout.ROW_WORDS


@immutable
class NeededLength(ListKernel):
    """Writes, to a third pointer, the length that a growing list needs for these indices."""

    def task(self, scope: Scope, _: Index) -> None:
        table, _indices, output = scope.pointers
        length = scope.code.variable(table[layout.LENGTH])
        for _position, index in self.indices(scope, _MAX_LENGTH):
            length.value = length.value.maximum(index + 1)
        output[0] = length.value


@immutable
class ElementSizes(ListKernel):
    """Writes, to a third pointer, the sizes of the first indexed element.

    Where there is none, they are those that were declared or stated, or those of any element of a
    uniform list, as in `Items.element_shape`.
    """

    rank: int
    stated: Dims | None  # -1 for an open size; None if only NumPy can read them
    uniform: bool

    def task(self, scope: Scope, _: Index) -> None:
        code, (table, indices, output) = scope.code, scope.pointers
        is_empty, room = code.value(scope(self.count)).equals(0), code.variable(0)
        with code.when(~is_empty):
            index = indices[0].cast(INT64)
            code.fail_if((index < 0) | (index >= table[layout.LENGTH]))
            room.value = (row := _row(table, index))[layout.ROOM]
            output.copy_from(row + layout.SIZES, self.rank)
        with code.when(room.value.equals(0), rarely=True):
            declared_rank = table[layout.DECLARED_RANK]
            is_declared = declared_rank.equals(self.rank)
            code.fail_if((declared_rank >= 0) & ~is_declared | (self.stated is None))
            written = code.variable(-1)
            for other in code.range(0, table[layout.LENGTH] if self.uniform else 0):
                with code.when((written.value < 0) & (_row(table, other)[layout.ROOM] > 0)):
                    written.value = other
            for axis, stated in enumerate(self.stated or ()):
                size, declared = code.variable(scope(stated)), table[layout.DECLARED_SIZES + axis]
                with code.when(is_declared & (declared >= 0)):
                    size.value = declared
                with code.when((size.value < 0) & (written.value >= 0)):
                    size.value = _row(table, written.value)[layout.SIZES + axis]
                code.fail_if((size.value < 0) & ~is_empty)
                output[axis] = size.value.maximum(0)


@immutable
class EraseElements(ListKernel):
    """Marks the indexed elements as unwritten."""

    @property
    def operands(self) -> Sequence[DType]:
        return INT64, self.index_dtype

    def task(self, scope: Scope, _: Index) -> None:
        table, indices = scope.pointers
        for position in scope.code.range(0, scope(self.count)):
            index = indices[position].cast(INT64)
            with scope.code.when((index >= 0) & (index < table[layout.LENGTH])):
                _row(table, index)[layout.ROOM] = 0


@immutable
class ReclaimRoom(Kernel):
    """Frees the end of the heap that rows about to be cut off hold. Its pointer is the table."""

    kept: Dim
    cut: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return (INT64,)

    @property
    def cycles(self) -> Dim:
        return self.cut * 4

    def task(self, scope: Scope, _: Index) -> None:
        (table,), cut = scope.pointers, scope(self.cut)
        for back in scope.code.range(0, cut):
            row = _row(table, scope(self.kept) + cut - 1 - back)
            is_last = (row[layout.OFFSET] + row[layout.ROOM]).equals(table[layout.HEAP_BYTES])
            with scope.code.when(is_last):
                table[layout.HEAP_BYTES] = row[layout.OFFSET]


@immutable
class Transfer(ListKernel):
    """A copy between a list and a tensor. Further pointers: the heap, and a row for each index."""

    sizes: Dims
    element_bytes: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return INT64, self.index_dtype, BYTE, BYTE

    @property
    def cycles(self) -> Dim:
        return self.count * (self.element_bytes + 480) // 16


@immutable
class ReadElements(Transfer):
    """A gather from a list."""

    zero_fills: bool
    any_index: bool  # one beyond the list counts as unwritten

    def task(self, scope: Scope, _: Index) -> None:
        code, (table, indices, heap, output) = scope.code, scope.pointers
        count = scope(self.element_bytes)
        for position in code.range(0, scope(self.count)):
            index = indices[position].cast(INT64)
            row, target = _row(table, index), output + position * count
            room = code.variable(0)
            with code.when(inside := (index >= 0) & (index < table[layout.LENGTH])):
                room.value = row[layout.ROOM]
            with code.when(unwritten := room.value.equals(0), rarely=True):
                code.fail_if(not self.zero_fills or (not self.any_index and ~inside))
                target.clear(count)
            with code.when(~unwritten):
                for axis, size in enumerate(self.sizes):
                    code.fail_if(~row[layout.SIZES + axis].equals(scope(size)))
                target.copy_from(heap + row[layout.OFFSET], count)


@immutable
class WriteElements(Transfer):
    """A scatter into a list. The heap must have `room` free for each index."""

    room: Dim

    def task(self, scope: Scope, _: Index) -> None:
        code, (table, indices, heap, source) = scope.code, scope.pointers
        count, room = scope(self.element_bytes), scope(self.room)
        for _checked in self.indices(scope, table[layout.LENGTH]):
            self._require_declared_shape(scope, table)
        for position in code.range(0, scope(self.count)):
            row = _row(table, indices[position].cast(INT64))
            with code.when(row[layout.ROOM] < room):
                row[layout.OFFSET], row[layout.ROOM] = table[layout.HEAP_BYTES], room
                table[layout.HEAP_BYTES] += room
            for axis, size in enumerate(self.sizes):
                row[layout.SIZES + axis] = scope(size)
            (heap + row[layout.OFFSET]).copy_from(source + position * count, count)

    def _require_declared_shape(self, scope: Scope, table: Pointer) -> None:
        rank = table[layout.DECLARED_RANK]
        with scope.code.when(rank >= 0):
            scope.code.fail_if(~rank.equals(len(self.sizes)))
            for axis, size in enumerate(self.sizes):
                declared = table[layout.DECLARED_SIZES + axis]
                scope.code.fail_if((declared >= 0) & ~declared.equals(scope(size)))
