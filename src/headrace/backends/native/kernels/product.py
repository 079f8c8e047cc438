"""Matrix products and convolutions: a tile of sums that stays in registers.

A convolution is a product whose left operand is never built. Its rows and its depth are each
several axes of the input, which must already be padded.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headrace.backends.native.codegen.code import Pointer
from headrace.backends.native.codegen.target import Target
from headrace.backends.native.codegen.values import Index, Value
from headrace.backends.native.kernels.formula import Epilogue
from headrace.backends.native.kernels.kernel import Kernel, Scope, vectors
from headrace.backends.native.machine.memory import aligned_empty
from headrace.graph.dtypes import Array, DType
from headrace.graph.op import Op
from headrace.graph.sizes import Dim, ceil_divide, product
from headrace.graph.types import Dims, strides_of

_CACHE_BYTES = 128 << 10  # what one task's share of an operand may take of the second-level cache
_TASK_CYCLES = 10_000
_LATENCY_SUMS = 8  # fewer independent sums leave the multipliers waiting
_MAX_ROW_POINTERS = 8  # more would not fit the integer registers


class Walk(NamedTuple):
    """Some axes of the left operand."""

    dims: Dims
    strides: Dims


class Batch(NamedTuple):
    """The axes over which whole products repeat, and each operand's strides along them."""

    dims: Dims = ()
    left: Dims = ()
    right: Dims = ()
    output: Dims = ()
    channel: Dims = ()


class Tile(NamedTuple):
    rows: int
    columns: int


def choose_tile(target: Target, dtype: DType, rows: Walk, columns: Dim) -> Tile:
    """The tile that fits the registers and takes the fewest cycles, its remainders included."""
    lanes, count = target.lanes(dtype), product(rows.dims)
    evenly_spaced = len(rows.dims) == 1 and isinstance(rows.strides[0], int)
    m = max(count, 1) if isinstance(count, int) else 720
    n = math.ceil(max(columns, 1) / lanes) if isinstance(columns, int) else 720

    def step_cycles(height: int, width: int) -> float:
        busy = max(height * width, height + width + 1, _LATENCY_SUMS) if height and width else 0
        return busy + 0.25 * (height + width) * (busy > 0)

    def cycles(shape: tuple[int, int]) -> float:
        heights = ((m // shape[0], shape[0]), (1, m % shape[0]))
        widths = ((n // shape[1], shape[1]), (1, n % shape[1]))
        return sum(a * b * step_cycles(h, w) for a, h in heights for b, w in widths)

    def fits(height: int, width: int) -> bool:
        held = height * width + (width if height > 1 else 0) + 1
        return held <= target.registers and (evenly_spaced or height <= _MAX_ROW_POINTERS)

    # An unknown number of rows may be 1, and of columns leaves a remainder that is done singly.
    widths = range(1, min(n, _LATENCY_SUMS if isinstance(columns, int) else 2) + 1)
    shapes = [(h, w) for w in widths for h in range(min(m, 14), 0, -1) if fits(h, w)]
    height, width = min(shapes, key=cycles)
    return Tile(height, width * lanes)


@dataclass(frozen=True)
class PackPanels(Op):
    """Lays weights of [batch, depth, columns] out in the order in which tiles read them."""

    shape: tuple[int, int, int]
    width: int
    grouped: bool  # the batch lies inside the depth: [depth, batch, columns]
    name = "pack_panels"

    def evaluate(self, weights: Array) -> Array:
        batch, depth, columns = self.shape
        matrices = weights.reshape(self.shape)
        if self.grouped:
            matrices = weights.reshape(depth, batch, columns).swapaxes(0, 1)
        packed = aligned_empty(
            (batch, math.ceil(columns / self.width), depth, self.width), weights.dtype
        )
        for panel, start in enumerate(range(0, columns, self.width)):
            part = matrices[:, :, start : start + self.width]
            packed[:, panel, :, : part.shape[2]] = part
            packed[:, panel, :, part.shape[2] :] = 0
        return packed


@dataclass(frozen=True)
class Product(Kernel):
    """Pointers: left, right, then the epilogue's."""

    dtype: DType
    batch: Batch
    rows: Walk
    depth: Walk
    columns: Dim
    right_stride: Dim | None  # from one depth to the next; None for packed panels
    output_stride: Dim
    tile: Tile
    epilogue: Epilogue
    # Fields rather than properties, since a routine does no arithmetic on symbolic sizes.
    row_count: Dim
    depth_count: Dim
    depth_order: Dims

    @staticmethod
    def over(
        dtype: DType,
        batch: Batch,
        rows: Walk,
        depth: Walk,
        columns: Dim,
        right_stride: Dim | None,
        output_stride: Dim,
        tile: Tile,
        epilogue: Epilogue,
    ) -> Product:
        counts = product(rows.dims), product(depth.dims), strides_of(depth.dims)
        return Product(
            dtype, batch, rows, depth, columns, right_stride, output_stride, tile, epilogue, *counts
        )

    @property
    def operands(self) -> Sequence[DType]:
        return (self.dtype, self.dtype, *self.epilogue.operands)

    @property
    def _nominal(self) -> tuple[int, int, int]:
        """Rows, depth and columns, with a guess for each unknown one."""
        known = (self.row_count, self.depth_count, self.columns)
        rows, depth, columns = (max(n, 1) if isinstance(n, int) else 512 for n in known)
        return rows, depth, columns

    @property
    def _block(self) -> tuple[int, int]:
        """The rows and columns of one task."""
        rows, depth, columns = self._nominal
        panels = max(_CACHE_BYTES // (depth * self.tile.columns * self.dtype.itemsize), 1)
        if self._by_columns:  # with few rows, threads share the columns, so there must be enough
            panels = min(panels, max(columns // (8 * self.tile.columns), 1))
        width = panels * self.tile.columns
        tile_cycles = depth * self.tile.rows * min(width, columns) // 16
        tiles = max(_TASK_CYCLES // max(tile_cycles, 1), 1)
        if width < columns:  # the rows then meet one block of weights after another
            tiles = max(_CACHE_BYTES // (self._row_bytes * self.tile.rows), 4)
        return _evened(rows, tiles * self.tile.rows, self.tile.rows), width

    @property
    def _row_bytes(self) -> int:
        """How much new input one more row brings. A convolution's rows overlap."""
        step = self.rows.strides[-1] if self.rows.dims else 0
        depth = self._nominal[1]
        return (min(step, depth) if isinstance(step, int) and step else depth) * self.dtype.itemsize

    @property
    def _by_columns(self) -> bool:
        """Whether the weights outweigh the input, so that a thread should read only its share."""
        rows, depth, columns = self._nominal
        return depth * columns * self.dtype.itemsize > rows * self._row_bytes

    @property
    def grid(self) -> Dims:
        blocks = tuple(map(ceil_divide, (self.row_count, self.columns), self._block))
        return (*self.batch.dims, *(blocks[::-1] if self._by_columns else blocks))

    @property
    def cycles(self) -> Dim:
        arithmetic = self.row_count * (self.depth_count + 2 * self.epilogue.formula.cycles)
        return product(self.batch.dims) * self.columns * (arithmetic + 2 * self.depth_count) // 16

    def task(self, scope: Scope, *coordinates: Index) -> None:
        *batch, row_block, column_block = coordinates
        if self._by_columns:
            row_block, column_block = column_block, row_block
        first_row, rows = scope.block(row_block, self._block[0], self.row_count)
        first_column, columns = scope.block(column_block, self._block[1], self.columns)
        left, right, *finishing = scope.pointers
        left += scope.offset(batch, self.batch.left)
        right += scope.offset(batch, self.batch.right)
        origin, channel = (scope.offset(batch, x) for x in (self.batch.output, self.batch.channel))

        for row, height in scope.tiles(first_row, rows, self.tile.rows, self.row_count):
            starts = (scope.unravel(row + i, self.rows.dims) for i in range(height))
            lines = [left + scope.offset(start, self.rows.strides) for start in starts]
            for column, width in scope.tiles(
                first_column, columns, self.tile.columns, self.columns
            ):
                sums = self._sums(scope, lines, right, column, width)
                corner = origin + row * scope(self.output_stride) + column
                self.epilogue.store_tile(
                    scope.code, finishing, sums, corner, scope(self.output_stride), channel + column
                )

    def _sums(
        self, scope: Scope, lines: list[Pointer], right: Pointer, column: Index, width: int
    ) -> list[list[Value]]:
        code, packed = scope.code, self.right_stride is None
        parts = vectors(width, code.target.lanes(self.dtype))
        # A panel is padded with zeros, so its last vector can be loaded whole.
        loaded = [(at, 1 << (lanes - 1).bit_length() if packed else lanes) for at, lanes in parts]
        panel = right + (column * scope(self.depth_count) if packed else column)
        step = self.tile.columns if self.right_stride is None else scope(self.right_stride)
        sums = [[code.variable(code.constant(0, self.dtype, n)) for _, n in loaded] for _ in lines]
        for k in scope.nest(self.depth.dims):
            weights_at = panel + scope.offset(k, self.depth_order) * step
            weights = [(weights_at + offset).load(lanes) for offset, lanes in loaded]
            inputs_at = scope.offset(k, self.depth.strides)
            for line, row in zip(lines, sums, strict=True):
                element = line[inputs_at]
                for total, weight in zip(row, weights, strict=True):
                    total.value = weight.times_plus(element, total.value)
        return [
            [total.value.first(lanes) for total, (_, lanes) in zip(row, parts, strict=True)]
            for row in sums
        ]


def _evened(total: int, most: int, multiple: int) -> int:
    """A block of about `most`, such that the last one is not much shorter than the others."""
    return math.ceil(total / math.ceil(total / most) / multiple) * multiple
