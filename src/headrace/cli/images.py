"""An image file as the array that a model's input declares."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from headrace.errors import FeedError, FormatError
from headrace.graph.dtypes import Array, kind_of
from headrace.ops.tensor import Tensor

if TYPE_CHECKING:
    from PIL.Image import Image

PIXEL_RANGES = {"0..1": (0, 1), "-1..1": (-1, 1), "0..255": (0, 255)}

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# The axes that an input of each rank may have, the commonest first.
_LAYOUTS = {2: ["hw"], 3: ["hwc", "nhw", "chw"], 4: ["nhwc", "nchw"]}


def read_image(path: Path, tensor: Tensor, pixel_range: str) -> tuple[Array, str]:
    """The feed for `tensor`, and a line that says how it was made."""
    from PIL.Image import Resampling

    image = _upright(path)
    layout, declared = _layout_of(tensor, path)
    mode = _MODES[declared.get("c", 1) or 3]
    size = declared["w"] or image.width, declared["h"] or image.height
    fitted = _in_mode(image, mode).resize(size, Resampling.BILINEAR)

    pixels = np.asarray(fitted).reshape(1, fitted.height, fitted.width, len(mode))
    dropped = [axis for axis in "nhwc" if axis not in layout]
    pixels = pixels.transpose(["nhwc".index(axis) for axis in (*dropped, *layout)])
    pixels = pixels[(0,) * len(dropped)]

    resized = f" resized to {size[0]}x{size[1]}" if size != image.size else ""
    colours = "grey" if mode == "L" else mode
    note = f"{path} feeds '{tensor.name}': {image.width}x{image.height}{resized}, {colours}"
    if kind_of(tensor.dtype) != "f":
        return pixels, f"{note}, pixels in 0..255"
    low, high = PIXEL_RANGES[pixel_range]
    return pixels / 255 * (high - low) + low, f"{note}, --pixel-range {pixel_range}"


def _layout_of(tensor: Tensor, path: Path) -> tuple[str, dict[str, int | None]]:
    """The meaning of each axis, and the size that the tensor declares for it."""
    shape = (None,) * 4 if tensor.shape is None else tensor.shape
    layouts = _LAYOUTS.get(len(shape), []) if kind_of(tensor.dtype) in "iuf" else []
    candidates = [(layout, dict(zip(layout, shape, strict=True))) for layout in layouts]
    # Declared channels tell more than unknown ones: [?, 3, ?, ?] has its channels first.
    for layout, sizes in sorted(candidates, key=lambda pair: pair[1].get("c", 1) is None):
        is_one_image = sizes.get("n") in (1, None) and sizes.get("c") in (*_MODES, None)
        is_rows_of_features = layout == "hw" and sizes["h"] in (1, None) and sizes["w"]
        if is_one_image and not is_rows_of_features:
            return layout, sizes
    raise FeedError(f"'{path}' is an image, but '{tensor.name}' is {tensor.type}, which is none.")


def _upright(path: Path) -> Image:
    import PIL.Image
    import PIL.ImageOps

    try:
        with PIL.Image.open(path) as stored:
            image = PIL.ImageOps.exif_transpose(stored)
    except PIL.UnidentifiedImageError:
        raise FormatError(f"'{path}' is no image, and not named .npy, .npz or .json.") from None
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise FormatError(f"Cannot read '{path}': {error}.") from None
    if image.mode in ("I", "F"):
        raise FormatError(f"'{path}' has 32-bit pixels of no fixed range. Save them as .npy.")
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip them at 255
        return PIL.Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    return image


def _in_mode(image: Image, mode: str) -> Image:
    """Where the model takes no transparency, the image lies on white."""
    import PIL.Image

    if mode != "RGBA" and image.has_transparency_data:
        paper = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert(mode)
