"""Changes that move, mix or cover pixels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.functional import nn, random
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import ones_like, shape
from headrace.functional.array.manipulation import broadcast_to, reshape
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64
from headrace.layers.augmentation.drawing import (
    BYTES,
    COMMON,
    Range,
    augmented,
    chosen,
    draws,
    seed_of_part,
    within,
)
from headrace.layers.axes import counting, size, sizes
from headrace.layers.images import Factor, Pair, distorted
from headrace.layers.registry import layer
from headrace.layers.reshaping import resampled
from headrace.layers.site import Site
from headrace.ops.operands import as_tensor


@layer("RandomShear", ignoring=COMMON)
def random_shear(
    site: Site,
    x: Tensor,
    x_factor: Factor = 0.0,
    y_factor: Factor = 0.0,
    *,
    fill_mode: str = "reflect",
    interpolation: str = "bilinear",
    seed: int | None = None,
    fill_value: float = 0.0,
    data_format: str = "channels_last",
) -> Tensor:
    """Shears each image about its top left corner."""

    def source(x: Tensor, rows: Tensor, columns: Tensor) -> Pair:
        side, *drawn = (y[..., 0].astype(FLOAT32) for y in draws(x, 3, seed))
        across, down = (
            within(factor, draw, least=-1) * maths.where(side < 0.5, ones_like(side), -1)
            for factor, draw in zip((x_factor, y_factor), drawn, strict=True)
        )
        return rows + down * (columns - columns[0]), columns + across * (rows - rows[0])

    def changed(x: Tensor) -> Tensor:
        return distorted(site, x, source, fill_mode, interpolation, fill_value, "channels_last")

    return augmented(site, x, data_format, changed)


@layer(
    "RandomHeight",
    "RandomWidth",
    ignoring=COMMON,
    fixing={"RandomHeight": {"axis": 0}, "RandomWidth": {"axis": 1}},
)
def random_side(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    axis: int,
    interpolation: str = "bilinear",
    seed: int | None = None,
) -> Tensor:
    """Stretches all images of the batch alike, along their height or their width."""

    def changed(x: Tensor) -> Tensor:
        sides = list(shape(x, dtype=INT64)[-3:-1])
        stretch = 1 + within(factor, random.uniform([], seed=seed, graph=x.graph), least=-1)
        sides[axis] = (stretch * sides[axis].astype(FLOAT32)).astype(INT64)
        return resampled(x, sides, interpolation)

    return augmented(site, x, "channels_last", changed)


@layer("RandomSharpness", ignoring=COMMON)
def random_sharpness(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """A factor of 0 blurs an image, 0.5 leaves it as it is, and 1 sharpens it."""

    def changed(x: Tensor) -> Tensor:
        smooth = _filtered(
            x, as_tensor(x.graph, np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13, x.dtype)
        )
        share = 1 - 2 * within(factor, draws(x, 1, seed)[0])
        return maths.clip(x + share * (smooth - x), *sorted(value_range))

    return augmented(site, x, data_format, changed)


@layer("RandomGaussianBlur", ignoring=COMMON)
def random_gaussian_blur(
    site: Site,
    x: Tensor,
    factor: Factor = 1.0,
    *,
    kernel_size: int | Sequence[int] = 3,
    sigma: Factor = 1.0,
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """Blurs some of the images, all with the same random widths."""

    def changed(x: Tensor) -> Tensor:
        drawn = random.uniform([2], dtype=x.dtype, seed=seed_of_part(seed, 1), graph=x.graph)
        down, across = map(_bell, np.broadcast_to(kernel_size, 2), within(sigma, drawn) + 1e-6)
        blurred = _filtered(x, down[:, None] * across)
        y = maths.where(chosen(factor, draws(x, 1, seed)[0]), blurred, x)
        return maths.clip(y, *value_range)

    return augmented(site, x, data_format, changed)


@layer("RandomErasing", ignoring=COMMON)
def random_erasing(
    site: Site,
    x: Tensor,
    factor: Factor = 1.0,
    *,
    scale: Factor = (0.02, 0.33),
    fill_value: Factor | None = None,
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """Covers a rectangle in some of the images, with `fill_value` or else with noise."""

    def changed(x: Tensor) -> Tensor:
        coin, height, top, width, left = draws(x, 5, seed)
        rows = _covered(x, -3, within(scale, height), top)
        columns = _covered(x, -2, within(scale, width), left)
        if fill_value is None:
            fill = random.normal(
                sizes(x),
                0,
                value_range[1],
                dtype=x.dtype,
                seed=seed_of_part(seed, 1),
                graph=x.graph,
            )
        else:
            fill = as_tensor(x.graph, np.array(fill_value, float), x.dtype)
        return maths.where(chosen(factor, coin) & rows & columns, maths.clip(fill, *value_range), x)

    return augmented(site, x, data_format, changed)


def _covered(x: Tensor, axis: int, area: Tensor, place: Tensor) -> Tensor:
    """Whether each position along the axis lies on the side of a square with that share of area."""
    side = as_tensor(x.graph, size(x, axis), INT64)
    at = reshape(counting(x, side).astype(x.dtype), [-1] + [1] * (-axis - 1))
    length = maths.sqrt(area) * side.astype(x.dtype)
    start = place * (side.astype(x.dtype) - length)
    return (at >= start) & (at < start + length)


def _bell(taps: int, sigma: Tensor) -> Tensor:
    offsets = as_tensor(sigma.graph, np.arange(taps) - (taps - 1) / 2, sigma.dtype)
    heights = maths.exp(-0.5 * maths.square(offsets / sigma))
    return heights / reductions.sum(heights)


def _filtered(x: Tensor, window: Tensor) -> Tensor:
    """Each channel under the same window, with zeros beyond the edges."""
    kernel = broadcast_to(window[:, :, None, None], [*sizes(window), size(x, -1), 1])
    y = nn.depthwise_conv(reshape(x, [-1, *sizes(x)[-3:]]), kernel, padding="same")
    return reshape(y, sizes(x))
