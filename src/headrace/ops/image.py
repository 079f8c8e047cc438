"""`hr.image`: functions over images, laid out as [batch, height, width, channels]."""

from __future__ import annotations

from typing import TYPE_CHECKING, get_args

from headrace.errors import GraphError
from headrace.ops.joining import size_operand
from headrace.ops.operands import SizesLike, apply, first_tensor
from headrace.ops.resizing import Alignment, Method, Resize

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor

__all__ = ["resize"]


def resize(
    x: Tensor,
    size: SizesLike,
    *,
    method: Method = "bilinear",
    alignment: Alignment = "half_pixel",
    name: str | None = None,
) -> Tensor:
    """The images at a new (height, width), without antialiasing.

    `alignment` says what the old and new grids share: their outer edges ("half_pixel"), their
    corner pixels ("align_corners"), or only their first pixel ("asymmetric").
    """
    for given, choices in ((method, get_args(Method)), (alignment, get_args(Alignment))):
        if given not in choices:
            raise GraphError(f"{given!r} is not one of {', '.join(map(repr, choices))}.")
    return apply(Resize(method, alignment), x, size_operand(first_tensor(x).graph, size), name=name)
