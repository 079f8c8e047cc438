"""Layers that raise the contrast of images, in training and at inference alike."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import UnsupportedError
from headrace.functional.array import maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import reshape
from headrace.functional.array.reductions import cumulative_sum
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64
from headrace.layers.axes import counting, in_format, rank, size, sizes
from headrace.layers.preprocessing.encoding import counts_by_row
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.ops.operands import as_tensor

_LEVELS = 256


# Keras takes the same two axes for an image's sides, whatever its data_format.
@layer("AutoContrast", ignoring=["data_format", "bounding_box_format"])
def auto_contrast(site: Site, x: Tensor, *, value_range: Sequence[float] = (0, 255)) -> Tensor:
    """Stretches each channel of each image to fill `value_range`, unless it is constant."""
    start, end = sorted(value_range)
    low = reductions.min(x, (-3, -2), keepdims=True)
    spread = reductions.max(x, (-3, -2), keepdims=True) - low
    share = (x - low) / maths.where(spread > 0, spread, 1)
    return maths.where(spread > 0, share * (end - start) + start, x)


@layer("ContrastLimitedAdaptiveHistogramEqualization", ignoring=["bounding_box_format"])
def clahe(
    site: Site,
    x: Tensor,
    *,
    value_range: Sequence[float] = (0, 255),
    clip_limit: float = 4.0,
    tile_grid_size: Sequence[int] = (8, 8),
    data_format: str = "channels_last",
) -> Tensor:
    """Equalises the clipped histogram of each tile, and blends the mappings of nearby tiles."""
    if rank(x) != 4:
        raise UnsupportedError(f"only a batch of images is supported, not {x.type}.")
    start, end = value_range
    levels = x if (start, end) == (0, 255) else (x - start) / (end - start) * 255
    levels = maths.clip(levels, 0, _LEVELS - 1).astype(INT64)
    y = in_format(levels, data_format, lambda x: _equalized(x, tile_grid_size, clip_limit))
    return (y * ((end - start) / 255) + start).astype(x.dtype)


def _equalized(levels: Tensor, grid: Sequence[int], clip_limit: float) -> Tensor:
    batch, height, width, channels = sizes(levels)
    down, across = grid
    tall, wide = (height + down - 1) // down, (width + across - 1) // across

    def tile(row: Tensor, column: Tensor) -> Tensor:
        """The number of each pixel's histogram."""
        place = (counting(levels, batch)[:, None, None] * down + row[:, None]) * across + column
        return place[..., None] * channels + counting(levels, channels)

    rows, columns = counting(levels, tall * down), counting(levels, wide * across)
    padded = _mirrored(_mirrored(levels, rows, 1), columns, 2)
    count = batch * down * across * channels
    histograms = counts_by_row(padded, tile(rows // tall, columns // wide), count, _LEVELS)
    mappings = reshape(_mappings(histograms, clip_limit), [-1])

    def blended(row: Tensor) -> Tensor:
        left, right, share = _neighbours(levels, 2, wide, across)
        a, b = (take(mappings, tile(row, own) * _LEVELS + levels) for own in (left, right))
        return a + (b - a) * share[:, None]

    above, below, share = _neighbours(levels, 1, tall, down)
    top = blended(above)
    return top + (blended(below) - top) * share[:, None, None]


def _mirrored(x: Tensor, places: Tensor, axis: int) -> Tensor:
    side = size(x, axis)
    return take(x, maths.where(places < side, places, side * 2 - 1 - places), axis=axis)


def _mappings(histograms: Tensor, clip_limit: float) -> Tensor:
    """The new value of each level. What a level has above the limit is spread over all."""
    area = reductions.sum(histograms, -1, keepdims=True)
    if clip_limit > 0:
        clipped = maths.minimum(histograms, area * (clip_limit / _LEVELS))
        histograms = clipped + reductions.mean(histograms - clipped, -1, keepdims=True)
    cdf = cumulative_sum(histograms, axis=-1)
    rest = area - cdf[:, :1]
    return maths.clip((cdf - cdf[:, :1]) * 255 / maths.where(rest > 0, rest, 1), 0, 255)


def _neighbours(x: Tensor, axis: int, side: int | Tensor, tiles: int) -> tuple[Tensor, ...]:
    """The tiles whose middles lie before and after each pixel, and the share of the second."""
    halves = counting(x, size(x, axis)) * 2 + side
    after = halves // (side * 2)
    share = (halves % (side * 2)).astype(FLOAT32) / as_tensor(x.graph, side * 2).astype(FLOAT32)
    return maths.maximum(after - 1, 0), maths.minimum(after, tiles - 1), share
