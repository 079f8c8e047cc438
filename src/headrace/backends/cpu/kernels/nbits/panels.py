"""What the kernels on packed weights share: their sizes, and how they read a panel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.formula import Epilogue
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, vectors
from headrace.backends.cpu.kernels.nbits.packing import PANEL, WIDEST_TILE, WORD
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import FLOAT32, DType
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims

_TASK_WEIGHTS = 16_384  # at least, so that a single row is not cut too fine
_PREFETCHED_BYTES = 2048


@immutable
class PackedWeights:
    """The sizes of a quantised matrix. Its pointers are its words, scales and any zero points."""

    bits: int
    block: int
    depth: int
    columns: int
    zeros: DType | None

    @property
    def operands(self) -> tuple[DType, ...]:
        return (WORD, FLOAT32) if self.zeros is None else (WORD, FLOAT32, self.zeros)

    @property
    def blocks(self) -> int:
        return -(-self.depth // self.block)

    @property
    def per_word(self) -> int:
        return 8 * WORD.itemsize // self.bits


class Columns:
    """A vector's worth of the columns of a packed matrix."""

    def __init__(
        self, code: Code, weights: PackedWeights, pointers: Sequence[Pointer], first: Index
    ) -> None:
        self._code, self._weights, self._lanes = code, weights, code.target.lanes(FLOAT32)
        panel = first // PANEL
        words = -(-weights.blocks * weights.block // weights.per_word)
        self._words, self._scales, *self._zeros = (
            pointer + (panel * ((items - 1) * PANEL) + first)
            for pointer, items in zip(pointers, (words, *[weights.blocks] * 2), strict=False)
        )

    def word(self, index: Index) -> Value:
        return (self._words + index * PANEL).load(self._lanes)

    def scale(self, block: Index) -> Value:
        return (self._scales + block * PANEL).load(self._lanes)

    def zero(self, block: Index) -> Value:
        if not self._zeros:
            return self._code.constant(1 << (self._weights.bits - 1), FLOAT32, self._lanes)
        return (self._zeros[0] + block * PANEL).load(self._lanes).cast(FLOAT32)

    def prefetch(self, index: Index) -> None:
        """Panels are short streams, on which the CPU's own prefetching starts too late."""
        (self._words + (index * PANEL + _PREFETCHED_BYTES // WORD.itemsize)).prefetch()


@immutable
class PackedGemm(Kernel):
    """The base of products with packed weights, whose tiles are two vectors wide.

    Pointers: those of the activations, those of the weights, and then the epilogue's.
    """

    weights: PackedWeights
    rows: Dim
    epilogue: Epilogue

    @property
    def activations(self) -> tuple[DType, ...]:
        raise NotImplementedError

    @property
    def task_rows(self) -> int:
        raise NotImplementedError

    @property
    def output_columns(self) -> int:
        return self.weights.columns

    @property
    def operands(self) -> Sequence[DType]:
        return (*self.activations, *self.weights.operands, *self.epilogue.operands)

    @property
    def type_summary(self) -> str:
        left, sums = ("float32", "float32") if self.activations[0] == FLOAT32 else ("int8", "int32")
        return f"{left} x uint{self.weights.bits} in {sums}"

    @property
    def _task_columns(self) -> int:
        depth = self.weights.depth * self.weights.columns // self.output_columns
        return -(-_TASK_WEIGHTS // (depth * WIDEST_TILE)) * WIDEST_TILE

    @property
    def grid(self) -> Dims:
        columns = ceil_divide(self.output_columns, self._task_columns)
        return ceil_divide(self.rows, self.task_rows), columns

    @property
    def cycles(self) -> Dim:
        return (self.rows + 1) * self.weights.columns * self.weights.depth // 16

    def _column_tiles(self, scope: Scope, block: Index) -> Iterator[tuple[Index, int]]:
        span = scope.block(block, self._task_columns, self.output_columns)
        return scope.tiles(*span, 2 * scope.code.target.lanes(FLOAT32), self.output_columns)

    def _columns(self, scope: Scope, first: Index, width: int) -> list[Columns]:
        pointers = scope.pointers[len(self.activations) :][: len(self.weights.operands)]
        parts = vectors(width, scope.code.target.lanes(FLOAT32))
        return [Columns(scope.code, self.weights, pointers, first + at) for at, _ in parts]

    def _finish(
        self, scope: Scope, sums: Sequence[Sequence[Value]], row: Index, column: Index, width: int
    ) -> None:
        """Applies the epilogue to the first `width` sums of some rows, and stores them."""
        pointers, stride = scope.pointers[-len(self.epilogue.operands) :], self.output_columns
        parts = vectors(width, scope.code.target.lanes(FLOAT32))
        kept = [
            [x.first(lanes) for x, (_, lanes) in zip(line, parts, strict=True)] for line in sums
        ]
        self.epilogue.store_tile(scope.code, pointers, kept, row * stride + column, stride, column)
