"""Resizing, cropping, transforming and colouring images."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts
from headrace.functional import image, random
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import concat, ensure_shape, pad, reshape
from headrace.functional.image import warping
from headrace.functional.image.interpolation import KERNELS, ResizeMethod, filtered, resampled
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64
from headrace.ops.image.resize import Alignment, Method


@converts("ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor")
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
    method = site.node.op.removeprefix("Resize").removesuffix("Grad").lower()
    if method == "nearestneighbor":
        return image.resize(x, size, method="nearest", alignment=alignment)
    return image.resize(
        x.astype(FLOAT32), size, method=cast(ResizeMethod, method), alignment=alignment
    )


@converts("ScaleAndTranslate")
def scale_and_translate(
    x: Tensor,
    size: Tensor,
    scale: Tensor,
    shift: Tensor,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Tensor:
    require(kernel_type in KERNELS, f"the kernel '{kernel_type}'")
    spans = filtered(KERNELS[kernel_type], scale, shift, antialias)
    return resampled(x.astype(FLOAT32), size, spans)


@converts("CropAndResize")
def crop_and_resize(
    x: Tensor,
    boxes: Tensor,
    box_images: Tensor,
    size: Tensor,
    *,
    method: Method = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    return image.crop_and_resize(
        x.astype(FLOAT32), boxes, box_images, size, method=method, fill_value=extrapolation_value
    )


@converts("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    x: Tensor,
    transforms: Tensor,
    size: Tensor,
    fill: Tensor | None = None,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Tensor:
    return image.transform(
        x,
        pad(ensure_shape(transforms, [None, 8]), [(0, 0), (0, 1)], value=1),
        size,
        method=cast(Method, interpolation.lower()),
        fill_mode=cast(warping.FillMode, fill_mode.lower()),
        fill_value=0 if fill is None else fill.astype(x.dtype),
    )


@converts("ExtractGlimpse", "ExtractGlimpseV2")
def extract_glimpse(
    x: Tensor,
    size: Tensor,
    offsets: Tensor,
    *,
    site: Site,
    centered: bool = True,
    normalized: bool = True,
    uniform_noise: bool = True,
    noise: str = "uniform",
) -> Tensor:
    noise = "uniform" if uniform_noise else noise
    require(noise in ("uniform", "zero"), f"the noise '{noise or 'gaussian'}'")
    x, old = ensure_shape(x, [None] * 4), site.node.op == "ExtractGlimpse"
    sides = creation.shape(x)[1:3].astype(FLOAT32)
    at = offsets * sides if normalized else offsets
    if centered:
        at = (at / 2 if old or normalized else at) + sides / 2
    if old or (centered and normalized):
        at -= size.astype(FLOAT32) / 2
    at = at.astype(INT64)[..., None, None]
    rows, columns = (creation.arange(size[axis].astype(INT64)) for axis in (0, 1))
    fill: Tensor | int = 0
    if noise == "uniform":
        low, high = (end(x, (1, 2, 3), keepdims=True) for end in (reductions.min, reductions.max))
        shape = concat([creation.shape(x)[:1], size, creation.shape(x)[3:]])
        fill = random.uniform(shape, low, high)
    return warping.pixels_at(x, at[:, 0] + rows[:, None], at[:, 1] + columns, fill)


# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
_PALETTE = (
    *((1, 1, 0), (0, 0, 1), (1, 0, 0), (0, 1, 0), (0.5, 0, 0.5)),
    *((0.5, 0.5, 0), (0.5, 0, 0), (0, 0, 0.5), (0, 1, 1), (1, 0, 1)),
)


@converts("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def draw_boxes(x: Tensor, boxes: Tensor, colors: Tensor | None = None) -> Tensor:
    x = ensure_shape(x, [None] * 4)
    depth = creation.shape(x)[3]
    opaque = x.graph.constant([(*colour, 1) for colour in _PALETTE], FLOAT32)
    palette = maths.where(depth > 1, opaque, 1)[:, :depth]
    if colors is not None:
        given = reshape(colors, (-1, maths.maximum(creation.shape(colors)[-1], depth)))[:, :depth]
        count = creation.shape(given)[0]
        palette = concat([given, palette])[: maths.where(count > 0, count, len(_PALETTE))]
    return image.draw_boxes(x, boxes, palette.astype(x.dtype))


def _widened(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, amount: Tensor) -> Tensor:
    """The amount of an adjustment is float32, also for images in half precision."""
    return function(x.astype(amount.dtype), amount).astype(x.dtype)


@converts("AdjustContrastv2")
def adjust_contrast(x: Tensor, factor: Tensor) -> Tensor:
    return _widened(image.adjust_contrast, x, factor)


@converts("AdjustHue")
def adjust_hue(x: Tensor, delta: Tensor) -> Tensor:
    return _widened(image.adjust_hue, x, delta)


@converts("AdjustSaturation")
def adjust_saturation(x: Tensor, factor: Tensor) -> Tensor:
    return _widened(image.adjust_saturation, x, factor)


@converts("RGBToHSV")
def rgb_to_hsv(x: Tensor) -> Tensor:
    return image.rgb_to_hsv(x)


@converts("HSVToRGB")
def hsv_to_rgb(x: Tensor) -> Tensor:
    return image.hsv_to_rgb(x)
