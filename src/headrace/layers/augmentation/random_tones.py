"""Changes that map each value of an image to another."""

from __future__ import annotations

from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import ones_like
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import reshape
from headrace.functional.array.segments import segment_sum
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT64
from headrace.layers.augmentation.drawing import (
    BYTES,
    COMMON,
    Range,
    augmented,
    chosen,
    draws,
    rescaled,
    span,
    within,
)
from headrace.layers.axes import counting, size
from headrace.layers.images import Factor
from headrace.layers.registry import layer
from headrace.layers.site import Site


@layer("RandomInvert", ignoring=COMMON)
def random_invert(
    site: Site,
    x: Tensor,
    factor: Factor = 1.0,
    *,
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """Inverts some of the images."""

    def changed(x: Tensor) -> Tensor:
        return maths.where(chosen(factor, draws(x, 1, seed)[0]), value_range[1] - x, x)

    return augmented(site, x, data_format, changed)


@layer("RandomPosterization", ignoring=COMMON)
def random_posterization(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """Keeps only the leading bits of each byte. Their number stays below the top of a range."""

    def changed(x: Tensor) -> Tensor:
        bits = maths.floor(within(factor, draws(x, 1, seed)[0], least=1))
        step = maths.round(2 ** (8 - bits))
        levels = maths.clip(rescaled(x, value_range, BYTES), *BYTES)
        return rescaled(maths.floor(levels / step) * step, BYTES, value_range)

    return augmented(site, x, data_format, changed)


@layer("Solarization", ignoring=COMMON)
def solarization(
    site: Site,
    x: Tensor,
    addition_factor: Factor = 0.0,
    threshold_factor: Factor = 0.0,
    *,
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """Brightens each image, and inverts the values that then lie above a threshold."""

    def changed(x: Tensor) -> Tensor:
        # Keras scales only the top of each range to bytes.
        addition, threshold = (
            within((low, high * 255), draw)
            for (low, high), draw in zip(
                map(span, (addition_factor, threshold_factor)), draws(x, 2, seed), strict=True
            )
        )
        y = maths.clip(rescaled(x, value_range, BYTES) + addition, *BYTES)
        return rescaled(maths.where(y < threshold, y, 255 - y), BYTES, value_range)

    return augmented(site, x, data_format, changed)


@layer("Equalization", ignoring=COMMON)
def equalization(
    site: Site,
    x: Tensor,
    *,
    bins: int = 256,
    value_range: Range = BYTES,
    data_format: str = "channels_last",
) -> Tensor:
    """Flattens each channel's histogram, which Keras takes over the whole batch."""

    def changed(x: Tensor) -> Tensor:
        y, count = rescaled(x, value_range, BYTES), size(x, -1)
        starts = counting(x, count) * bins
        places = maths.clip(y * (bins - 1) / 255, 0, bins - 1).astype(INT64) + starts
        flat = reshape(places, [-1])
        counts = reshape(segment_sum(ones_like(flat), flat, count * bins), [-1, bins])
        below = reductions.cumulative_sum(counts, axis=1)
        total = below[:, -1:]
        first = reductions.min(maths.where(below > 0, below, total), 1, keepdims=True)
        shares = ((below - first) * 255).astype(FLOAT64) / maths.maximum(total - first, 1).astype(
            FLOAT64
        )
        table = reshape(maths.clip(maths.round(shares), *BYTES).astype(x.dtype), [-1])
        y = maths.where((total > first)[:, 0], take(table, places, axis=0), y)
        return rescaled(y, BYTES, value_range)

    return augmented(site, x, data_format, changed)
