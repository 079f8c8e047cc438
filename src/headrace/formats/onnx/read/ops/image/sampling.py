"""Ops that read images between their pixels."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from headrace.formats.common.registry import chosen, require
from headrace.formats.onnx.read.ops.convolution import window_sizes
from headrace.formats.onnx.read.ops.operands import Ints, as_type, count_of, shape, shaped, widened
from headrace.formats.onnx.read.ops.windows import Window
from headrace.formats.onnx.read.registry import converts
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange, full
from headrace.functional.array.indexing import scatter_nd, take
from headrace.functional.array.manipulation import (
    channels_first,
    channels_last,
    concat,
    ensure_shape,
    permute_dims,
    reshape,
)
from headrace.functional.control import scan
from headrace.functional.image.interpolation import cubic
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, kind_of
from headrace.ops.operands import rank_of

# Along one axis: the pixels that a point draws on, each with its share.
Taps: TypeAlias = list[tuple[Tensor, Tensor]]


def _linear(place: Tensor) -> Taps:
    low = maths.floor(place)
    return [(low, 1 - (place - low)), (low + 1, place - low)]


def _cubic(place: Tensor) -> Taps:
    pixels = [maths.floor(place) + step for step in range(-1, 3)]
    return [(pixel, cubic(abs(pixel - place), -0.75)) for pixel in pixels]


def _nearest(place: Tensor) -> Taps:
    return [(maths.round(place), place.graph.constant(1, place.dtype))]


def _weighted(images: Tensor, which: Tensor, axes: Sequence[Taps]) -> Iterator[Tensor]:
    """Each corner's part in the points, as [*points, channels]. Outside the image there are zeros.

    The images have their channels last, and `which` says in which of them each point lies.
    """
    sizes = shape(images)
    table = shaped(images, reductions.prod(sizes[:-1]), sizes[-1])
    for corner in itertools.product(*axes):
        row, inside = which, which >= 0
        for axis, (pixel, _) in enumerate(corner, 1):
            last = as_type(sizes[axis] - 1, pixel)
            inside = inside & (pixel >= 0) & (pixel <= last)
            row = row * sizes[axis] + maths.where(inside, pixel, 0).astype(INT64)
        share = functools.reduce(maths.multiply, (share for _, share in corner))
        yield maths.where(inside[..., None], take(table, row) * as_type(share, table)[..., None], 0)


def _sampled(images: Tensor, which: Tensor, axes: Sequence[Taps]) -> Tensor:
    return functools.reduce(maths.add, _weighted(images, which, axes))


def _reflected(place: Tensor, low: Tensor | float, high: Tensor) -> Tensor:
    span = high - low
    turn = (place - low) % maths.where(span > 0, 2 * span, 1)
    return maths.where(span > 0, maths.minimum(turn, 2 * span - turn), 0) + low


_TAPS: dict[str, Callable[[Tensor], Taps]] = {
    **dict.fromkeys(["linear", "bilinear"], _linear),
    **dict.fromkeys(["cubic", "bicubic"], _cubic),
    "nearest": _nearest,
}


@converts("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    """The grid's last axis holds coordinates in -1..1, with the last axis of x first."""
    require(padding_mode in ("zeros", "border", "reflection"), f"the padding '{padding_mode}'")
    space = rank_of(grid if x.ndim is None else x, "GridSample") - 2
    taps_at, grid = chosen(_TAPS, mode, "mode"), widened(grid)
    margin = 0.0 if align_corners else 0.5

    def along(axis: int) -> Taps:
        last = as_type(shape(x)[axis + 2] - 1, grid)

        def kept_in(place: Tensor) -> Tensor:
            if padding_mode == "reflection":
                place = _reflected(place, -margin, last + margin)
            return place if padding_mode == "zeros" else maths.clip(place, 0, last)

        place = ((grid[..., space - 1 - axis] + 1) * (last + 2 * margin) - 2 * margin) / 2
        if taps_at is _cubic:
            return [(kept_in(pixel), share) for pixel, share in _cubic(place)]
        return taps_at(kept_in(place))

    images = channels_last(widened(x) if kind_of(x.dtype) == "f" else as_type(x, grid), space)
    which = arange(shape(x)[0])[(..., *[None] * space)]
    return as_type(channels_first(_sampled(images, which, [*map(along, range(space))]), space), x)


@converts("RoiAlign")
def roi_align_unshifted(x: Tensor, regions: Tensor, which: Tensor, **options: int) -> Tensor:
    rule = "output_half_pixel"
    return roi_align(x, regions, which, coordinate_transformation_mode=rule, **options)  # type: ignore[arg-type]


@converts("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    regions: Tensor,
    which: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """One region after another, since each may have its own number of points."""
    rules = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = chosen(rules, coordinate_transformation_mode, "coordinate_transformation_mode")
    averages = chosen({"avg": True, "max": False}, mode, "mode")
    images = channels_last(widened(x), 2)

    def along(axis: int, start: Tensor, end: Tensor, bins: int) -> Taps:
        """As [bins, points in a bin]. A point up to one pixel outside is moved in."""
        width = (end - start if shift else maths.maximum(end - start, 1)) / bins
        count = (
            x.graph.constant(sampling_ratio, width.dtype) if sampling_ratio else maths.ceil(width)
        )
        offsets = (arange(maths.maximum(count, 1)) + 0.5) * width / maths.maximum(count, 1)
        numbers = as_type(arange(x.graph.constant(bins, INT64)), width)
        places = start + numbers[:, None] * width + offsets
        size = as_type(shape(images)[axis], places)
        near = (places >= -1) & (places <= size) & (count > 0)
        taps = _linear(maths.where(near, maths.clip(places, 0, size - 1), -2))
        key = (..., None, None) if axis == 1 else (None, None, ...)
        return [(pixel[key], share[key]) for pixel, share in taps]

    def pooled(_: None, item: Sequence[Tensor]) -> tuple[None, Tensor]:
        left, top, right, bottom = widened(item[0]) * spatial_scale - shift
        axes = [along(1, top, bottom, output_height), along(2, left, right, output_width)]
        if averages:
            return None, reductions.mean(_sampled(images, item[1], axes), (1, 3))
        largest = functools.reduce(maths.maximum, _weighted(images, item[1], axes))
        return None, reductions.max(largest, (1, 3))

    _, found = scan(pooled, None, (ensure_shape(regions, [None, 4]), which.astype(INT64)))
    found = shaped(found, shape(regions)[0], output_height, output_width, shape(x)[1])
    return as_type(channels_first(found, 2), x)


def _met(window: Window, axis: int, counts: Sequence[Tensor]) -> Tensor:
    """Along one axis, the pixel that each tap meets at each position: [taps, *positions]."""
    moves = window.sliding
    assert moves.padding != "same"
    taps = np.indices(window.sizes)[axis].reshape(-1, *[1] * window.rank) * moves.dilations[axis]
    starts = arange(counts[axis]) * moves.strides[axis] - moves.padding[axis][0]
    return maths.add(starts[(..., *[None] * (window.rank - 1 - axis))], taps)


@converts("DeformConv")
def deformable_conv(
    x: Tensor,
    filter: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = Window.of(window_sizes(filter, kernel_shape), strides, dilations, pads, "NOTSET")
    rank, taps = window.rank, math.prod(window.sizes)
    batch, channels, *space = shape(ensure_shape(x, [None] * (rank + 2)))
    _, _, *counts = shape(ensure_shape(offsets, [None] * (rank + 2)))
    members = batch * offset_group  # each group of channels is an image of its own
    images = channels_last(shaped(x, members, channels // offset_group, *space), rank)
    moved = shaped(offsets, members, taps, rank, *counts)
    axes = [_linear(moved[:, :, i] + as_type(_met(window, i, counts), moved)) for i in range(rank)]
    values = _sampled(images, arange(members)[(..., *[None] * (rank + 1))], axes)
    if mask is not None:
        values = values * shaped(mask, members, taps, *counts, 1)
    depth, outputs = channels // group * taps, shape(filter)[0]
    columns = shaped(channels_first(values, rank + 1), batch, group, depth, -1)
    y = shaped(shaped(filter, group, -1, depth) @ columns, batch, outputs, *counts)
    return y if bias is None else y + bias[(..., *[None] * rank)]


@converts("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    """Adds each element of [batch, channels * taps, positions] to the pixel that it stands for."""
    rank = count_of(image_shape, "axes")
    moves = Window.of([1] * rank, strides, dilations, pads, "NOTSET").sliding
    assert moves.padding != "same"
    pixels, inside = x.graph.constant(0, INT64), x.graph.constant(True)
    for i, (before, after) in enumerate(moves.padding):
        size, gap, stride = image_shape[i], moves.dilations[i], moves.strides[i]
        count = (size + before + after - (block_shape[i] - 1) * gap - 1) // stride + 1
        taps = (arange(block_shape[i]) * gap)[(..., *[None] * rank)]
        met = (taps + arange(count) * stride - before)[(..., *[None] * (rank - 1 - i))]
        pixels, inside = pixels * size + met, inside & (met >= 0) & (met < size)
    area, batch = reductions.prod(image_shape), shape(x)[0]
    places = reshape(maths.where(inside, pixels, area), [-1, 1])  # padding goes to a spare pixel
    rows = permute_dims(shaped(x, batch, -1, shape(places)[0]), (2, 0, 1))
    blank = full(concat([area[None] + 1, shape(rows)[1:]]), 0, dtype=x.dtype)
    summed = permute_dims(scatter_nd(blank, places, rows, mode="add")[:area], (1, 2, 0))
    return reshape(summed, concat([shape(summed)[:2], image_shape]))
