"""Random changes of brightness, contrast, hue and saturation."""

from __future__ import annotations

import math
from collections.abc import Sequence

from headrace.functional import random
from headrace.functional.array import maths
from headrace.functional.array.manipulation import stack, unstack
from headrace.functional.image.colours import (
    adjust_contrast,
    adjust_hue,
    hsv_to_rgb,
    rgb_to_grayscale,
    rgb_to_hsv,
)
from headrace.functional.tensor import Tensor
from headrace.layers.augmentation.drawing import (
    BYTES,
    COMMON,
    Range,
    augmented,
    draws,
    images,
    per_image,
    rescaled,
    span,
    within,
)
from headrace.layers.axes import in_format
from headrace.layers.images import Factor
from headrace.layers.noise import in_training
from headrace.layers.registry import layer
from headrace.layers.site import Site


@layer("RandomBrightness", ignoring=["data_format", *COMMON])
def random_brightness(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    value_range: Sequence[float] = (0, 255),
    seed: int | None = None,
) -> Tensor:
    """In training, shifts each image's values by up to the fraction `factor` of `value_range`."""
    low, high = span(factor, least=-math.inf)
    start, end = sorted(value_range)

    def changed() -> Tensor:
        drawn = random.uniform(per_image(x), low, high, dtype=x.dtype, seed=seed, graph=x.graph)
        return maths.clip(x + drawn * (end - start), start, end)

    return in_training(site, images(x), changed)


@layer("RandomContrast", ignoring=COMMON)
def random_contrast(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    value_range: Sequence[float] = (0, 255),
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """In training, scales each image's contrast by a random factor.

    The factor is from `1 - factor[0]` to `1 + factor[1]`. As in Keras 3, a single number means
    `(0, factor)`.
    """
    keras3 = site.dialect.keras3
    less, more = factor if isinstance(factor, Sequence) else (0 if keras3 else factor, factor)

    def changed(x: Tensor) -> Tensor:
        shape = per_image(x) if keras3 else []  # Keras 2 draws once for the batch
        drawn = random.uniform(shape, 1 - less, 1 + more, dtype=x.dtype, seed=seed, graph=x.graph)
        return maths.clip(adjust_contrast(x, drawn), *value_range)

    return in_training(site, images(x), lambda: in_format(x, data_format, changed))


@layer("RandomHue", ignoring=COMMON)
def random_hue(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """Turns the hue either way, by up to half a turn at a factor of 1."""

    def changed(x: Tensor) -> Tensor:
        side, draw = (y[..., 0] for y in draws(x, 2, seed))
        turn = within(factor, draw) / 2
        y = adjust_hue(rescaled(x, value_range, (0, 1)), maths.where(side < 0.5, turn, -turn))
        return rescaled(maths.clip(y, 0, 1), (0, 1), value_range)

    return augmented(site, x, data_format, changed)


@layer("RandomSaturation", ignoring=COMMON)
def random_saturation(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """A factor of 0 makes an image grey, 0.5 leaves it as it is, and 1 saturates it."""

    def changed(x: Tensor) -> Tensor:
        share = within(factor, draws(x, 1, seed)[0][..., 0], least=-1)
        hue, saturation, value = unstack(rgb_to_hsv(x), axis=-1)
        saturation = maths.clip(saturation * (share / (1 - share + 1e-7)), *sorted(value_range))
        return hsv_to_rgb(stack([hue, saturation, value], axis=-1))

    return augmented(site, x, data_format, changed)


@layer("RandomGrayscale", ignoring=COMMON)
def random_grayscale(
    site: Site,
    x: Tensor,
    factor: float = 0.5,
    *,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """Makes each image grey with the probability `factor`."""

    def changed(x: Tensor) -> Tensor:
        return maths.where(draws(x, 1, seed)[0] < factor, _grey(x), x)

    return augmented(site, x, data_format, changed)


@layer("RandomColorDegeneration", ignoring=COMMON)
def random_color_degeneration(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """Moves each image a random part of the way to grey."""

    def changed(x: Tensor) -> Tensor:
        share = within(factor, draws(x, 1, seed)[0], least=-1)
        return maths.clip(x + share * (_grey(x) - x), *sorted(value_range))

    return augmented(site, x, data_format, changed)


def _grey(x: Tensor) -> Tensor:
    return x if x.shape and x.shape[-1] == 1 else rgb_to_grayscale(x)
