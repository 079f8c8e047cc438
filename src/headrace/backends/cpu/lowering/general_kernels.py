"""General kernels, which take as arguments the sizes that others have compiled in.

A network whose every layer has a width of its own would else compile each loop nest for each width.
A size becomes an argument only where the same vectors and tiles are computed as before.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from headrace.backends.cpu.kernels.elementwise import Map
from headrace.backends.cpu.kernels.gemm.gemm import Gemm
from headrace.backends.cpu.kernels.gemm.tiling import Walk
from headrace.backends.cpu.kernels.kernel import Kernel, KernelRoutine
from headrace.backends.cpu.kernels.reduction import Reduction
from headrace.backends.cpu.vm.builder import ProgramBuilder
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims

_FEW_KERNELS = 64  # a program with no more compiles quickly, and keeps all its sizes compiled in
_OWN_VARIANTS = 1  # of each general kernel, as one that serves a single step saves nothing
_WIDEST_VECTOR = 16  # elements
_LONG_ROW = 128  # the elements of which such a row is a multiple, so that no loop has a rest
_LEAST_COLUMNS = 128  # of a loop whose width is passed; narrower rows would make tasks too short

_Pass: TypeAlias = Callable[[Dim], Dim]


class KernelSharing:
    """Chooses, for the kernels of one program, between each one and its general form."""

    def __init__(self, program: ProgramBuilder) -> None:
        self._program = program
        self._own: set[KernelRoutine] = set()
        self._variants: Counter[KernelRoutine] = Counter()

    def chosen(self, kernel: Kernel) -> Kernel:
        generalise = _GENERALISATIONS.get(type(kernel))
        if generalise is None or (key := _key(kernel)) in self._own:
            return kernel
        if _is_one_long_row(kernel):  # as an optimiser has for each variable; it gains nothing
            return generalise(kernel, self._passed)
        if len(self._own) >= _FEW_KERNELS:
            general = generalise(kernel, self._passed)
            if self._variants[family := _key(general)] >= _OWN_VARIANTS:
                return general
            self._variants[family] += 1
        self._own.add(key)
        return kernel

    def _passed(self, size: Dim) -> Dim:
        """0 and 1 stay, since kernels take them for broadcasts, neighbours and absent axes."""
        return size if size in (0, 1) else self._program.passed(size)


def _key(kernel: Kernel) -> KernelRoutine:
    return KernelRoutine.of(kernel)[0]


def _is_multiple(size: Dim, width: int) -> bool:
    """A passed width leaves no rest then, which would be done an element at a time."""
    return isinstance(size, int) and size % width == 0


def _is_one_long_row(kernel: Kernel) -> bool:
    if isinstance(kernel, Reduction):
        others: Dims = kernel.outer, kernel.inner
        length = kernel.length
    elif isinstance(kernel, Map):
        others, length = kernel.dims[:-1], kernel.dims[-1]
    else:
        return False
    return set(others) == {1} and _is_multiple(length, _LONG_ROW)


def _all_but_last(dims: Dims, passed: _Pass) -> Dims:
    return (*map(passed, dims[:-1]), *dims[-1:])


def _map(kernel: Map, passed: _Pass) -> Map:
    *outer, columns = kernel.dims
    is_wide = isinstance(columns, int) and columns >= _LEAST_COLUMNS
    if is_wide and _is_multiple(columns, _WIDEST_VECTOR):
        columns = passed(columns)
    strides = tuple(_all_but_last(each, passed) for each in kernel.strides)
    return replace(kernel, dims=(*map(passed, outer), columns), strides=strides)


def _reduction(kernel: Reduction, passed: _Pass) -> Reduction:
    has_short_rows = kernel.inner == 1 and kernel.outer != 1  # whose tails need their length
    return replace(
        kernel,
        outer=passed(kernel.outer),
        length=kernel.length if has_short_rows else passed(kernel.length),
        inner=passed(kernel.inner) if _is_multiple(kernel.inner, kernel.width) else kernel.inner,
        strides=tuple(tuple(map(passed, each)) for each in kernel.strides),
        parts=passed(kernel.parts),
    )


def _gemm(kernel: Gemm, passed: _Pass) -> Gemm:
    tiling = kernel.tiling
    if len(kernel.depth.dims) != 1 or tiling.along_depth or tiling.prefetches:
        return kernel
    is_whole = _is_multiple(kernel.columns, tiling.width)
    return replace(
        kernel,
        rows=Walk(kernel.rows.dims, tuple(map(passed, kernel.rows.strides))),
        depth=Walk(tuple(map(passed, kernel.depth.dims)), kernel.depth.strides),
        depth_count=passed(kernel.depth_count),
        columns=passed(kernel.columns) if is_whole else kernel.columns,
        right_stride=kernel.right_stride and passed(kernel.right_stride),
        output_stride=passed(kernel.output_stride),
        tiling=tiling._replace(
            task_rows=passed(tiling.task_rows), task_columns=passed(tiling.task_columns)
        ),
    )


_GENERALISATIONS: dict[type[Kernel], Callable[[Any, _Pass], Kernel]] = {
    Map: _map,
    Reduction: _reduction,
    Gemm: _gemm,
}
