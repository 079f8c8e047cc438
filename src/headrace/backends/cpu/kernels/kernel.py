"""The base of all kernels: a grid of independent tasks, and sizes that may be arguments."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from headrace._immutable import immutable
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir import sizes
from headrace.ir.dtypes import FLOAT32, DType
from headrace.ir.sizes import Dim, Size
from headrace.ir.types import Dims

Span: TypeAlias = tuple[Index, Index]  # a start and a length

# Each thread has this much memory of its own, which stays in its core's cache.
WORKSPACE_BYTES = 768 << 10


class Kernel:
    """A description of a loop nest. Its sizes are ints, which are compiled in, or symbolic."""

    uses_workspace = False

    @property
    def operands(self) -> Sequence[DType]:
        """What each of its pointers points to."""
        raise NotImplementedError

    @property
    def summary(self) -> str:
        """Its name and its types, as `explain` shows them."""
        return f"{type(self).__name__}({self.type_summary})"

    @property
    def type_summary(self) -> str:
        return ", ".join(dict.fromkeys(dtype.name for dtype in self.operands))

    @property
    def grid(self) -> Dims:
        """The number of tasks along each coordinate. Threads take runs, in row-major order."""
        return (1,)

    @property
    def cycles(self) -> Dim:
        """A rough cost of all tasks, which decides whether threads are worth waking."""
        raise NotImplementedError

    def task(self, *args: Any, **kwargs: Any) -> None:
        """Writes one task: (scope, *coordinates)."""
        raise NotImplementedError


@immutable
class UnaryKernel(Kernel):
    """A kernel whose pointers are one input and one output, of the same dtype."""

    dtype: DType

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.dtype


@immutable
class WrittenFor(Kernel):
    """A kernel that is written as for a lower level of CPU, with that one's vectors."""

    kernel: Kernel
    target: Target
    uses_workspace: bool

    @property
    def operands(self) -> Sequence[DType]:
        return self.kernel.operands

    @property
    def grid(self) -> Dims:
        return self.kernel.grid

    @property
    def cycles(self) -> Dim:
        return self.kernel.cycles

    def task(self, scope: Scope, *coordinates: Index) -> None:
        own, scope.code.target = scope.code.target, self.target
        self.kernel.task(scope, *coordinates)
        scope.code.target = own


class Scope:
    """The context in which a task is written: the code, the pointers and the sizes' values."""

    def __init__(
        self, code: Code, pointers: list[Pointer], sizes: Mapping[Size, Index], workspace: Index
    ) -> None:
        self._workspace = workspace
        self.code = code
        self.pointers = pointers
        self._sizes = sizes

    def __call__(self, size: Dim) -> Index:
        return size if isinstance(size, int) else self._sizes[size]

    def with_pointers(self, pointers: list[Pointer]) -> Scope:
        """For a kernel that is written as a part of this one."""
        part = copy.copy(self)
        part.pointers = pointers
        return part

    def workspace(self, dtype: DType) -> Pointer:
        """The thread's own memory. A task finds nothing in it."""
        return self.code.pointer(self._workspace, dtype)

    def block(self, coordinate: Index, width: Dim, total: Dim) -> Span:
        """The start and length of one of the blocks that cover `total`."""
        start = coordinate * self(width)
        if not (isinstance(total, int) and isinstance(width, int)) or (0 < total % width < total):
            return start, smaller(self(total) - start, self(width))
        return start, min(total, width)

    def tiles(
        self, start: Index, count: Index, width: int, total: Dim
    ) -> Iterator[tuple[Index, int]]:
        """`Code.tiles` over a block that is a multiple of `width`, unless it is the last.

        If `total` is known, then so is the width of the one narrower tile.
        """
        if isinstance(count, int) or not isinstance(total, int):
            yield from self.code.tiles(count, width, start)
            return
        whole = count // width * width
        for position in self.code.range(0, whole, width):
            yield start + position, width
        if total % width:
            with self.code.when(whole < count):
                yield total // width * width, total % width

    def unravel(self, position: Index, dims: Sequence[Dim]) -> list[Index]:
        """The coordinates of a position in row-major order."""
        coordinates: list[Index] = []
        for size in reversed(dims[1:]):
            if size == 1:
                coordinates.append(0)
                continue
            outer = position // self(size)
            coordinates.append(position - outer * self(size))
            position = outer
        return [0 if dims[0] == 1 else position, *reversed(coordinates)] if dims else []

    def ravel(self, coordinates: Sequence[Index], dims: Sequence[Dim]) -> Index:
        position: Index = 0
        for at, size in zip(coordinates, dims, strict=True):
            position = position * self(size) + at
        return position

    def offset(self, coordinates: Sequence[Index], strides: Sequence[Dim]) -> Index:
        pairs = zip(coordinates, strides, strict=True)
        return sum(at * self(stride) for at, stride in pairs if stride != 0)

    def nest(self, dims: Sequence[Dim]) -> Iterator[tuple[Index, ...]]:
        return self.code.nest([*map(self, dims)])


@immutable
class KernelRoutine:
    """A kernel with its symbolic sizes numbered, so that equal loop nests share their code.

    It takes the address of its arguments, pointers first, a range of tasks and the thread's
    workspace. It gives 0, or 1 if it met a value that it must refuse.
    """

    kernel: Kernel
    grid: Dims
    parameters: tuple[Size, ...]
    arity = 4

    @staticmethod
    def of(kernel: Kernel) -> tuple[KernelRoutine, list[Size]]:
        """The routine, and the sizes to pass to it."""
        numbered: dict[Size, Size] = {}
        general, grid = _with_sizes(
            (kernel, kernel.grid), lambda size: numbered.setdefault(size, _parameter(len(numbered)))
        )
        return KernelRoutine(general, grid, tuple(numbered.values())), list(numbered)

    def write(self, code: Code) -> None:
        address, *tasks = code.arguments
        count = len(self.kernel.operands) + len(self.parameters)
        self.write_tasks(code, [code.pointer(address)[i] for i in range(count)], *tasks)

    def write_tasks(
        self, code: Code, arguments: Sequence[Index], begin: Index, end: Index, workspace: Index
    ) -> None:
        pointers = list(map(code.pointer, arguments, self.kernel.operands))
        passed = dict(zip(self.parameters, arguments[len(pointers) :], strict=True))
        scope = Scope(code, pointers, passed, workspace)
        for task in code.range(begin, end) if 0 not in self.grid else ():
            self.kernel.task(scope, *scope.unravel(task, self.grid))


@functools.cache
def _parameter(index: int) -> Size:
    return sizes.unknown(f"size{index}")


def _with_sizes(item: Any, replace: Callable[[Size], Size]) -> Any:
    if isinstance(item, Size):
        return replace(item)
    if isinstance(item, Kernel):
        changed = {name: _with_sizes(value, replace) for name, value in vars(item).items()}
        return type(item)(**changed)
    if isinstance(item, tuple):
        parts = [_with_sizes(part, replace) for part in item]
        return tuple(parts) if type(item) is tuple else type(item)(*parts)
    return item


def lanes_for(code: Code, *dtypes: DType) -> int:
    return code.target.lanes(max(*dtypes, FLOAT32, key=lambda each: each.itemsize))


def vectors(count: int, lanes: int) -> list[tuple[int, int]]:
    """The (offset, lanes) of the vectors that hold `count` elements."""
    return [(offset, min(lanes, count - offset)) for offset in range(0, count, lanes)]


def horizontal_reduce(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """All lanes combined into one."""
    while vector.lanes % 2 == 0:
        half = vector.lanes // 2
        vector = combine(vector.first(half), vector.shuffled(list(range(half, 2 * half))))
    return functools.reduce(combine, vector.scalars())
