"""Pooling."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from headrace.formats.onnx.read.ops.operands import Ints, as_type, shape, widened
from headrace.formats.onnx.read.ops.windows import Window
from headrace.formats.onnx.read.registry import Site, converts
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange, ones_like
from headrace.functional.array.manipulation import (
    channels_first,
    channels_last,
    permute_dims,
    reshape,
)
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.conv.pooling import Pool
from headrace.ops.operands import apply, rank_of
from headrace.ops.reduce.reduction import Reduce


def _space(x: Tensor) -> range:
    return range(2, rank_of(x, "global pooling"))


@converts("GlobalAveragePool")
def global_mean(x: Tensor) -> Tensor:
    return reductions.mean(x, _space(x), keepdims=True)


@converts("GlobalMaxPool")
def global_max(x: Tensor) -> Tensor:
    return reductions.max(x, _space(x), keepdims=True)


@converts("GlobalLpPool")
def global_norm(x: Tensor, *, p: int = 2) -> Tensor:
    return as_type(reductions.sum(abs(widened(x)) ** p, _space(x), keepdims=True) ** (1 / p), x)


def rounded_up(window: Window, ceil_mode: int) -> Window:
    """The padding with which a last, partial window counts, unless it would start in padding."""
    moves = window.sliding
    if not ceil_mode or moves.padding == "same":
        return window
    sides = zip(moves.padding, moves.strides, window.extents, strict=True)
    return window.with_padding(
        [(before, min(after + stride, extent) - 1) for (before, after), stride, extent in sides]
    )


def _pooled(kind: Literal["max_pool", "avg_pool"], x: Tensor, window: Window) -> Tensor:
    return apply(Pool(kind, window.sizes, window.sliding), x)


def _lowest(x: Tensor) -> float:
    return Reduce("max", None).neutral(x.dtype)


@converts("MaxPool")
def max_pool(
    x: Tensor,
    *,
    site: Site,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Tensor]:
    window = rounded_up(Window.of(kernel_shape, strides, dilations, pads, auto_pad), ceil_mode)
    image = channels_last(x, window.rank)
    window = window.settled(image)
    padded, moves = window.padded(image, _lowest(x)) if window.lower else (image, window)
    results = [_pooled("max_pool", padded, moves)]
    if site.wants(1):
        places = channels_last(_flat_places(x, window.rank, bool(storage_order)), window.rank)
        results.append(_places_of(results[0], image, places, window))
    return [channels_first(y, window.rank) for y in results]


def _flat_places(x: Tensor, rank: int, by_columns: bool) -> Tensor:
    order = [0, 1, *(range(rank + 1, 1, -1) if by_columns else range(2, rank + 2))]
    counted = arange(reductions.prod(shape(x)))
    return permute_dims(reshape(counted, shape(permute_dims(x, order))), order)


def _places_of(largest: Tensor, image: Tensor, places: Tensor, window: Window) -> Tensor:
    """Of equal values in a window, the first one wins."""
    image, _ = window.padded(image)
    places, _ = window.padded(places, -1)
    found, moves = maths.astype(largest, INT64) * 0 - 1, window.sliding
    for tap in reversed(list(np.ndindex(*window.sizes))):
        key = [slice(None)]
        for i, (place, gap, step) in enumerate(
            zip(tap, moves.dilations, moves.strides, strict=True)
        ):
            key.append(slice(place * gap, place * gap + shape(largest)[i + 1] * step, step))
        values, here = image[tuple(key)], places[tuple(key)]
        wins = maths.equal(values, largest) | maths.not_equal(values, values)
        found = maths.where(wins & (here >= 0), here, found)
    return found


@converts("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    stated = Window.of(kernel_shape, strides, dilations, pads, auto_pad)
    image = channels_last(x, stated.rank)
    stated, window = stated.settled(image), rounded_up(stated, ceil_mode).settled(image)
    if count_include_pad:
        image, bare = stated.padded(image)
        if window.sliding.padding != "same" and stated.sliding.padding != "same":
            # What rounding up adds is never counted.
            sides = zip(window.sliding.padding, stated.sliding.padding, strict=True)
            bare = bare.with_padding([(0, max(a[1] - b[1], 0)) for a, b in sides])
        y = _pooled("avg_pool", image, bare)
    else:
        y = unpadded_mean(image, window)
    return channels_first(y, window.rank)


def unpadded_mean(image: Tensor, window: Window) -> Tensor:
    """An average pool over channels last that does not count the padding."""
    if not window.lower:
        return _pooled("avg_pool", image, window)
    y, share = (_pooled("avg_pool", *window.padded(z)) for z in (image, ones_like(image)))
    return y / share


@converts("LpPool")
def norm_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = rounded_up(Window.of(kernel_shape, strides, dilations, pads, auto_pad), ceil_mode)
    powers = abs(channels_last(widened(x), window.rank)) ** p
    total = _pooled("avg_pool", *window.padded(powers)) * math.prod(window.sizes)
    return as_type(channels_first(total ** (1 / p), window.rank), x)
