"""Functions that reshape, join, split, transpose, repeat and pad tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from headrace.errors import GraphError, ShapeError
from headrace.ir.dtypes import INT64, STRING
from headrace.ir.op import Checker
from headrace.ops.elementwise.family import Cast
from headrace.ops.indexing.slice import FAR, Slice
from headrace.ops.operands import (
    Axes,
    Operand,
    SizesLike,
    alike,
    apply,
    apply_many,
    as_axes,
    as_tensor,
    first_tensor,
    is_tensor,
    rank_of,
)
from headrace.ops.shape.broadcast import BroadcastTo, Tile
from headrace.ops.shape.concat import Concat, Stack
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.split import Split, Unstack
from headrace.ops.shape.transpose import SwapLast, Transpose
from headrace.ops.shape.views import EnsureShape, ExpandDims, Identity, Reshape, Squeeze

if TYPE_CHECKING:
    from headrace.functional.builder import Builder
    from headrace.functional.tensor import Tensor


def identity(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Returns x unchanged, as a new tensor that can have its own name or control dependencies."""
    return apply(Identity(), x, name=name)


def ensure_shape(x: Tensor, shape: Sequence[int | None], /, *, name: str | None = None) -> Tensor:
    """Returns x with a declared shape, which each run checks. `None` allows any size."""
    return apply(EnsureShape(tuple(shape)), x, name=name)


def reshape(x: Tensor, /, shape: SizesLike, *, name: str | None = None) -> Tensor:
    """Returns the elements of x in another shape. Dimensions may be tensors, and one may be -1."""
    return apply(Reshape(), x, size_operand(first_tensor(x).graph, shape), name=name)


def expand_dims(x: Tensor, /, axis: Axes = 0, *, name: str | None = None) -> Tensor:
    """Inserts axes of size 1 at the given positions of the result."""
    return apply(ExpandDims(as_axes(axis)), x, name=name)


def squeeze(x: Tensor, /, axis: Axes | None = None, *, name: str | None = None) -> Tensor:
    """Removes the given axes of size 1, or by default all axes of size 1."""
    return apply(Squeeze(None if axis is None else as_axes(axis)), x, name=name)


def concat(parts: Sequence[Operand], /, *, axis: int = 0, name: str | None = None) -> Tensor:
    """Concatenates tensors along an existing axis."""
    return apply(Concat(axis), *alike(*parts), name=name)


def stack(parts: Sequence[Operand], /, *, axis: int = 0, name: str | None = None) -> Tensor:
    """Stacks tensors of the same shape along a new axis."""
    return apply(Stack(axis), *alike(*parts), name=name)


def permute_dims(x: Tensor, /, axes: Sequence[int], *, name: str | None = None) -> Tensor:
    """Transposes x, so that its axes are in the given order."""
    order = as_axes(axes)
    positive = tuple(axis + len(order) if -len(order) <= axis < 0 else axis for axis in order)
    return apply(Transpose(positive), x, name=name)


def matrix_transpose(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Swaps the last two axes of x."""
    return apply(SwapLast(), x, name=name)


def moveaxis(x: Tensor, source: Axes, destination: Axes, /, *, name: str | None = None) -> Tensor:
    """Moves some axes to new positions. The other axes keep their order."""
    check, rank = Checker(), rank_of(x, "moveaxis")
    moved, places = (check.axes(as_axes(axes), rank) for axes in (source, destination))
    check.equal(len(moved), len(places), lambda: "Each axis that moves needs one destination.")
    order = [axis for axis in range(rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order, name=name)


def channels_last(x: Tensor, space: int | None = None) -> Tensor:
    """From NCHW to NHWC, with `space` spatial axes or as many as x has. Plans cancel the pairs."""
    return moveaxis(x, 1, -1) if space is None else permute_dims(x, [0, *range(2, space + 2), 1])


def channels_first(x: Tensor, space: int | None = None) -> Tensor:
    """The inverse of `channels_last`."""
    return moveaxis(x, -1, 1) if space is None else permute_dims(x, [0, -1, *range(1, space + 1)])


def broadcast_to(x: Tensor, /, shape: SizesLike, *, name: str | None = None) -> Tensor:
    """Broadcasts x to a shape, whose dimensions may be tensors."""
    return apply(BroadcastTo(), x, size_operand(first_tensor(x).graph, shape), name=name)


def tile(x: Tensor, repetitions: SizesLike, /, *, name: str | None = None) -> Tensor:
    """Repeats the whole of x the given number of times along each axis."""
    return apply(Tile(), x, size_operand(first_tensor(x).graph, repetitions), name=name)


def pad(
    x: Tensor,
    /,
    widths: SizesLike | Sequence[Sequence[int]],
    *,
    mode: Literal["constant", "reflect", "symmetric"] = "constant",
    value: Operand | None = None,
    name: str | None = None,
) -> Tensor:
    """Pads x by a `(before, after)` pair of widths for each axis. The modes are as in NumPy."""
    if mode not in ("constant", "reflect", "symmetric"):
        raise GraphError(f"mode must be 'constant', 'reflect' or 'symmetric', not {mode!r}.")
    if value is None:
        value = b"" if first_tensor(x).dtype == STRING else False
    _, fill = alike(x, value)
    return apply(Pad(mode), x, size_operand(x.graph, widths), fill, name=name)


def flip(x: Tensor, /, *, axis: Axes | None = None, name: str | None = None) -> Tensor:
    """Reverses the order of the elements along the given axes, or along all."""
    axes = tuple(range(rank_of(x, "flip"))) if axis is None else as_axes(axis)
    starts, stops = (size_operand(x.graph, [bound] * len(axes)) for bound in (FAR, -FAR))
    return apply(Slice(axes, (-1,) * len(axes)), x, starts, stops, name=name)


def split(
    x: Tensor, parts: SizesLike, /, *, axis: int = 0, name: str | None = None
) -> tuple[Tensor, ...]:
    """Splits x into a number of equal parts, or by a list of sizes, one of which may be -1."""
    if isinstance(parts, int | np.integer):
        if parts < 1:
            raise GraphError(f"Cannot split '{x.name}' into {parts} parts.")
        return apply_many(Split(axis, int(parts)), x, name=name)
    lengths = size_operand(first_tensor(x).graph, parts)
    if not lengths.type.static_count:
        raise GraphError(f"The number of parts must be known, but the sizes are {lengths.type}.")
    return apply_many(Split(axis, lengths.type.static_count), x, lengths, name=name)


def unstack(x: Tensor, /, *, axis: int = 0, name: str | None = None) -> tuple[Tensor, ...]:
    """Splits x into its slices along an axis of known size, and removes that axis."""
    shape: Sequence[int | None] = x.shape or ()
    count = shape[Checker().axis(axis, rank_of(x, "unstack"))]
    if count is None:
        raise ShapeError(f"Cannot unstack '{x.name}': the size of axis {axis} is unknown.")
    return apply_many(Unstack(axis, count), x, name=name)


def size_operand(graph: Builder, sizes: SizesLike) -> Tensor:
    """An integer tensor from a tensor, from numbers, or from a list that mixes both."""
    if not isinstance(sizes, list | tuple):
        return as_tensor(graph, sizes, INT64)  # type: ignore[arg-type]
    if any(size is None for size in sizes):
        raise GraphError(
            f"The sizes {list(sizes)} hold None. For a size that is known only in a run, "
            "give -1 where that is allowed, or an element of hr.shape(x)."
        )
    if not any(map(is_tensor, sizes)):
        return as_tensor(graph, sizes, INT64)
    return stack([_widened(size) if is_tensor(size) else size for size in sizes])


def _widened(size: Tensor) -> Tensor:
    if size.dtype.kind not in "iu":
        raise GraphError(f"'{size.name}' is {size.type}, but sizes and positions are integers.")
    return size if size.dtype == INT64 else apply(Cast(INT64), size)
