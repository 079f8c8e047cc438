"""Products with packed weights whose activations are rounded to int8, a block at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm import integers
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, horizontal_reduce, vectors
from headrace.backends.cpu.kernels.nbits.panels import Columns, PackedGemm, PackedWeights
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import FLOAT32, INT32, DType, as_dtype
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims
from headrace.ops.linalg.nbits import INT8_PEAK

_INT8, _INT16, _UINT16 = map(as_dtype, ("int8", "int16", "uint16"))
_QUAD = 4  # bytes, which one instruction multiplies and sums in each lane
_TILE_ROWS = 4
_SHORT_RUN = 32  # of the depth: so many products of 4 bits and 8 bits, halved, fit int16


@immutable
class QuantizeBlocks(Kernel):
    """Rounds activations. Pointers: they, their levels, and each block's scale and sum of levels.

    The levels are in the order in which masks take the weights from a word: four that lie in the
    lowest bits of its bytes, then the four above those, and so on.
    """

    weights: PackedWeights
    rows: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return FLOAT32, _INT8, FLOAT32

    @property
    def grid(self) -> Dims:
        return (self.rows,)

    @property
    def cycles(self) -> Dim:
        return self.rows * self.weights.depth

    def task(self, scope: Scope, row: Index) -> None:
        code, (source, levels, factors), weights = scope.code, scope.pointers, self.weights
        lanes, each = max(code.target.lanes(FLOAT32), weights.per_word), 8 // weights.bits
        words = range(0, lanes, weights.per_word)
        order = [
            word + byte * each + i for word in words for i in range(each) for byte in range(_QUAD)
        ]
        for start, count in code.tiles(weights.depth, weights.block):
            block = row * weights.blocks + start // weights.block
            loaded = (source + (row * weights.depth + start)).load_all(vectors(count, lanes))
            values = [x.widened(lanes) for x in loaded]
            # A NaN need not win here, since it reaches the results through the sum.
            peak = horizontal_reduce(functools.reduce(_larger, map(abs, values)), _larger)
            scale = peak / INT8_PEAK
            step = scale.equals(0).select(scale.like(1), scale)
            rounded = [
                (x / step).call("rint").maximum(-INT8_PEAK).minimum(INT8_PEAK) for x in values
            ]
            total = horizontal_reduce(functools.reduce(operator.add, rounded), operator.add)
            factors[2 * block], factors[2 * block + 1] = scale, -total
            rounded += [rounded[0].like(0)] * (weights.block // lanes - len(rounded))
            stored = [x.cast(_INT8).shuffled(order) for x in rounded]
            (levels + block * weights.block).store_all(stored)


def _larger(a: Value, b: Value) -> Value:
    return (a > b).select(a, b)


@immutable
class BlockInt8Gemm(PackedGemm):
    """Sums each block exactly in integers, and adds the scaled sums in float32."""

    @property
    def activations(self) -> tuple[DType, ...]:
        return INT32, FLOAT32  # the levels in quads, and the blocks' factors

    @property
    def task_rows(self) -> int:
        return 16 * _TILE_ROWS

    def task(self, scope: Scope, down: Index, across: Index) -> None:
        rows = scope.block(down, self.task_rows, self.rows)
        for column, width in self._column_tiles(scope, across):
            parts = self._columns(scope, column, width)
            for row, height in scope.tiles(*rows, _TILE_ROWS, self.rows):
                self._finish(scope, self._tile(scope, parts, row, height), row, column, width)

    def _tile(
        self, scope: Scope, parts: list[Columns], row: Index, height: int
    ) -> list[list[Value]]:
        code, (quads, factors, *_), weights = scope.code, scope.pointers, self.weights
        nothing = code.constant(0, FLOAT32, code.target.lanes(FLOAT32))
        totals = [[code.variable(nothing) for _ in parts] for _ in range(height)]
        firsts = [(row + i) * weights.blocks for i in range(height)]
        for block in code.range(0, weights.blocks):
            lines = [quads + (first + block) * (weights.block // _QUAD) for first in firsts]
            dots = self._dots(code, lines, parts, block)
            for j, part in enumerate(parts):
                scale, zero = part.scale(block), part.zero(block)
                for i, first in enumerate(firsts):
                    own = factors + 2 * (first + block)
                    centred = zero.fma(own[1], dots[i][j].cast(FLOAT32))
                    totals[i][j].value = (centred * own[0]).fma(scale, totals[i][j].value)
        return [[total.value for total in line] for line in totals]

    def _dots(
        self, code: Code, lines: list[Pointer], parts: list[Columns], block: Index
    ) -> list[list[Value]]:
        """The sums of the products of levels within one block."""
        bits, per_word, target = self.weights.bits, self.weights.per_word, code.target
        in_quads = integers.has_vnni(target) or (bits < 8 and integers.has_quad_dots(target))
        in_pairs = in_quads and target.is_x86 and not integers.has_vnni(target)
        nothing = code.constant(0, INT32, target.lanes(INT32))
        run = min(self.weights.block, _SHORT_RUN) // per_word
        planes, words = 8 // bits, self.weights.block // per_word
        mask = int.from_bytes(bytes([(1 << bits) - 1]) * _QUAD, signed=True)
        add = _add_pairs if in_pairs else integers.add_quad_dots if in_quads else _add_widened

        totals = [[code.variable(nothing) for _ in parts] for _ in lines]
        for start in code.range(0, words, run):
            sums = [[code.variable(nothing) for _ in parts] for _ in lines] if in_pairs else totals
            # Unrolled, the loop of a whole tile would be reordered until it spills.
            for word in range(run) if len(lines) == 1 else code.range(0, run):
                parts[0].prefetch(index := block * words + start + word)
                loaded = [part.word(index).bits_as(INT32) for part in parts]
                for plane in range(planes):
                    levels = [(x >> plane * bits) & mask for x in loaded]
                    for line, own in zip(lines, sums, strict=True):
                        quad = line[(start + word) * planes + plane].splat(nothing.lanes)
                        for level, total in zip(levels, own, strict=True):
                            total.value = add(level, quad, total.value)
            for wide, short in zip(totals, sums, strict=True) if in_pairs else ():
                for total, pairs in zip(wide, short, strict=True):
                    total.value += integers.joined(pairs.value.bits_as(_INT16))
        return [[total.value for total in line] for line in totals]


def _add_pairs(unsigned: Value, signed: Value, total: Value) -> Value:
    """Adds neighbouring products of bytes to the two int16 in each lane, with x86's pmaddubsw."""
    return (total.bits_as(_INT16) + integers.saturating_pair_dots(unsigned, signed)).bits_as(INT32)


def _add_widened(unsigned: Value, signed: Value, total: Value) -> Value:
    """Adds the dot product of each lane's four bytes, as two pairs of int16."""
    a, b = unsigned.bits_as(_UINT16), signed.bits_as(_INT16)
    for x, y in ((a & 255, (b << 8) >> 8), (a >> 8, b >> 8)):
        terms = x.bits_as(_INT16).cast(INT32) * y.cast(INT32)
        even, odd = (terms.shuffled(list(range(first, terms.lanes, 2))) for first in (0, 1))
        total += even + odd
    return total
