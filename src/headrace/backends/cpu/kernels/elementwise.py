"""Elementwise kernels over strided operands, which also copy, transpose, slice, pad and join."""

from __future__ import annotations

from collections.abc import Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.formula import Formula
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, UnaryKernel, lanes_for
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide, product
from headrace.ir.types import Dims

_TASK_ELEMENTS = 4096
_COPIED_ROWS, _COPIED_BYTES = 64, 32  # by a task, and by an instruction


@immutable
class Map(Kernel):
    """An elementwise loop nest, vectorised along its last axis. Pointers: results, then inputs."""

    formula: Formula
    dims: Dims  # at least two: (..., rows, columns)
    strides: tuple[Dims, ...]  # for each pointer

    @staticmethod
    def over(formula: Formula, dims: Dims, strides: Sequence[Dims]) -> Map:
        """With as few axes as the strides allow."""
        merged, columns = merge_axes(dims, strides)
        missing = max(2 - len(merged), 0)
        return Map(formula, (1,) * missing + merged, tuple((0,) * missing + x for x in columns))

    @property
    def operands(self) -> Sequence[DType]:
        return self.formula.operands

    @property
    def _block(self) -> tuple[int, int]:
        # Where neighbours lie far apart, a block is squarer, so that it uses up its cache lines.
        columns, far = self.dims[-1], [x[-1] for x in self.strides if x[-1] not in (0, 1)]
        if not isinstance(columns, int):  # a stride that only the run knows is mostly 0 or 1
            is_transpose = any(isinstance(stride, int) for stride in far)
            return (32, 128) if is_transpose else (8, _TASK_ELEMENTS // 2)
        width = min(max(columns, 1), 128 if far else _TASK_ELEMENTS)
        return _TASK_ELEMENTS // width, width

    @property
    def grid(self) -> Dims:
        return (*self.dims[:-2], *map(ceil_divide, self.dims[-2:], self._block))

    @property
    def cycles(self) -> Dim:
        return product(self.dims) * (self.formula.cycles + 2 * len(self.strides)) // 8

    def task(self, scope: Scope, *coordinates: Index) -> None:
        code = scope.code
        lanes = lanes_for(code, *self.operands)
        first_row, rows = scope.block(coordinates[-2], self._block[0], self.dims[-2])
        first_column, columns = scope.block(coordinates[-1], self._block[1], self.dims[-1])
        for row in code.range(0, rows):
            for column, width in scope.tiles(first_column, columns, lanes, self.dims[-1]):
                at = (*coordinates[:-2], first_row + row, column)
                places = [
                    (pointer + scope.offset(at, strides), scope(strides[-1]))
                    for pointer, strides in zip(scope.pointers, self.strides, strict=True)
                ]
                inputs = places[len(self.formula.results) :]
                values = [_load(scope, pointer, stride, width) for pointer, stride in inputs]
                results = self.formula.apply(code, values, width)
                for (output, step), result in zip(places, results, strict=False):
                    _store(output, step, result)


def _load(scope: Scope, pointer: Pointer, stride: Index, lanes: int) -> Value:
    def one_by_one() -> Value:
        return Value.packed([pointer[stride * lane] for lane in range(lanes)])

    if isinstance(stride, int) or lanes == 1:
        plain = {0: 1, 1: lanes}.get(stride) if isinstance(stride, int) else 1
        return pointer.load(plain) if plain else one_by_one()
    # Only the run tells whether this operand is broadcast.
    loaded = scope.code.variable(pointer.load().splat(lanes))
    with scope.code.when(stride.equals(1)):
        loaded.value = pointer.load(lanes)
    with scope.code.when((stride < 0) | (stride > 1)):
        loaded.value = one_by_one()
    return loaded.value


def _store(pointer: Pointer, stride: Index, value: Value) -> None:
    if isinstance(stride, int) and stride == 1:
        pointer.store(value)
        return
    for lane, scalar in enumerate(value.scalars()):
        pointer[stride * lane] = scalar


def merge_axes(dims: Dims, strides: Sequence[Dims]) -> tuple[Dims, list[Dims]]:
    """Drops axes of size 1, and joins neighbours that every operand walks as one."""
    axes: list[tuple[Dim, Dims]] = []
    for axis, size in enumerate(dims):
        steps = tuple(each[axis] for each in strides)
        if axes and all(a == b * size for a, b in zip(axes[-1][1], steps, strict=True)):
            axes[-1] = axes[-1][0] * size, steps
        elif size != 1:
            axes.append((size, steps))
    merged = [tuple(steps[i] for _, steps in axes) for i in range(len(strides))]
    return tuple(size for size, _ in axes), merged


@immutable
class CopyRows(UnaryKernel):
    """Copies a matrix of any width into some columns of another. Pointers: it, and its place."""

    rows: Dim
    columns: Dim
    stride: Dim  # of the other matrix

    @property
    def grid(self) -> Dims:
        return ceil_divide(self.rows, _COPIED_ROWS), ceil_divide(self.columns, _TASK_ELEMENTS)

    @property
    def cycles(self) -> Dim:
        return self.rows * self.columns // 2

    def task(self, scope: Scope, down: Index, across: Index) -> None:
        code, lanes = scope.code, _COPIED_BYTES // self.dtype.itemsize
        top, rows = scope.block(down, _COPIED_ROWS, self.rows)
        first, count = scope.block(across, _TASK_ELEMENTS, self.columns)
        for row in code.range(top, top + rows):
            source = scope.pointers[0] + row * scope(self.columns) + first
            target = scope.pointers[1] + row * scope(self.stride) + first
            with code.when(count < lanes):
                target.copy_from(source, count)
            with code.when(count >= lanes):
                for at in code.range(0, count - lanes, lanes):
                    (target + at).store((source + at).load(lanes))
                # The last vector overlaps the one before, so no single elements are left.
                (target + (count - lanes)).store((source + (count - lanes)).load(lanes))


@immutable
class Arange(Kernel):
    """Writes 0, 1, 2 and so on."""

    dtype: DType
    length: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return (self.dtype,)

    @property
    def grid(self) -> Dims:
        return (ceil_divide(self.length, _TASK_ELEMENTS),)

    @property
    def cycles(self) -> Dim:
        return self.length

    def task(self, scope: Scope, block: Index) -> None:
        start, count = scope.block(block, _TASK_ELEMENTS, self.length)
        for position in scope.code.range(start, start + count):
            scope.pointers[0][position] = position
