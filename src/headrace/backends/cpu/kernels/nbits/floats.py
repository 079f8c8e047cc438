"""Products of float32 activations and packed weights."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes, microkernel
from headrace.backends.cpu.kernels.kernel import Scope, Span, vectors
from headrace.backends.cpu.kernels.nbits.packing import WIDEST_TILE, WORD
from headrace.backends.cpu.kernels.nbits.panels import Columns, PackedGemm
from headrace.backends.cpu.kernels.shuffles import transposed_square
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir.dtypes import FLOAT32, INT32, DType

_RUN = 256  # of the depth, which in floats stays in the first-level cache
_FEW_ROWS = 2  # up to so many do not pay for storing the floats
_TASK_ROWS = 264


@immutable
class UnpackingGemm(PackedGemm):
    """A product that unpacks a run of a panel into its workspace, for the GEMM microkernel.

    A few rows take each weight straight from its word instead.
    """

    uses_workspace = True

    @property
    def activations(self) -> tuple[DType, ...]:
        return (FLOAT32,)

    @property
    def task_rows(self) -> int:
        return _TASK_ROWS

    @property
    def _input_columns(self) -> int:
        return self.weights.depth

    def task(self, scope: Scope, down: Index, across: Index) -> None:
        rows, count = scope.block(down, self.task_rows, self.rows), scope(self.rows)
        for suits, write in ((count <= _FEW_ROWS, self._singly), (count > _FEW_ROWS, self._tiled)):
            if suits is not False:
                with scope.code.when(suits):
                    for column, width in self._column_tiles(scope, across):
                        write(scope, rows, column, width)

    def _singly(self, scope: Scope, rows: Span, column: Index, width: int) -> None:
        code, parts = scope.code, self._columns(scope, column, width)
        nothing = code.constant(0, FLOAT32, code.target.lanes(FLOAT32))
        for row in code.range(rows[0], rows[0] + rows[1]):
            line = scope.pointers[0] + row * self.weights.depth
            totals = [code.variable(nothing) for _ in parts]
            for start, length in code.tiles(self.weights.depth, self._scaled_run):
                # Two chains of additions for each vector hide their latency.
                chains = [[code.variable(nothing) for _ in range(2)] for _ in parts]
                for k, place, steps in self._steps(code, parts, start, length):
                    for pair, step in zip(chains, steps, strict=True):
                        pair[place % 2].value = step.fma(line[k], pair[place % 2].value)
                for part, total, (even, odd) in zip(parts, totals, chains, strict=True):
                    scale = part.scale(start // self.weights.block)
                    total.value = (even.value + odd.value).fma(scale, total.value)
            self._finish(scope, [[total.value for total in totals]], row, column, width)

    @property
    def _scaled_run(self) -> int:
        """The longest piece of the depth that is whole words of one block, within a run."""
        block, per_word = self.weights.block, self.weights.per_word
        if self.weights.blocks == 1:
            return _RUN
        return max(n for n in range(per_word, _RUN + 1, per_word) if block % n == 0)

    def _steps(
        self, code: Code, parts: list[Columns], start: Index, length: int
    ) -> Iterator[tuple[Index, int, list[Value]]]:
        """For each position in a block: it, its place in its word, and each part's level - zero."""
        bits, per_word = self.weights.bits, self.weights.per_word
        offsets = [-part.zero(start // self.weights.block) for part in parts]
        for k, count in code.tiles(length, per_word, start):
            parts[0].prefetch(k // per_word)
            words = [part.word(k // per_word) for part in parts]
            for place in range(count):
                # A field is masked where it lies, and the FMA moves it down. The last has the sign.
                shift = place * bits * (place < per_word - 1)
                fields = [(x >> (place * bits - shift)) & ((1 << bits) - 1 << shift) for x in words]
                levels = (x.bits_as(INT32).cast(FLOAT32) for x in fields)
                pairs = zip(levels, offsets, strict=True)
                yield k + place, place, [x.fma(2.0**-shift, offset) for x, offset in pairs]

    def _tiled(self, scope: Scope, rows: Span, column: Index, width: int) -> None:
        """A tile past the last row repeats it, into totals that are never read."""
        code, (top, count), depth = scope.code, rows, self._input_columns
        lanes, height = code.target.lanes(FLOAT32), 6 if code.target.registers == 16 else 12
        offsets = [at for at, _ in vectors(width, lanes)]
        panel, stride = scope.workspace(FLOAT32), len(offsets) * lanes
        totals = panel + _RUN * WIDEST_TILE
        totals.clear((count + height) * stride)
        for start, length in self._unpacked_runs(scope, panel, column, stride):
            step = functools.partial(_step, panel, stride)
            for row in code.range(0, count, height):
                picked = (top + smaller(row + i, count - 1) for i in range(height))
                lines = [scope.pointers[0] + (each * depth + start) for each in picked]
                tile = microkernel(code, GemmTypes.all(FLOAT32), lines, stride, [length], step)
                for i, sums in enumerate(tile):
                    for at, x in zip(offsets, sums, strict=True):
                        (place := totals + ((row + i) * stride + at)).store(place.load(lanes) + x)
        for row in code.range(0, count):
            sums = [(totals + (row * stride + at)).load(lanes) for at in offsets]
            self._finish(scope, [sums], top + row, column, width)

    def _unpacked_runs(
        self, scope: Scope, panel: Pointer, column: Index, width: int
    ) -> Iterator[tuple[Index, int]]:
        """The start and length of each run, while `panel` holds its weights in floats."""
        code, parts, piece = scope.code, self._columns(scope, column, width), self._scaled_run
        for start, length in code.tiles(self.weights.depth, _RUN // piece * piece):
            for first, count in code.tiles(length, piece, start):
                scales = [part.scale(first // self.weights.block) for part in parts]
                for k, _, steps in self._steps(code, parts, first, count):
                    weights = [x * scale for x, scale in zip(steps, scales, strict=True)]
                    (panel + (k - start) * width).store_all(weights)
            yield start, length


@immutable
class BackwardUnpackingGemm(UnpackingGemm):
    """The product with the transposed weights, which a gradient needs. It reads the same panels."""

    @property
    def output_columns(self) -> int:
        return self.weights.depth

    @property
    def _input_columns(self) -> int:
        return self.weights.columns

    def task(self, scope: Scope, down: Index, across: Index) -> None:
        for column, width in self._column_tiles(scope, across):
            self._tiled(scope, scope.block(down, self.task_rows, self.rows), column, width)

    def _unpacked_runs(
        self, scope: Scope, panel: Pointer, column: Index, width: int
    ) -> Iterator[tuple[Index, int]]:
        code, lanes = scope.code, scope.code.target.lanes(FLOAT32)
        for start, length in code.tiles(self.weights.columns, _RUN):
            for n in code.range(0, length, lanes):
                (part,) = self._columns(scope, start + n, lanes)
                for at in code.range(0, width, lanes):
                    depths = (
                        smaller(column + at + i, self.weights.depth - 1) for i in range(lanes)
                    )
                    square = transposed_square([self._weight(code, part, k) for k in depths])
                    for i, vector in enumerate(square):
                        (panel + ((n + i) * width + at)).store(vector)
            yield start, length

    def _weight(self, code: Code, part: Columns, k: Index) -> Value:
        bits, per_word, block = self.weights.bits, self.weights.per_word, k // self.weights.block
        shift = code.value((k & per_word - 1) * bits).cast(WORD)
        level = (part.word(k // per_word) >> shift) & (1 << bits) - 1
        return (level.bits_as(INT32).cast(FLOAT32) - part.zero(block)) * part.scale(block)


def _step(panel: Pointer, stride: int, k: Index) -> tuple[Index, Pointer]:
    return k, panel + k * stride
