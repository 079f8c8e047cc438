"""An image file as the feed of a command."""

from __future__ import annotations

from pathlib import Path

from headrace.data.pictures import MODES, layouts_of, pixels_of, scaled, upright
from headrace.errors import FeedError
from headrace.graph.dtypes import Array, kind_of
from headrace.ops.tensor import Tensor

PIXEL_RANGES = {"0..1": (0, 1), "-1..1": (-1, 1), "0..255": (0, 255)}


def read_image(path: Path, tensor: Tensor, pixel_range: str) -> tuple[Array, str]:
    """The feed for `tensor`, and a line that says how it was made."""
    image = upright(path, if_no_image=", and not named .npy, .npz or .json")
    layouts = [layout for layout in layouts_of(tensor.shape) if layout.batch in (1, None)]
    if not layouts or kind_of(tensor.dtype) not in "iuf":
        raise FeedError(
            f"'{path}' is an image, but '{tensor.name}' is {tensor.type}, which is none."
        )
    fitted = pixels_of(image, layouts[0])
    height, width, channels = fitted.shape
    pixels = layouts[0].arranged(fitted[None])

    resized = f" resized to {width}x{height}" if (width, height) != image.size else ""
    colours = "grey" if channels == 1 else MODES[channels]
    note = f"{path} feeds '{tensor.name}': {image.width}x{image.height}{resized}, {colours}"
    if kind_of(tensor.dtype) != "f":
        return pixels, f"{note}, pixels in 0..255"
    return scaled(pixels, *PIXEL_RANGES[pixel_range]), f"{note}, --pixel-range {pixel_range}"
