"""An image file as the feed of a command."""

from __future__ import annotations

from pathlib import Path

from headrace.analysis.constants import quantization_of
from headrace.data.pictures import MODES, layouts_of, pixels_of, upright
from headrace.data.scalings import BYTES, SCALINGS, as_levels, unknown_range
from headrace.errors import FeedError
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array, kind_of

ANY_RANGE = "0..1"  # for commands that only time, compile or convert


def read_image(path: Path, tensor: Tensor, pixel_range: str | None) -> tuple[Array, str]:
    """The feed for `tensor`, and a line that says how it was made."""
    from headrace.train.transfer.pixel_range import own_range  # late, as few commands need it

    if path.is_dir():
        raise FeedError(
            f"'{path}' is a folder. Give one image, or score the whole folder with hr.predict."
        )
    stated = quantization_of(tensor)
    takes_reals = kind_of(tensor.dtype) == "f" or stated is not None
    image = upright(
        path,
        for_floats=takes_reals,
        if_no_image=", and its name does not end in .npy, .npz or .json",
    )
    layouts = [layout for layout in layouts_of(tensor.shape) if layout.batch in (1, None)]
    if not layouts or kind_of(tensor.dtype) not in "iuf":
        raise FeedError(
            f"'{path}' is an image, but '{tensor.name}' is {tensor.type}, which cannot hold one."
        )
    fitted = pixels_of(image, layouts[0])
    height, width, channels = fitted.shape
    pixels = layouts[0].arranged(fitted[None])

    resized = f" resized to {width}x{height}" if (width, height) != image.size else ""
    colours = "grey" if channels == 1 else MODES[channels]
    note = f"{path} feeds '{tensor.name}': {image.width}x{image.height}{resized}, {colours}"
    if not takes_reals:
        return pixels, f"{note}, pixels in {BYTES}"
    if not (chosen := SCALINGS[pixel_range] if pixel_range else own_range(tensor, pixels.shape)):
        raise unknown_range(f"'{tensor.name}'")
    source = f"--pixel-range {chosen}" if pixel_range else f"pixels in {chosen} (detected)"
    pixels = layouts[0].arranged(chosen.applied(fitted)[None])
    if stated:
        return as_levels(pixels, *stated), f"{note}, {source}, quantised to {tensor.dtype}"
    return pixels, f"{note}, {source}"
