"""Functions that decode and encode image files."""

from __future__ import annotations

from numpy.typing import DTypeLike

from headrace.functional.array.manipulation import reshape
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, INT64, STRING, as_dtype
from headrace.ops.image.codecs import UINT8, DecodeImage, EncodeImage, ImageFormat
from headrace.ops.indexing.gather import Gather
from headrace.ops.indexing.slice import Slice
from headrace.ops.lists.access import ListRead
from headrace.ops.operands import Operand, apply, as_tensor, first_tensor, require_choice
from headrace.ops.shape.split import Unstack


def place_in_batch(text: Tensor) -> Tensor:
    """The index by which a string, or what it was made from, was picked from several; or -1."""
    while (node := text.producer).inputs and node.inputs[0].dtype == STRING and not node.bodies:
        if isinstance(node.op, Unstack):
            return text.graph.constant(text.index, INT64)
        picks = isinstance(node.op, ListRead | Gather | Slice)
        if picks and node.inputs[1].type.static_count == 1:
            return reshape(node.inputs[1], [])
        text = node.inputs[0]
    return text.graph.constant(-1, INT64)


def decode(
    contents: Tensor, *, channels: int | None = 3, dtype: DTypeLike = UINT8, name: str | None = None
) -> Tensor:
    """Decodes a JPEG, PNG, GIF, BMP or WebP file into pixels.

    Args:
        contents: The bytes of the file, as a scalar string.
        channels: The number of channels in the result. `None` uses the file's own number.
        dtype: uint8, uint16, or float32 for values from 0 to 1.
        name: A name for the result's node.

    Returns:
        A tensor of shape `[height, width, channels]`.

    Example:
        >>> from pathlib import Path
        >>> g = hr.Graph()
        >>> file = g.placeholder("file", "string", [])
        >>> png = Path("examples/digits/sample.png").read_bytes()
        >>> g.run({file: png}, hr.image.decode(file, channels=1)).shape
        (8, 8, 1)
    """
    op = DecodeImage(channels or 0, as_dtype(dtype))
    return apply(op, contents, place_in_batch(first_tensor(contents)), name=name)


def encode(
    x: Tensor, format: ImageFormat = "png", *, quality: Operand = 95, name: str | None = None
) -> Tensor:
    """Encodes uint8 images of shape `[..., height, width, channels]` as PNG or JPEG files."""
    require_choice(format, ImageFormat)
    level = as_tensor(first_tensor(x).graph, quality, INT32)
    return apply(EncodeImage(format), x, level, name=name)
