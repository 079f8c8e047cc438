"""Layers that prepare images: scaling their values, resizing, cropping and random distortions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from headrace.errors import UnsupportedError
from headrace.functional import image, random
from headrace.functional.array import maths
from headrace.functional.array.creation import shape
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import flip
from headrace.functional.image.warping import FillMode, sampled
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, INTEGERS
from headrace.layers.axes import counting, in_format, placed, rank, size
from headrace.layers.core import channels
from headrace.layers.noise import in_training
from headrace.layers.registry import layer
from headrace.layers.reshaping import resampled, resize_method
from headrace.layers.site import Site
from headrace.ops.operands import as_tensor

Factor: TypeAlias = float | Sequence[float]
Pair: TypeAlias = tuple[Tensor, Tensor]

_BOXES = ["bounding_box_format"]  # it concerns inputs that are dicts
_RANDOM = ["rng_type", *_BOXES]


@layer("Rescaling")
def rescaling(site: Site, x: Tensor, scale: ArrayLike, offset: ArrayLike = 0.0) -> Tensor:
    """Rescales the input: `x * scale + offset`."""
    return site.masked(x * scale + offset, site.mask_of(x) if site.dialect.keras3 else None)


@layer("Resizing", casts=False, ignoring=["fill_mode", *_BOXES])
def resizing(
    site: Site,
    x: Tensor,
    height: int,
    width: int,
    *,
    interpolation: str = "bilinear",
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_value: float = 0.0,
    antialias: bool = False,
    data_format: str = "channels_last",
) -> Tensor:
    """Resizes images to `height` and `width`, with any method of `hr.image.resize`.

    To keep the aspect ratio, set `crop_to_aspect_ratio` or `pad_to_aspect_ratio`.
    """
    target = (height, width)

    def resized(x: Tensor) -> Tensor:
        if site.dialect.tfjs:
            method = resize_method(interpolation)
            # TF.js crops nothing, and passes the opposite of this option as `alignCorners`.
            if crop_to_aspect_ratio:
                return image.resize(x, target, method=method, alignment="asymmetric")
            return image.resize(x, target, method=method, alignment="align_corners")
        if crop_to_aspect_ratio:
            return _cut(x, *_proportional(x, target), target, interpolation, antialias)
        if pad_to_aspect_ratio:
            x = _padded(x, target, fill_value)
        return resampled(x, target, interpolation, antialias)

    y = _on_images(site.floats(x), data_format, resized)
    keeps_integers = site.dialect.keras3 and x.dtype.kind in INTEGERS
    return maths.round(y).astype(x.dtype) if keeps_integers else y


@layer("CenterCrop", ignoring=_BOXES)
def center_crop(
    site: Site, x: Tensor, height: int, width: int, *, data_format: str = "channels_last"
) -> Tensor:
    """Crops the centre of each image to `height` and `width`.

    An image that is too small is cropped to that aspect ratio and then enlarged.
    """
    if site.dialect.tfjs:
        raise UnsupportedError("TF.js's CenterCrop, which resamples, is not supported.")

    def cropped(x: Tensor) -> Tensor:
        top, left = ((channels(x, 1) or 0) - height) // 2, ((channels(x, 2) or 0) - width) // 2
        if min(top, left) >= 0:
            return x[:, top : top + height, left : left + width]
        return _crop_at(x, (height, width), lambda spare: spare // 2)

    return _on_images(x, data_format, cropped)


@layer("RandomCrop", ignoring=_RANDOM)
def random_crop(
    site: Site,
    x: Tensor,
    height: int,
    width: int,
    *,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """In training, crops all images of the batch at the same random position."""
    target = (height, width)

    def anywhere(spare: Tensor) -> Tensor:
        return random.integers([2], 0, maths.maximum(spare, 0) + 1, dtype=INT64, seed=seed)

    def keras2(x: Tensor) -> Tensor:
        y: Tensor = site.by_mode(
            lambda: _crop_at(x, target, anywhere),
            lambda: _cut(x, *_proportional(x, target), target),
        )
        return y

    def keras3(x: Tensor) -> Tensor:
        spare, (middle, _) = _sides(x) - target, _proportional(x, target)
        start = maths.where((spare[0] > 0) & (spare[1] > 0), anywhere(spare), middle)
        return _cut(x, start, as_tensor(x.graph, target, INT64), target)

    if site.dialect.keras3:
        return in_training(site, x, lambda: _on_images(x, data_format, keras3))
    return _on_images(x, data_format, keras2)


@layer("RandomFlip", ignoring=_RANDOM)
def random_flip(
    site: Site,
    x: Tensor,
    mode: str = "horizontal_and_vertical",
    *,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """In training, flips each image with probability 0.5 in each direction that `mode` names.

    `mode` is "horizontal", "vertical" or "horizontal_and_vertical".
    """
    axes = {"horizontal": [2], "vertical": [1], "horizontal_and_vertical": [1, 2]}.get(mode)
    if axes is None:
        raise UnsupportedError(f"the mode '{mode}' is not known.")

    def flipped(x: Tensor) -> Tensor:
        coins = _draws(x, seed)
        for axis in axes:
            x = maths.where(coins[axis - 1][..., None] < 0.5, flip(x, axis=axis), x)
        return x

    return in_training(site, x, lambda: _on_images(x, data_format, flipped))


@layer("RandomRotation", ignoring=_RANDOM)
def random_rotation(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    fill_mode: str = "reflect",
    interpolation: str = "bilinear",
    seed: int | None = None,
    fill_value: float = 0.0,
    data_format: str = "channels_last",
) -> Tensor:
    """In training, rotates each image by a random angle.

    `factor` is the largest angle as a fraction of a full turn, or a (lower, upper) range.
    """

    def source(x: Tensor, rows: Tensor, columns: Tensor) -> Pair:
        angle = _within(factor, _draws(x, seed)[0]) * (2 * math.pi)
        cos, sin = maths.cos(angle), maths.sin(angle)
        return sin * columns + cos * rows, cos * columns - sin * rows

    return distorted(site, x, source, fill_mode, interpolation, fill_value, data_format)


@layer("RandomZoom", ignoring=_RANDOM)
def random_zoom(
    site: Site,
    x: Tensor,
    height_factor: Factor,
    width_factor: Factor | None = None,
    *,
    fill_mode: str = "reflect",
    interpolation: str = "bilinear",
    seed: int | None = None,
    fill_value: float = 0.0,
    data_format: str = "channels_last",
) -> Tensor:
    """In training, zooms each image by a random factor. Positive factors zoom out.

    Without `width_factor`, the aspect ratio is kept.
    """

    def source(x: Tensor, rows: Tensor, columns: Tensor) -> Pair:
        first, second = _draws(x, seed)
        down = _within(height_factor, first)
        across = down if width_factor is None else _within(width_factor, second)
        return rows * (down + 1), columns * (across + 1)

    return distorted(site, x, source, fill_mode, interpolation, fill_value, data_format)


@layer("RandomTranslation", ignoring=_RANDOM)
def random_translation(
    site: Site,
    x: Tensor,
    height_factor: Factor,
    width_factor: Factor,
    *,
    fill_mode: str = "reflect",
    interpolation: str = "bilinear",
    seed: int | None = None,
    fill_value: float = 0.0,
    data_format: str = "channels_last",
) -> Tensor:
    """In training, shifts each image by random fractions of its height and width."""

    def source(x: Tensor, rows: Tensor, columns: Tensor) -> Pair:
        (first, second), (height, width) = _draws(x, seed), _sides(x).astype(FLOAT32)
        down, across = _within(height_factor, first), _within(width_factor, second)
        return rows - down * height, columns - across * width

    return distorted(site, x, source, fill_mode, interpolation, fill_value, data_format)


def _on_images(x: Tensor, data_format: str, function: Callable[[Tensor], Tensor]) -> Tensor:
    if rank(x) != 4:
        raise UnsupportedError(f"only a batch of images is supported, not {x.type}.")
    return in_format(x, data_format, function)


def _sides(x: Tensor) -> Tensor:
    return shape(x, dtype=INT64)[1:3]


def _proportional(x: Tensor, target: Sequence[int]) -> Pair:
    """The start and the sides of the largest middle part that has the target's proportions."""
    sides = _sides(x)
    kept = maths.clip(sides[::-1] * target // target[::-1], 1, sides)
    return (sides - kept) // 2, kept


def _cut(
    x: Tensor,
    start: Tensor,
    sides: Tensor,
    target: Sequence[int],
    method: str = "bilinear",
    antialias: bool = False,
) -> Tensor:
    (top, left), (bottom, right) = start, start + sides
    return resampled(x[:, top:bottom, left:right], target, method, antialias)


def _padded(x: Tensor, target: Sequence[int], fill_value: float) -> Tensor:
    """Equal borders on two sides, which give x the target's proportions."""
    sides = _sides(x)
    borders = maths.maximum(sides[::-1] * target // target[::-1] - sides, 0) // 2
    for axis, side, border in zip((1, 2), sides, borders, strict=True):
        at = counting(x, side + border * 2) - border
        inside = placed((at >= 0) & (at < side), [axis], x)
        x = maths.where(inside, take(x, maths.clip(at, 0, side - 1), axis=axis), fill_value)
    return x


def _crop_at(x: Tensor, target: Sequence[int], start: Callable[[Tensor], Tensor]) -> Tensor:
    """A part whose start follows from the pixels to spare, or else the middle one, enlarged."""
    spare, (middle, sides) = _sides(x) - target, _proportional(x, target)
    fits = (spare[0] >= 0) & (spare[1] >= 0)
    return _cut(
        x, maths.where(fits, start(spare), middle), maths.where(fits, target, sides), target
    )


def _draws(x: Tensor, seed: int | None) -> Pair:
    """Two numbers from 0 to 1 for each image, as [batch, 1, 1]."""
    first, second = random.uniform([2, size(x, 0), 1, 1], seed=seed, graph=x.graph)
    return first, second


def _within(factor: Factor, draw: Tensor) -> Tensor:
    low, high = np.array([-1, 1]) * factor if np.ndim(factor) == 0 else np.array(factor)
    return draw * float(high - low) + float(low)


def distorted(
    site: Site,
    x: Tensor,
    source: Callable[[Tensor, Tensor, Tensor], Pair],
    fill_mode: str,
    interpolation: str,
    fill_value: float,
    data_format: str,
) -> Tensor:
    """In training, reads each pixel from where `source` says. It counts from the image's centre."""
    method = resize_method(interpolation)

    def warped(x: Tensor) -> Tensor:
        height, width = _sides(x).astype(FLOAT32)
        rows, columns = (counting(x, size(x, axis)).astype(FLOAT32) for axis in (1, 2))
        middle = (height - 1) / 2, (width - 1) / 2
        rows, columns = source(x, rows[:, None] - middle[0], columns - middle[1])
        mode = cast(FillMode, fill_mode)
        return sampled(x, rows + middle[0], columns + middle[1], method, mode, fill_value)

    return in_training(site, x, lambda: _on_images(x, data_format, warped))
