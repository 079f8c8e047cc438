"""The nodes from an image of any size, in bytes, to what a backbone takes."""

from __future__ import annotations

import math
from typing import NamedTuple

from headrace.data.pictures import MODES, ImageLayout, layouts_of
from headrace.data.scalings import BYTES, SCALINGS, Scaling
from headrace.errors import ShapeError
from headrace.functional import image
from headrace.functional.array import maths
from headrace.functional.array.manipulation import ensure_shape, flip, permute_dims, reshape
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, kind_of
from headrace.ir.traversal import reachable
from headrace.model import Graph
from headrace.train.transfer.pixel_range import own_range

USUAL_SIZE = 224, 224


class Pixels(NamedTuple):
    """How a backbone takes images. `axes` is "nf" if it takes each as one flat row."""

    axes: str
    size: tuple[int, int]
    channels: int
    range: Scaling
    size_note: str
    range_note: str | None
    """Where the range comes from. Without a note it is still to be measured."""

    def __str__(self) -> str:
        (height, width), colours = self.size, MODES[self.channels].replace("L", "grey")
        return (
            f"images: {colours}, resized to {width}x{height} ({self.size_note})\n"
            f"pixels: {self.range} ({self.range_note})"
        )

    def scaled(self, graph: Graph) -> Tensor:
        """Adds the input 'image', and gives it resized and in the range."""
        x = graph.placeholder("image", "uint8", ["batch", None, None, self.channels])
        zero, unit, blue_first = self.range
        with graph.scope("prepare"):
            x = image.resize(x.astype(FLOAT32), self.size, antialias=True)
            x = ensure_shape(x, [None, *self.size, self.channels])
            return ((flip(x, axis=-1) if blue_first else x) - list(zero)) / list(unit)

    def arranged(self, x: Tensor, target: Tensor) -> Tensor:
        """Scaled images in the form of the backbone's input `target`."""
        with x.graph.scope("prepare"):
            if self.axes == "nchw":
                x = permute_dims(x, [0, 3, 1, 2])
            elif self.axes != "nhwc":
                flat = [math.prod(self.size) * self.channels]
                x = reshape(x, [-1, *(flat if self.axes == "nf" else self.size)])
            return (x if kind_of(target.dtype) == "f" else maths.round(x)).astype(target.dtype)


def pixels_for(backbone: Graph, size: tuple[int, int] | None, range: str | None) -> Pixels:
    """What is not given is read from the backbone, as far as that tells it."""
    (x,) = backbone.inputs.values()
    found = _layout_of(x, size)
    if size and (found.height or size[0], found.width or size[1]) != size:
        raise ShapeError(f"'{x.name}' is {x.type}, so --size cannot be {size[1]}x{size[0]}.")
    declared = size or _own_size(x, found)
    size_note = "given" if size else "from the model" if declared else "assumed; see --size"
    size = declared or (found.height or USUAL_SIZE[0], found.width or USUAL_SIZE[1])
    rows, channels = found.batch or 1, found.channels or 3
    sizes = dict(zip("nhwcf", (rows, *size, channels, math.prod(size) * channels), strict=True))
    chosen = SCALINGS[range] if range else own_range(x, [sizes[axis] for axis in found.axes])
    if chosen is None:
        return Pixels(found.axes, size, channels, SCALINGS[BYTES], size_note, None)
    range_note = "given" if range else "from the model"
    if not chosen.fits(channels) or (kind_of(x.dtype) != "f" and chosen != SCALINGS[BYTES]):
        raise ShapeError(f"'{x.name}' is {x.type}, which takes no pixels in the range {chosen}.")
    return Pixels(found.axes, size, channels, chosen, size_note, range_note)


def _layout_of(x: Tensor, size: tuple[int, int] | None) -> ImageLayout:
    if kind_of(x.dtype) in "iuf":
        for found in layouts_of(x.shape):
            if "n" in found.axes:
                return found
        if x.shape and len(x.shape) == 2 and (count := x.shape[1]):
            for channels in MODES:
                height, width = size or (math.isqrt(count // channels),) * 2
                if height * width * channels == count:
                    return ImageLayout("nf", x.shape[0], height, width, channels)
    raise ShapeError(
        f"The data is images, but the input '{x.name}' is {x.type}, not a batch of images. "
        "If a later tensor is, name it with --input."
    )


def _own_size(x: Tensor, found: ImageLayout) -> tuple[int, int] | None:
    """That which the input declares, or to which the model itself brings it first."""
    if found.height and found.width:
        return found.height, found.width
    for node in reachable([x.producer], lambda node: (r for y in node.outputs for r in y.readers)):
        for y in node.outputs:
            sizes = dict(zip(found.axes, y.shape or (), strict=False))
            height, width = sizes.get("h") or 0, sizes.get("w") or 0
            if y.ndim == len(found.axes) and sizes["n"] == found.batch and min(height, width) > 1:
                return (height, width) if sizes.get("c", 1) == found.channels else None
    return None
