"""Resizing and cropping images."""

from __future__ import annotations

from headrace.formats.tensorflow.registry import Site, converts, require
from headrace.graph.dtypes import FLOAT32, INT64
from headrace.ops import creation, image, maths
from headrace.ops.gathering import gather_nd
from headrace.ops.joining import stack
from headrace.ops.layout import broadcast_to
from headrace.ops.resizing import Alignment
from headrace.ops.tensor import Tensor
from headrace.ops.views import ensure_shape


@converts("ResizeBilinear", "ResizeNearestNeighbor")
def resize(
    x: Tensor,
    size: Tensor,
    *,
    site: Site,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Tensor:
    require(not (align_corners and half_pixel_centers), "aligning corners and pixel centres")
    alignment: Alignment = "half_pixel" if half_pixel_centers else "asymmetric"
    alignment = "align_corners" if align_corners else alignment
    if site.node.op == "ResizeBilinear":
        return image.resize(x.astype(FLOAT32), size, alignment=alignment)
    return image.resize(x, size, method="nearest", alignment=alignment)


@converts("CropAndResize")
def crop_and_resize(
    images: Tensor,
    boxes: Tensor,
    box_images: Tensor,
    size: Tensor,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    require(method in ("bilinear", "nearest"), f"the method '{method}'")
    images = ensure_shape(images, [None] * 4).astype(FLOAT32)
    boxes, sides = ensure_shape(boxes, [None, 4]), creation.shape(images)
    bottom, right = ((sides[axis] - 1).astype(FLOAT32) for axis in (1, 2))
    ys = _sample_points(boxes[:, 0], boxes[:, 2], bottom, size[0])[:, :, None]
    xs = _sample_points(boxes[:, 1], boxes[:, 3], right, size[1])[:, None, :]
    inside = (ys >= 0) & (ys <= bottom) & (xs >= 0) & (xs <= right)
    grid, owners = creation.shape(inside), ensure_shape(box_images, [None])[:, None, None]
    ys, xs = (maths.where(inside, points, 0) for points in (ys, xs))

    def pixels(y: Tensor, x: Tensor) -> Tensor:
        place = [broadcast_to(owners, grid), y, x]
        return gather_nd(images, stack([part.astype(INT64) for part in place], axis=-1))

    def row(y: Tensor) -> Tensor:
        return _between(pixels(y, maths.floor(xs)), pixels(y, maths.ceil(xs)), xs)

    if method == "nearest":
        crops = pixels(maths.floor(ys + 0.5), maths.floor(xs + 0.5))
    else:
        crops = _between(row(maths.floor(ys)), row(maths.ceil(ys)), ys)
    return maths.where(inside[..., None], crops, extrapolation_value)


def _sample_points(start: Tensor, end: Tensor, last: Tensor, count: Tensor) -> Tensor:
    """For each box, `count` coordinates along one side. A single one lies in the middle."""
    start, end = start[:, None], end[:, None]
    step = (end - start) * last / maths.maximum(count - 1, 1).astype(FLOAT32)
    spread = start * last + creation.arange(count).astype(FLOAT32) * step
    return maths.where(count > 1, spread, (start + end) * 0.5 * last)


def _between(low: Tensor, high: Tensor, points: Tensor) -> Tensor:
    return low + (high - low) * (points - maths.floor(points))[..., None]
