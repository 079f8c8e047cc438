"""The cost model that chooses Winograd's method for a convolution, and its tiling."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from headrace.backends.cpu.kernels.conv.cook_toom import Scheme
from headrace.backends.cpu.kernels.conv.winograd import Patching
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes
from headrace.backends.cpu.kernels.gemm.tiling import evened, tile_cycles, tile_shapes
from headrace.backends.cpu.kernels.kernel import WORKSPACE_BYTES
from headrace.backends.cpu.llvm.target import Target
from headrace.ir import sizes
from headrace.ir.dtypes import FLOAT32
from headrace.ir.types import Dims

_WORTHWHILE = 0.8  # of the direct convolution's cycles
_FEWEST_CHANNELS = 16  # with fewer, the transforms cost more than they save
_NOMINAL_SIDE = 32  # what an unknown height or width counts as
_TASK_PATCHES = 28
_FEWEST_TASKS = 4
_MEMORY_BYTES_A_CYCLE = 5  # the first time that weights are read; later they come from a cache
_CACHE_BYTES_A_CYCLE = 16


class Arithmetic(NamedTuple):
    """The types at the points, and what each way of computing costs in them."""

    types: GemmTypes = GemmTypes.all(FLOAT32)
    product: float = 1  # at a point, in products of float32
    direct_product: float = 1
    direct_weight_bytes: int = FLOAT32.itemsize
    transform_cycles: float = 4.5  # for one vector at one point


def choose_patching(
    target: Target,
    arithmetic: Arithmetic,
    candidates: Iterable[tuple[Scheme, Scheme]],
    pixels: Dims,
    filter: Sequence[int],
    panel: int = 0,
) -> Patching | None:
    """`pixels` are the output's images, rows and columns.

    With `panel`, the weights are packed already, in panels of that width.
    """
    *_, channels, columns = filter
    if min(channels, columns) < _FEWEST_CHANNELS:
        return None
    images = max(sizes.evaluate(pixels[0], lambda _: 1), 1)
    sides = [max(size, 1) if isinstance(size, int) else _NOMINAL_SIDE for size in pixels[1:]]
    lanes, weights = target.lanes(FLOAT32), math.prod(filter)
    direct = images * math.prod(sides) * weights * arithmetic.direct_product / lanes / 2
    best = None
    fewest = _WORTHWHILE * _overlapped(direct, weights * arithmetic.direct_weight_bytes, 1)
    fewest = math.inf if panel else fewest
    for schemes in candidates:
        counts = (math.ceil(side / x.outputs) for side, x in zip(sides, schemes, strict=True))
        patches = images * math.prod(counts)
        for patching in _patchings(target, arithmetic.types, schemes, patches, channels, columns):
            cycles = _cycles(patching, arithmetic, lanes, patches, channels, columns)
            spanned, rest = divmod(patching.columns, panel or patching.columns)
            if cycles < fewest and not rest:
                best, fewest = patching._replace(panels=spanned), cycles
    return best


def _patchings(
    target: Target,
    types: GemmTypes,
    schemes: tuple[Scheme, Scheme],
    patches: int,
    channels: int,
    columns: int,
) -> Iterator[Patching]:
    """For each tile, the largest tasks that fit the workspace and leave enough of them."""
    lanes = target.lanes(FLOAT32)
    for height, width in tile_shapes(target, range(4, 9), range(2, 5)):
        tiles, panels = math.ceil(patches / height), math.ceil(columns / (width * lanes))
        for most in range(_TASK_PATCHES // height, 0, -1):
            blocks = math.ceil(tiles / most)
            parts = min(math.ceil(_FEWEST_TASKS / blocks), panels)
            task = evened(tiles, most) * height, math.ceil(panels / parts) * width * lanes
            patching = Patching(schemes, height, width * lanes, *task, parts > 1)
            if patching.workspace_bytes(types, channels) <= WORKSPACE_BYTES:
                yield patching
                break


def _cycles(
    patching: Patching,
    arithmetic: Arithmetic,
    lanes: int,
    patches: int,
    channels: int,
    columns: int,
) -> float:
    blocks = math.ceil(patches / patching.task_patches)
    parts = math.ceil(columns / patching.task_columns)
    # Few tasks take as long as if all were as large as the first.
    covered = parts * patching.task_columns if parts > 1 else columns
    whole, rest = divmod(math.ceil(covered / lanes), width := patching.columns // lanes)
    step = whole * tile_cycles(patching.rows, width) + tile_cycles(patching.rows, rest)
    products = patching.points * math.ceil(patches / patching.rows) * (channels + 4) * step
    transforms = patching.points * patches * (channels * parts + columns) / lanes
    weight_bytes = patching.points * channels * columns * arithmetic.types.right.itemsize
    busy = _overlapped(products * arithmetic.product, weight_bytes, blocks)
    idle = blocks * parts % 2 / (blocks * parts)  # one of two threads, through an odd task
    return (busy + transforms * arithmetic.transform_cycles) * (1 + idle / 2)


def _overlapped(arithmetic: float, weight_bytes: int, passes: int) -> float:
    """The cycles of arithmetic and of reading weights, which mostly hide each other."""
    each = 1 / _MEMORY_BYTES_A_CYCLE + (passes - 1) / _CACHE_BYTES_A_CYCLE
    shorter, longer = sorted([arithmetic, weight_bytes * each])
    return longer + shorter / 4
