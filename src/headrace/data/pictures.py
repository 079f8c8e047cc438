"""An image file as the pixels that a model's input declares."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from headrace.data.source import Array
from headrace.errors import DataError

if TYPE_CHECKING:
    from PIL.Image import Image

Box: TypeAlias = tuple[float, float, float, float]

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# The axes that an input of each rank may have, the commonest first.
_AXES = {2: ["hw"], 3: ["hwc", "nhw", "chw"], 4: ["nhwc", "nchw"]}
# Photographs that Pillow may not read. Listing them gets them named, not silently left out.
_OTHER_SUFFIXES = {".avif", ".heic", ".heif", ".jxl"}
# Pillow knows these as formats, but beside images they are documents, data or thumbnails.
_NO_IMAGES = {".pdf", ".ps", ".eps", ".h5", ".hdf", ".mpg", ".mpeg", ".ico", ".icns"}


class ImageLayout(NamedTuple):
    """The meaning of an input's axes, and the sizes that it declares."""

    axes: str
    batch: int | None
    height: int | None
    width: int | None
    channels: int | None

    def arranged(self, pixels: Array) -> Array:
        """From [batch, height, width, channels]."""
        dropped = [axis for axis in "nhwc" if axis not in self.axes]
        pixels = pixels.transpose(["nhwc".index(axis) for axis in (*dropped, *self.axes)])
        return pixels.reshape(pixels.shape[len(dropped) :])


def layouts_of(shape: tuple[int | None, ...] | None) -> list[ImageLayout]:
    """The ways in which an input of this shape can hold images, the likeliest first."""
    shape = (None,) * 4 if shape is None else shape
    found = []
    for axes in _AXES.get(len(shape), []):
        sizes = dict(zip(axes, shape, strict=True))
        layout = ImageLayout(axes, *(sizes.get(axis, 1) for axis in "nhwc"))
        is_rows_of_features = axes == "hw" and layout.height in (1, None) and layout.width
        if layout.channels in (*MODES, None) and not is_rows_of_features:
            found.append(layout)
    # Declared channels tell more than unknown ones: [?, 3, ?, ?] has its channels first.
    return sorted(found, key=lambda layout: layout.channels is None)


def image_suffixes() -> set[str]:
    import PIL.Image

    return (PIL.Image.registered_extensions().keys() | _OTHER_SUFFIXES) - _NO_IMAGES


def upright(path: Path, *, for_floats: bool = False, if_no_image: str = "") -> Image:
    """The image in 0..255, turned as its camera says. Only `for_floats` keeps more than 8 bits."""
    import PIL.Image
    import PIL.ImageOps

    try:
        with PIL.Image.open(path) as stored:
            image = PIL.ImageOps.exif_transpose(stored)
    except PIL.UnidentifiedImageError:
        raise DataError(f"'{path}' is not an image{if_no_image}.") from None
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise DataError(f"Cannot read '{path}': {error}.") from None
    if image.mode in ("I", "F"):
        raise DataError(f"'{path}' has 32-bit pixels of no fixed range. Save them as .npy.")
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip them at 255
        grey = np.asarray(image, np.float32) / 257
        return PIL.Image.fromarray(grey if for_floats else np.round(grey).astype(np.uint8))
    return image


def pixels_of(image: Image, layout: ImageLayout, box: Box | None = None) -> Array:
    """Pixels of shape [height, width, channels]. `box` is a part: left, top, right and bottom."""
    import PIL.Image

    mode = MODES[layout.channels or 3]
    size = layout.width or image.width, layout.height or image.height
    if image.mode == "F":
        grey = np.asarray(image.resize(size, PIL.Image.Resampling.BILINEAR, box))
        return np.stack([np.full_like(grey, 255) if band == "A" else grey for band in mode], -1)
    if mode != "RGBA" and image.has_transparency_data:  # the image then lies on white
        paper = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(paper, image.convert("RGBA"))
    fitted = image.convert(mode).resize(size, PIL.Image.Resampling.BILINEAR, box)
    return np.asarray(fitted).reshape(fitted.height, fitted.width, len(mode))


def scaled(pixels: Array, black: float, white: float) -> Array:
    """From 0..255 to floats in another range."""
    return pixels / 255 * (white - black) + black
