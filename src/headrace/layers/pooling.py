"""Pooling over windows, or over all of the axes between the batch and the channels."""

from __future__ import annotations

from collections.abc import Callable

from headrace.functional import nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import expand_dims
from headrace.functional.nn.windows import PerAxis
from headrace.functional.tensor import Tensor
from headrace.layers.axes import in_format, is_channels_first, per_axis, rank
from headrace.layers.borders import pool_padding
from headrace.layers.convolution import in_all_ranks
from headrace.layers.registry import layer
from headrace.layers.site import Site


@layer(*in_all_ranks("MaxPooling{}", "MaxPool{}"))
def max_pooling(
    site: Site,
    x: Tensor,
    pool_size: PerAxis = 2,
    *,
    strides: PerAxis | None = None,
    padding: str = "valid",
    data_format: str = "channels_last",
) -> Tensor:
    """The largest value in each window. By default windows do not overlap."""
    return _pooled(site, nn.max_pool, x, pool_size, strides, padding, data_format)


@layer(*in_all_ranks("AveragePooling{}", "AvgPool{}"))
def average_pooling(
    site: Site,
    x: Tensor,
    pool_size: PerAxis = 2,
    *,
    strides: PerAxis | None = None,
    padding: str = "valid",
    data_format: str = "channels_last",
) -> Tensor:
    """The mean of each window, not counting padding. By default windows do not overlap."""
    return _pooled(site, nn.avg_pool, x, pool_size, strides, padding, data_format)


@layer(*in_all_ranks("GlobalMaxPooling{}", "GlobalMaxPool{}"))
def global_max_pooling(
    site: Site, x: Tensor, *, data_format: str = "channels_last", keepdims: bool = False
) -> Tensor:
    """The largest value of each channel."""
    return reductions.max(x, _space(x, data_format), keepdims=keepdims)


@layer(*in_all_ranks("GlobalAveragePooling{}", "GlobalAvgPool{}"))
def global_average_pooling(
    site: Site, x: Tensor, *, data_format: str = "channels_last", keepdims: bool = False
) -> Tensor:
    """The mean of each channel. In a sequence, masked steps do not count."""
    axes, mask = _space(x, data_format), site.mask_of(x)
    if mask is None or len(axes) > 1 or site.dialect.tfjs:
        return reductions.mean(x, axes, keepdims=keepdims)
    real = expand_dims(mask, 1 if is_channels_first(data_format) else 2)
    total = reductions.sum(maths.where(real, x, 0), axes, keepdims=keepdims)
    return total / reductions.sum(real.astype(x.dtype), axes, keepdims=keepdims)


def _pooled(
    site: Site,
    pool: Callable[..., Tensor],
    x: Tensor,
    pool_size: PerAxis,
    strides: PerAxis | None,
    padding: str,
    data_format: str,
) -> Tensor:
    window = per_axis("pool_size", pool_size, x)
    steps = window if strides is None else per_axis("strides", strides, x)
    border = pool_padding(site, padding, window, steps)
    return in_format(x, data_format, lambda x: pool(x, window, strides=steps, padding=border))


def _space(x: Tensor, data_format: str) -> range:
    return range(2, rank(x)) if is_channels_first(data_format) else range(1, rank(x) - 1)
