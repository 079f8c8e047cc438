"""Resize and Upsample, one axis after another. Coordinates are float32, as in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.common.registry import chosen, require
from headrace.formats.onnx.read.ops.operands import Ints, as_type, count_of, shape, widened
from headrace.formats.onnx.read.registry import Site, converts
from headrace.functional import image
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import (
    channels_first,
    channels_last,
    ensure_shape,
    reshape,
)
from headrace.functional.image.interpolation import cubic, interpolated
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, kind_of
from headrace.ops.image.resize import Alignment
from headrace.ops.operands import rank_of


class Stretch(NamedTuple):
    """What happens to one axis. With `exact`, `scale` is the ratio of the two sizes."""

    axis: int
    old: Tensor
    new: Tensor
    scale: Tensor
    exact: bool
    crop: tuple[Tensor, Tensor] | None = None


_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda place: maths.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: maths.floor(place + 0.5),
    "floor": maths.floor,
    "ceil": maths.ceil,
}
_ALIGNMENTS: dict[str, Alignment] = {
    "half_pixel": "half_pixel",
    "pytorch_half_pixel": "half_pixel",
    "align_corners": "align_corners",
    "asymmetric": "asymmetric",
}


def _sources(stretch: Stretch, rule: str) -> Tensor:
    """Where each new element lies on the old axis."""
    places, scale = arange(stretch.new).astype(FLOAT32), stretch.scale
    old, new = stretch.old.astype(FLOAT32), stretch.new.astype(FLOAT32)
    centred = (places + 0.5) / scale - 0.5
    match rule:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + old / 2 * (1 - new / (old * scale))
        case "pytorch_half_pixel":
            return maths.where(new > 1, centred, 0)
        case "tf_half_pixel_for_nn":
            return (places + 0.5) / scale
        case "align_corners":
            return places * (old - 1) / maths.maximum(new - 1, 1)
        case "tf_crop_and_resize" if stretch.crop:
            start, end = stretch.crop
            along = start * (old - 1) + places * (end - start) * (old - 1) / (new - 1)
            return maths.where(new > 1, along, (start + end) * (old - 1) / 2)
    require(rule == "asymmetric", f"the coordinate_transformation_mode '{rule}'")
    return places / scale


def _nearest(sources: Tensor, stretch: Stretch, mode: str) -> Tensor:
    """ONNX Runtime's word for the rule before opset 11 is "simple"."""
    if mode == "simple":
        return maths.where(stretch.scale < 1, maths.ceil(sources), maths.floor(sources))
    return chosen(_NEAREST, mode, "nearest_mode")(sources)


def _filtered(
    x: Tensor, stretch: Stretch, sources: Tensor, a: float | None, antialias: int, inside: int
) -> Tensor:
    """Linear, or cubic with the coefficient a. With `inside`, pixels outside have no weight."""
    squeeze = maths.minimum(stretch.scale, 1) if antialias else x.graph.constant(1.0)
    reach = x.graph.constant(1 if a is None else 2, INT64)
    if antialias:
        reach = maths.ceil(reach.astype(FLOAT32) / squeeze).astype(INT64)
    taps = maths.floor(sources).astype(INT64)[:, None] + arange(1 - reach, reach + 1)
    distance = abs(taps.astype(FLOAT32) - sources[:, None]) * squeeze
    weights = maths.maximum(1 - distance, 0) if a is None else cubic(distance, a)
    if inside:
        weights = maths.where((taps >= 0) & (taps < stretch.old), weights, 0)
    if inside or antialias:
        weights = weights / reductions.sum(weights, 1, keepdims=True)
    return interpolated(x, stretch.axis, taps, weights)


def _by_scales(site: Site, x: Tensor, scales: Tensor, axes: Ints) -> list[Stretch]:
    known, stretches = site.known(scales), []
    for i, (axis, scale) in enumerate(zip(axes, reshape(scales, [len(axes)]), strict=True)):
        old = shape(x)[axis]
        if known is not None and known.flat[i] == int(known.flat[i]):
            stretches.append(Stretch(axis, old, old * int(known.flat[i]), scale, True))
        else:
            new = (old.astype(FLOAT32) * scale).astype(INT64)
            stretches.append(Stretch(axis, old, _settled(site, new), scale, False))
    return stretches


def _settled(site: Site, size: Tensor) -> Tensor:
    """A size that went through floats, as a number where it is one."""
    known = site.known(size)
    return size if known is None else site.graph.constant(known)


def _by_sizes(site: Site, x: Tensor, sizes: Tensor, axes: Ints, policy: str) -> list[Stretch]:
    olds, news = take(shape(x), list(axes)), reshape(sizes, [len(axes)])
    ratios = news.astype(FLOAT32) / olds.astype(FLOAT32)
    if policy == "stretch":
        return [Stretch(axis, olds[i], news[i], ratios[i], True) for i, axis in enumerate(axes)]
    rules = {"not_larger": reductions.min, "not_smaller": reductions.max}
    scale = chosen(rules, policy, "keep_aspect_ratio_policy")(ratios)
    news = _settled(site, (olds.astype(FLOAT32) * scale + 0.5).astype(INT64))
    return [Stretch(axis, olds[i], news[i], scale, False) for i, axis in enumerate(axes)]


def _keeps(stretch: Stretch) -> bool:
    same = stretch.old.type.contents == stretch.new.type.contents is not None
    return same and stretch.exact and stretch.crop is None


def _as_image(x: Tensor, stretches: Sequence[Stretch], rule: str) -> Tensor | None:
    """The core's bilinear resize, where it means the same."""
    planar = x.ndim == 4 and all(stretch.exact and stretch.axis > 1 for stretch in stretches)
    if not planar or rule not in _ALIGNMENTS:
        return None
    if rule == "pytorch_half_pixel" and any(
        (stretch.new > 1).type.integers != (1,) for stretch in stretches
    ):
        return None
    sizes = {2: shape(x)[2], 3: shape(x)[3]} | {stretch.axis: stretch.new for stretch in stretches}
    pixels = image.resize(channels_last(x, 2), [sizes[2], sizes[3]], alignment=_ALIGNMENTS[rule])
    return channels_first(pixels, 2)


@converts("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    site: Site,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    by_sizes = sizes is not None and sizes.type.static_count != 0
    if (target := sizes if by_sizes else scales) is None:
        raise UnsupportedError("it has neither scales nor sizes.")
    if x.ndim is None and not axes:
        x = ensure_shape(x, [None] * count_of(target, "axes"))
    rank, rule = rank_of(x, "Resize"), coordinate_transformation_mode
    axes = [axis + rank if axis < 0 else axis for axis in axes or range(rank)]
    if by_sizes:
        stretches = _by_sizes(site, x, target, axes, keep_aspect_ratio_policy)
    else:
        stretches = _by_scales(site, x, target, axes)
    if rule == "tf_crop_and_resize" and roi is not None:
        starts, ends = reshape(roi, [2, len(axes)]).astype(FLOAT32)
        stretches = [s._replace(crop=(starts[i], ends[i])) for i, s in enumerate(stretches)]
    stretches = [stretch for stretch in stretches if not _keeps(stretch)]
    a = chosen({"nearest": None, "linear": None, "cubic": cubic_coeff_a}, mode, "mode")
    y = x if mode == "nearest" else widened(x) if kind_of(x.dtype) == "f" else x.astype(FLOAT32)
    if mode == "linear" and not antialias and (whole := _as_image(y, stretches, rule)) is not None:
        return as_type(whole, x)
    outside = []
    for stretch in stretches:
        sources = _sources(stretch, rule)
        if mode == "nearest":
            nearest = _nearest(sources, stretch, nearest_mode).astype(INT64)
            y = take(y, maths.clip(nearest, 0, stretch.old - 1), axis=stretch.axis)
        else:
            y = _filtered(y, stretch, sources, a, antialias, exclude_outside)
        if stretch.crop:
            beyond = (sources < 0) | (sources > (stretch.old - 1).astype(FLOAT32))
            outside.append(beyond[(..., *[None] * (rank - stretch.axis - 1))])
    for beyond in outside:
        y = maths.where(beyond, np.array(extrapolation_value).astype(y.dtype), y)
    return as_type(y, x)


@converts("Resize", "Upsample")
def upsample(
    x: Tensor,
    given: Tensor | None = None,
    *,
    site: Site,
    mode: str = "nearest",
    scales: Sequence[float] = (),
) -> Tensor:
    factors = site.graph.constant(scales, FLOAT32) if given is None else given
    return resize(
        x,
        None,
        factors,
        site=site,
        coordinate_transformation_mode="asymmetric",
        mode="linear" if mode == "bilinear" else mode,
        nearest_mode="simple",
    )
