"""Layers that move, repeat, add or remove elements, and compute nothing new."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, cast, get_args

from headrace.errors import GraphError, UnsupportedError
from headrace.functional import image
from headrace.functional.array import manipulation, reductions
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import expand_dims, pad, permute_dims, tile
from headrace.functional.image.interpolation import ResizeMethod
from headrace.functional.nn.windows import PerAxis
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.layers.axes import (
    in_format,
    is_channels_first,
    per_axis,
    rank,
    repeated,
    size,
    sizes,
    to_channels_last,
)
from headrace.layers.convolution import in_all_ranks
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.ops.image.resize import Alignment, Method

Borders: TypeAlias = int | Sequence[int | Sequence[int]]


@layer(*in_all_ranks("ZeroPadding{}"), casts=False)
def zero_padding(
    site: Site, x: Tensor, padding: Borders = 1, *, data_format: str = "channels_last"
) -> Tensor:
    """Pads the spatial dimensions with zeros.

    `padding` is one width for all sides, or a width or a (before, after) pair for each dimension.
    """
    widths = [(0, 0), *_pairs("padding", padding, x), (0, 0)]
    return in_format(x, data_format, lambda x: pad(x, widths))


@layer(*in_all_ranks("Cropping{}"), casts=False)
def cropping(
    site: Site, x: Tensor, cropping: Borders = 1, *, data_format: str = "channels_last"
) -> Tensor:
    """Crops the spatial dimensions. The widths have the same form as in `zero_padding`."""
    kept = [slice(before, -after or None) for before, after in _pairs("cropping", cropping, x)]
    return in_format(x, data_format, lambda x: x[(slice(None), *kept)])


@layer(*in_all_ranks("UpSampling{}"), casts=False)
def up_sampling(
    site: Site,
    x: Tensor,
    size: PerAxis = 2,
    *,
    data_format: str = "channels_last",
    interpolation: str = "nearest",
) -> Tensor:
    """Enlarges the spatial dimensions by integer factors.

    For images, `interpolation` is any method of `hr.image.resize`. Other inputs repeat elements.
    """
    factors = per_axis("size", size, x)

    def enlarged(x: Tensor) -> Tensor:
        if len(factors) != 2 and interpolation == "nearest":
            for axis, factor in enumerate(factors, 1):
                x = repeated(x, factor, axis)
            return x
        target = [old * factor for old, factor in zip(sizes(x)[1:-1], factors, strict=True)]
        if interpolation not in ("nearest", "bilinear"):
            return resampled(site.floats(x), target, interpolation)
        method = resize_method(interpolation)
        if method == "nearest":
            return image.resize(x, target, method=method)
        from_corners = site.dialect.tfjs or site.dialect.multi_backend
        alignment: Alignment = "asymmetric" if from_corners else "half_pixel"
        return image.resize(site.floats(x), target, alignment=alignment)

    return in_format(x, data_format, enlarged)


@layer("Flatten", casts=False)
def flatten(site: Site, x: Tensor, *, data_format: str = "channels_last") -> Tensor:
    """Flattens each example to a vector. Channels-first input is transposed beforehand."""
    if x.ndim is None and not is_channels_first(data_format):
        return manipulation.reshape(x, [size(x, 0), _row_size(x)])
    batch, *rest = sizes(x := to_channels_last(x, data_format) if rank(x) > 2 else x)
    return manipulation.reshape(x, [batch, math.prod(rest)])


@layer("Reshape", casts=False)
def reshape(site: Site, x: Tensor, target_shape: Sequence[int | None]) -> Tensor:
    """Reshapes each example to `target_shape`, which omits the batch and may contain one -1."""
    batch, *rest = [size(x, 0), _row_size(x)] if x.ndim is None else sizes(x)
    # TF.js also writes null for the size that is left open.
    target = [-1 if n is None else n for n in target_shape]
    given = math.prod(n for n in target if n != -1)
    if target.count(-1) != 1 or not given:
        return manipulation.reshape(x, [batch, *target])
    # Worked out here, the open size stays known when the batch's is not.
    left = math.prod(rest) // given
    return manipulation.reshape(x, [batch, *(left if n == -1 else n for n in target)])


@layer("Permute", casts=False)
def permute(site: Site, x: Tensor, dims: Sequence[int]) -> Tensor:
    """Reorders the dimensions after the batch. `dims` counts them from 1."""
    return permute_dims(x, [0, *dims])


@layer("RepeatVector", casts=False)
def repeat_vector(site: Site, x: Tensor, n: int) -> Tensor:
    """Repeats each vector n times, turning [batch, features] into [batch, n, features]."""
    return tile(expand_dims(x, 1), [1, n, 1])


def resize_method(interpolation: str) -> Method:
    if interpolation not in ("nearest", "bilinear"):
        raise UnsupportedError(f"the interpolation '{interpolation}' is not supported.")
    return "nearest" if interpolation == "nearest" else "bilinear"


def resampled(
    x: Tensor, target: Sequence[int | Tensor], interpolation: str, antialias: bool = False
) -> Tensor:
    """Images at a new size, with pixels counted from their centres."""
    if interpolation not in get_args(ResizeMethod):
        raise UnsupportedError(f"the interpolation '{interpolation}' is not known.")
    return image.resize(x, target, method=cast(ResizeMethod, interpolation), antialias=antialias)


def _row_size(x: Tensor) -> Tensor:
    return reductions.prod(shape(x, dtype=INT64)[1:])


def _pairs(what: str, given: Borders, x: Tensor) -> list[tuple[int, int]]:
    count = rank(x) - 2
    items: list[Any] = [given] * count if isinstance(given, int) else list(given)
    if count == 1 and len(items) == 2:
        items = [items]
    pairs = [(item, item) if isinstance(item, int) else tuple(item) for item in items]
    if len(pairs) != count or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise GraphError(f"{what}={given} does not fit '{x.name}', which is {x.type}.")
    return [(pair[0], pair[1]) for pair in pairs]
