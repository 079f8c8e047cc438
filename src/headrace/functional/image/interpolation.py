"""Image resizing. Beyond the primitive's nearest and bilinear, it is a separable filter.

Coordinates are float32, as in the frameworks.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from headrace.errors import GraphError
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import ensure_shape, identity, size_operand
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOATS, INT64
from headrace.ir.op import Checker
from headrace.ops.image.resize import Alignment, Resize
from headrace.ops.operands import SizesLike, apply, first_tensor, rank_of, require_choice

# From an axis and its old and new sizes, to the pixels and weights of each new one: [new, span].
Spans: TypeAlias = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]


ResizeMethod: TypeAlias = Literal[
    "bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"
]


def resize(
    x: Tensor,
    size: SizesLike,
    *,
    method: ResizeMethod = "bilinear",
    alignment: Alignment = "half_pixel",
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resizes a batch of images.

    Args:
        x: A tensor of shape `[batch, height, width, channels]`. Every method except `"nearest"`
            needs floats.
        size: The new `(height, width)`.
        method: `"bilinear"`, `"nearest"`, `"bicubic"`, `"area"`, `"lanczos3"`, `"lanczos5"`,
            `"gaussian"` or `"mitchellcubic"`.
        alignment: What the old and new pixel grids share: their outer edges (`"half_pixel"`), their
            corner pixels (`"align_corners"`), or only their first pixel (`"asymmetric"`).
        antialias: Whether to blur when shrinking. It has no effect on `"nearest"` and `"area"`.
        name: A name for the result's node.

    Returns:
        The resized images.

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 480, 640, 3])
        >>> hr.image.resize(x, (224, 224)).shape
        (None, 224, 224, 3)
    """
    require_choice(method, ResizeMethod)
    require_choice(alignment, Alignment)
    size = size_operand(first_tensor(x).graph, size)
    if method == "nearest" or (method == "bilinear" and not antialias):
        return apply(Resize(method, alignment), x, size, name=name)
    Checker().kind(x.type, FLOATS)
    if method == "area":
        spans = area(alignment)
    elif method == "bicubic" and not antialias:
        spans = bicubic(alignment)
    elif alignment == "half_pixel":
        kernel = {"bilinear": "triangle", "bicubic": "keyscubic"}.get(method, method)
        scale = size.astype(FLOAT32) / creation.shape(x)[1:3].astype(FLOAT32)
        spans = filtered(KERNELS[kernel], scale, scale * 0, antialias)
    else:
        what = "Antialiasing" if antialias else f"The method {method!r}"
        raise GraphError(f"{what} needs alignment='half_pixel', not {alignment!r}.")
    return identity(resampled(x, size, spans), name=name)


def resampled(x: Tensor, size: Tensor, spans: Spans) -> Tensor:
    x, size = ensure_shape(x, [None] * 4), ensure_shape(size, [2]).astype(INT64)
    for axis in (1, 2):
        old = creation.shape(x, dtype=INT64)[axis]
        x = interpolated(x, axis, *spans(axis, old, size[axis - 1]))
    return x


def interpolated(x: Tensor, axis: int, pixels: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums along one axis, of [new, span] pixels. Those beyond an edge read that edge."""
    last = creation.shape(x, dtype=INT64)[axis] - 1
    parts = take(x, maths.clip(pixels.astype(INT64), 0, last), axis=axis)
    later = [None] * (rank_of(x, "resizing") - 1 - axis)
    return reductions.sum(parts * weights.astype(x.dtype)[(..., *later)], axis + 1)


def _column(count: Tensor) -> Tensor:
    return creation.arange(count).astype(FLOAT32)[:, None]


def _step(old: Tensor, new: Tensor, alignment: Alignment) -> Tensor:
    corners = (new > 1).astype(INT64) * (alignment == "align_corners")
    return (old - corners).astype(FLOAT32) / (new - corners).astype(FLOAT32)


def cubic(distance: Tensor, a: float = -0.5) -> Tensor:
    """Keys's cubic convolution kernel, with the coefficient a."""
    d = maths.minimum(distance, 2)
    return maths.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, (d - 1) * (d - 2) * (d - 2) * a)


def bicubic(alignment: Alignment) -> Spans:
    """With half-pixel centres, pixels outside do not count. The older grids use a sharper curve."""

    def spans(axis: int, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        shift = 0.5 * (alignment == "half_pixel")
        source = (_column(new) + shift) * _step(old, new, alignment) - shift
        below, offsets = maths.floor(source), [-1.0, 0.0, 1.0, 2.0]
        fraction = (
            maths.round((source - below) * 1024) / 1024
        )  # TensorFlow has a table of the kernel
        pixels, distances = below + offsets, abs(fraction - offsets)
        if not shift:
            return pixels, cubic(distances, -0.75)
        return pixels, _normalised(cubic(distances), pixels, old)

    return spans


def area(alignment: Alignment) -> Spans:
    """Each old pixel counts as much as the new one covers of it."""

    def spans(axis: int, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        step = _step(old, new, alignment)
        start, end = _column(new) * step, (_column(new) + 1) * step
        pixels = maths.floor(start) + creation.arange(maths.ceil(step) + 1)
        covered = maths.minimum(pixels + 1, end) - maths.maximum(pixels, start)
        return pixels, maths.maximum(covered, 0) / step

    return spans


def _lanczos(radius: int, distance: Tensor) -> Tensor:
    angle = maths.maximum(distance, 1e-3) * math.pi
    wave = maths.sin(angle) * maths.sin(angle / radius) * radius / (angle * angle)
    return maths.where(distance > radius, 0, maths.where(distance <= 1e-3, 1, wave))


def _mitchell(distance: Tensor) -> Tensor:
    d = maths.minimum(distance, 2)
    return maths.where(d < 1, (d * 21 - 36) * d * d + 16, (d - 2) * (d - 2) * (8 - d * 7)) / 18


class Kernel(NamedTuple):
    """A resampling filter: the weight of a pixel by its distance, which is 0 beyond `radius`."""

    radius: float
    weight: Callable[[Tensor], Tensor]


KERNELS = {
    **{f"lanczos{n}": Kernel(n, functools.partial(_lanczos, n)) for n in (1, 3, 5)},
    "box": Kernel(1, lambda d: (maths.sign(0.5 - d) + 1) / 2),
    "gaussian": Kernel(1.5, lambda d: maths.where(d < 1.5, maths.exp(d * d * -2), 0)),
    "keyscubic": Kernel(2, cubic),
    "mitchellcubic": Kernel(2, _mitchell),
    "triangle": Kernel(1, lambda d: maths.maximum(1 - d, 0)),
}


def filtered(kernel: Kernel, scale: Tensor, shift: Tensor, antialias: bool) -> Spans:
    """A point p goes to p * scale + shift. Antialiasing widens the kernel where images shrink."""

    def spans(axis: int, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        step = 1 / scale[axis - 1]
        source = (_column(new) + 0.5) * step - shift[axis - 1] * step
        width = maths.maximum(step, 1) if antialias else step.graph.constant(1, FLOAT32)
        reach = width * kernel.radius
        count = maths.minimum(maths.ceil(reach).astype(INT64) * 2 + 1, old)
        first = maths.maximum(maths.ceil(source - reach - 0.5), 0)
        pixels = first + creation.arange(count).astype(FLOAT32)
        weights = kernel.weight(abs((pixels + 0.5 - source) * (1 / width)))
        within = (source >= 0) & (source <= old.astype(FLOAT32))
        return pixels, _normalised(maths.where(within, weights, 0), pixels, old)

    return spans


def _normalised(weights: Tensor, pixels: Tensor, old: Tensor) -> Tensor:
    weights = maths.where((pixels >= 0) & (pixels < old.astype(FLOAT32)), weights, 0)
    total = reductions.sum(weights, -1, keepdims=True)
    return weights / maths.where(maths.equal(total, 0), 1, total)
