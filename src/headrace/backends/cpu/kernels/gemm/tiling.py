"""The tiling heuristics of GEMM: tiles that fit the registers, and tasks that fit the cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from headrace.backends.cpu.kernels.gemm.caching import outgrows_cache
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes
from headrace.backends.cpu.llvm.target import Target
from headrace.ir import sizes
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims

CACHED_BYTES = 256 << 10  # weights up to this size stay in the second-level cache
STREAMS = 4  # of weights, which a product with one row reads side by side
_BLOCK_BYTES = 128 << 10  # what one task takes of larger weights, and of its input
_STREAMED_BYTES = 24 << 10  # the least that it takes, where the number of rows is unknown
_STREAMED_TILES = 24  # and the rows of tiles that meet those
_PACKED_BYTES = 4 << 20  # a copy up to this size is still in cache when it is read
_WIDE_COLUMNS = 256
_MANY_ROWS = 192  # so many pay for the copy of any matrix that outgrows the first-level cache
_PACKING_ROWS = 16  # fewer do not pay for the copy
_FAR_WEIGHT_CYCLES = 0.25  # more for a vector that is not in the first-level cache
_NEAR_BYTES = 32 << 10
_LINE_BYTES = 64
_TASK_CYCLES = 10_000
_FEWEST_TASKS = 12  # so that threads finish together
_LATENCY_SUMS = 8  # fewer independent sums leave the multipliers waiting
_MAX_ROW_POINTERS = 8  # more would not fit the integer registers
_MAX_TILE_ROWS = 14
_MANY = 720  # the guess for a size of which nothing is known
_USUAL_ROWS = 32  # what tiles are fitted to then, as batches are mostly powers of two


class Walk(NamedTuple):
    """A strided view of some axes of the left operand."""

    dims: Dims
    strides: Dims


class Tiling(NamedTuple):
    """The register tile and the task block of a GEMM."""

    rows: int  # of a tile
    columns: int  # of a panel
    task_rows: Dim
    task_columns: Dim
    by_columns: bool  # whether threads share out the weights, rather than the input
    along_depth: bool  # whether vectors lie along the depth, there being too few columns
    prefetches: bool  # whether a task fetches the next one's weights while it computes
    panels: int = 1  # of a tile; more where the weights are packed for narrower vectors

    @property
    def width(self) -> int:
        """The columns of a tile."""
        return self.columns * self.panels


def choose_tiling(
    target: Target, types: GemmTypes, rows: Walk, depth: Walk, columns: Dim, *, packed: bool
) -> Tiling:
    lanes = target.lanes(types.sums)
    m, k, n = (
        _guess(size) for size in (sizes.product(rows.dims), sizes.product(depth.dims), columns)
    )
    run = depth.dims[-1] if depth.strides[-1:] == (1,) else 0
    along_depth = packed and 4 * n <= lanes and isinstance(run, int) and run >= 2 * lanes
    elements = k * types.depth_per_lane
    if along_depth:
        height, panel, spanned = min(m, _MAX_ROW_POINTERS), 1, 1
    else:
        panel = 0
        if packed and target.layout:
            other = choose_tiling(target.layout, types, rows, depth, columns, packed=True)
            panel = 0 if other.along_depth else other.columns
        is_far = elements * min(n, 4 * lanes) * types.right.itemsize > _NEAR_BYTES
        height, vectors = _tile(
            target,
            rows,
            math.ceil(n / lanes),
            isinstance(columns, int),
            is_far,
            math.lcm(panel or 1, lanes) // lanes,
        )
        if packed and m == 1 and elements * n * types.right.itemsize > CACHED_BYTES:
            vectors = min(vectors, (target.registers - 1) // STREAMS)
        panel = panel or vectors * lanes
        spanned = math.ceil(vectors * lanes / panel)
    width = panel * spanned

    # A convolution's rows overlap, so one more brings less new input than its depth.
    step = rows.strides[-1] if rows.dims else 0
    fresh = min(step, elements) if isinstance(step, int) and step else elements
    row_bytes = fresh * types.left.itemsize
    weight_bytes, panel_bytes = (elements * count * types.right.itemsize for count in (n, width))
    tiles, panels = math.ceil(m / height), math.ceil(n / width)
    cached, rows_known = weight_bytes <= CACHED_BYTES, isinstance(sizes.product(rows.dims), int)
    streamed = math.ceil(_STREAMED_BYTES / panel_bytes)
    if packed and not (cached or rows_known) and panels >= streamed * _FEWEST_TASKS // 2:
        # A few rows are one block, so threads share out the weights. Many are shared out instead.
        block = _STREAMED_TILES * height, streamed * width
        return Tiling(height, panel, *block, False, along_depth, True, spanned)

    by_columns = tiles < _FEWEST_TASKS // 2 or (not cached and weight_bytes > m * row_bytes)

    task_panels = panels if cached else _BLOCK_BYTES // panel_bytes
    if by_columns:
        task_panels = min(task_panels, panels // _FEWEST_TASKS)
    task_panels = evened(panels, task_panels)
    if task_panels == panels:
        task_tiles = _TASK_CYCLES * 2 * lanes // (k * height * n)
    else:  # the rows meet one block of weights after another, so they should stay in cache too
        task_tiles = _BLOCK_BYTES * (2 if by_columns else 1) // (row_bytes * height)
        task_tiles = max(task_tiles, 4) if by_columns else min(task_tiles, tiles // 4)
    task_tiles = max(evened(tiles, task_tiles) if rows_known else task_tiles, 1)

    prefetches = packed and by_columns and not cached and 1 < tiles < 64
    block = task_tiles * height, task_panels * width
    return Tiling(height, panel, *block, by_columns, along_depth, prefetches, spanned)


def is_worth_packing(dtype: DType, rows: Dim, depth: Dim, columns: int) -> bool:
    """In each run. The rows of a wide matrix fall on few cache sets, and push each other out."""
    size = _guess(depth) * columns * dtype.itemsize
    if _guess(rows, 1) >= _MANY_ROWS and size <= _PACKED_BYTES:
        return size > _NEAR_BYTES and columns * dtype.itemsize > _LINE_BYTES
    return size >= CACHED_BYTES and columns >= _WIDE_COLUMNS and _guess(rows) >= _PACKING_ROWS


def needs_blocking(dtype: DType, rows: Dim, depth: Dim, columns: Dim, *, transposed: bool) -> Dim:
    """1 where a right operand that changes goes to the blocked kernel, and else 0."""
    size = depth * columns * dtype.itemsize
    fits = isinstance(size, int) and size <= _PACKED_BYTES
    if fits and isinstance(columns, int) and is_worth_packing(dtype, rows, depth, columns):
        return 0
    return outgrows_cache(dtype, depth, columns, transposed=transposed)


def _guess(size: Dim, otherwise: int = _MANY) -> int:
    """A size that is unknown only by a factor, such as the batch, is taken for a factor of 1."""
    if isinstance(size, int):
        return max(size, 1)
    least = sizes.evaluate(size, lambda _: 1)
    return least if least >= 16 else otherwise


def evened(total: int, most: int) -> int:
    """A share of at most `most`, such that the last one is not much smaller than the others."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


def _tile(
    target: Target, rows: Walk, n: int, columns_known: bool, is_far: bool = False, step: int = 1
) -> tuple[int, int]:
    """The rows and vectors of the tile that covers some rows of n vectors in the fewest cycles.

    Its vectors are a multiple of `step`, unless it takes all.
    """
    evenly_spaced = len(rows.dims) == 1 and isinstance(rows.strides[0], int)
    count = sizes.product(rows.dims)
    m, rows_known = _guess(count, _USUAL_ROWS), isinstance(count, int)

    def cycles(shape: tuple[int, int]) -> float:
        height, width = shape
        rest = (1, m % height if rows_known or not m % height else height)
        widths = ((n // width, width), (1, n % width))
        return sum(
            a * b * (tile_cycles(h, w) + (w * _FAR_WEIGHT_CYCLES if is_far and h else 0))
            for a, h in ((m // height, height), rest)
            for b, w in widths
        )

    # An unknown number of columns leaves a rest that is done singly, so its tiles stay narrow.
    widths = range(1, min(n, _LATENCY_SUMS if columns_known else 2) + 1)
    heights = range(min(m, _MAX_TILE_ROWS if evenly_spaced else _MAX_ROW_POINTERS), 0, -1)
    shapes = tile_shapes(target, heights, widths)
    return min((x for x in shapes if x[1] == n or x[1] % step == 0), key=cycles)


def tile_shapes(target: Target, heights: range, widths: range) -> Iterator[tuple[int, int]]:
    """Those of these rows and vectors whose sums fit the registers, beside their operands."""
    for width, height in itertools.product(widths, heights):
        if height * width + (width if height > 1 else 0) + 1 <= target.registers:
            yield height, width


def tile_cycles(height: int, width: int) -> float:
    """For one step along the depth, at two multiplications a cycle."""
    loads = height + width
    return (max(height * width, loads + 1, _LATENCY_SUMS) + loads / 4) / 2 if height * width else 0
