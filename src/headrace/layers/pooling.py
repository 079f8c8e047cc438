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
    """Takes the maximum of each window, over one, two or three spatial dimensions.

    Args:
        x: A tensor of shape [batch, *spatial, channels].
        pool_size: The window's size, as one number or one for each spatial dimension.
        strides: The step between windows. By default it is `pool_size`.
        padding: "valid" for none, or "same".
        data_format: "channels_last", or "channels_first" for [batch, channels, *spatial].

    Returns:
        A tensor with one position for each window, and the same channels.

    Example:
        >>> images = hr.Graph().placeholder("images", "float32", [None, 28, 28, 8])
        >>> hr.layers.max_pooling(images, 2).shape
        (None, 14, 14, 8)
    """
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
    """Takes the mean of each window, over one, two or three spatial dimensions.

    Args:
        x: A tensor of shape [batch, *spatial, channels].
        pool_size: The window's size, as one number or one for each spatial dimension.
        strides: The step between windows. By default it is `pool_size`.
        padding: "valid" for none, or "same". Padding does not count towards the mean.
        data_format: "channels_last", or "channels_first" for [batch, channels, *spatial].

    Returns:
        A tensor with one position for each window, and the same channels.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 100, 8])
        >>> hr.layers.average_pooling(series, 4).shape
        (None, 25, 8)
    """
    return _pooled(site, nn.avg_pool, x, pool_size, strides, padding, data_format)


@layer(*in_all_ranks("GlobalMaxPooling{}", "GlobalMaxPool{}"))
def global_max_pooling(
    site: Site, x: Tensor, *, data_format: str = "channels_last", keepdims: bool = False
) -> Tensor:
    """Takes the maximum of each channel over all spatial dimensions.

    Args:
        x: A tensor of shape [batch, *spatial, channels].
        data_format: "channels_last", or "channels_first" for [batch, channels, *spatial].
        keepdims: Whether to keep the spatial dimensions, with size 1.

    Returns:
        A tensor of shape [batch, channels], unless `keepdims` is set.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 100, 8])
        >>> hr.layers.global_max_pooling(series).shape
        (None, 8)
    """
    return reductions.max(x, _space(x, data_format), keepdims=keepdims)


@layer(*in_all_ranks("GlobalAveragePooling{}", "GlobalAvgPool{}"))
def global_average_pooling(
    site: Site, x: Tensor, *, data_format: str = "channels_last", keepdims: bool = False
) -> Tensor:
    """Takes the mean of each channel over all spatial dimensions.

    Args:
        x: A tensor of shape [batch, *spatial, channels]. A sequence's masked steps do not count.
        data_format: "channels_last", or "channels_first" for [batch, channels, *spatial].
        keepdims: Whether to keep the spatial dimensions, with size 1.

    Returns:
        A tensor of shape [batch, channels], unless `keepdims` is set.

    Example:
        >>> features = hr.Graph().placeholder("features", "float32", [None, 7, 7, 64])
        >>> hr.layers.global_average_pooling(features).shape
        (None, 64)
    """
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
