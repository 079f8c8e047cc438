"""The transpose that changes the innermost axis, by turning squares of vectors in registers."""

from __future__ import annotations

from collections.abc import Callable

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.elementwise import merge_axes
from headrace.backends.cpu.kernels.gemm.packing import offsets_of
from headrace.backends.cpu.kernels.gemm.tiling import Walk
from headrace.backends.cpu.kernels.kernel import Scope, UnaryKernel
from headrace.backends.cpu.kernels.shuffles import transposed_square
from headrace.backends.cpu.llvm.values import Index, smaller
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide, evaluate, product
from headrace.ir.types import Dims, strides_of

_SIDE = 64  # of a task's block
_SQUARE_BYTES = 32  # of a vector, as wider squares take long to compile and gain nothing
_LEAST_RUN = 8
_LEAST_ELEMENTS = 4096
_NOMINAL_SIZE = 32  # what an unknown size counts as


@immutable
class TransposeSquares(UnaryKernel):
    """A batch of strided matrices, transposed. Pointers: the source, and the target.

    The `reads` are neighbours in the source, and their strides are those in the target. For the
    `writes` it is the other way round.
    """

    batch: Dims
    source: Dims  # the strides along the batch
    target: Dims
    reads: Walk
    writes: Walk
    read_count: Dim
    write_count: Dim

    @staticmethod
    def of(
        dtype: DType, dims: Dims, strides: Dims, passed: Callable[[Dim], Dim]
    ) -> TransposeSquares | None:
        """The copy of a strided view into a tensor of its own, if both have runs of some length.

        Its sizes are `passed`, so that transposes of all shapes share a few kernels.
        """
        dims, (source, target) = merge_axes(dims, [strides, strides_of(dims)])
        turns = 1 in source[:-1] and source[-1] != 0  # a broadcast is no transpose
        if not turns or dtype.itemsize not in (4, 8) or _nominal(dims) < _LEAST_ELEMENTS:
            return None
        reads, writes = [source.index(1)], [len(dims) - 1]
        batch = [axis for axis in range(len(dims)) if axis not in (*reads, *writes)]
        runs = (reads, source), (writes, target)
        for axes, steps in sorted(runs, key=lambda run: _nominal((dims[run[0][0]],))):
            while _nominal(own := tuple(dims[axis] for axis in axes)) < _SIDE and (
                next_ := [axis for axis in batch if steps[axis] == product(own)]
            ):
                axes.insert(0, next_[0])
                batch.remove(next_[0])
        counts = [product(dims[axis] for axis in axes) for axes in (reads, writes)]
        if min(_nominal((count,)) for count in counts) < _LEAST_RUN:
            return None

        def picked(axes: list[int], *lists: Dims) -> list[Dims]:
            return [tuple(passed(each[axis]) for axis in axes) for each in lists]

        walks = Walk(*picked(reads, dims, target)), Walk(*picked(writes, dims, source))
        outer, from_, to = picked(batch, dims, source, target)
        return TransposeSquares(dtype, outer, from_, to, *walks, *map(passed, counts))

    @property
    def grid(self) -> Dims:
        return (*self.batch, *(ceil_divide(n, _SIDE) for n in (self.read_count, self.write_count)))

    @property
    def cycles(self) -> Dim:
        return product(self.batch) * self.read_count * self.write_count

    def task(self, scope: Scope, *coordinates: Index) -> None:
        (*batch, down, across), code = coordinates, scope.code
        top, rows = scope.block(down, _SIDE, self.read_count)
        side, columns = scope.block(across, _SIDE, self.write_count)
        source = scope.pointers[0] + scope.offset(batch, self.source) + top
        target = scope.pointers[1] + scope.offset(batch, self.target) + side
        to = offsets_of(scope, self.reads, top, rows, _SIDE)
        from_ = offsets_of(scope, self.writes, side, columns, _SIDE)
        lanes = min(_SQUARE_BYTES, code.target.vector_bytes) // self.dtype.itemsize
        for row in code.range(0, rows, lanes):
            for column in code.range(0, columns, lanes):
                height, width = smaller(rows - row, lanes), smaller(columns - column, lanes)
                is_whole = code.value(height + width).equals(2 * lanes)
                with code.when(is_whole):
                    lines = [(source + from_[column + j] + row).load(lanes) for j in range(lanes)]
                    for i, line in enumerate(transposed_square(lines)):
                        (target + to[row + i] + column).store(line)
                with code.when(~is_whole):
                    for read, write in code.nest([row + height, column + width], [row, column]):
                        target[to[read] + write] = source[from_[write] + read]


def _nominal(dims: Dims) -> int:
    return evaluate(product(dims), lambda _: _NOMINAL_SIZE)
