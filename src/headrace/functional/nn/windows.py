"""Sliding-window functions over [batch, *space, channels]: convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from headrace.errors import GraphError
from headrace.functional.array import creation
from headrace.functional.array.manipulation import identity, reshape, stack
from headrace.functional.nn import patches
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.conv.convolution import Conv, DepthwiseConv, backward_data
from headrace.ops.conv.pooling import Pool
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.operands import Operand, alike, apply, as_axes, rank_of

PerAxis: TypeAlias = int | Sequence[int]
PaddingLike: TypeAlias = Literal["same", "valid"] | Sequence[Sequence[int]]


def conv(
    x: Tensor,
    filter: Operand,
    *,
    strides: PerAxis = 1,
    padding: PaddingLike = "valid",
    dilations: PerAxis = 1,
    groups: int = 1,
    name: str | None = None,
) -> Tensor:
    """Convolves [batch, *space, channels] with [*window, channels / groups, outputs].

    `padding` is "valid", "same", or a pair (before, after) for each axis of the space.
    """
    x, filter = alike(x, filter)
    return apply(_conv(x, filter, strides, padding, dilations, groups), x, filter, name=name)


def _conv(
    x: Tensor, filter: Tensor, strides: PerAxis, padding: PaddingLike, gaps: PerAxis, groups: int
) -> Conv:
    if groups < 1:
        raise GraphError(f"groups must be positive, not {groups}.")
    return Conv(_sliding(_space_rank(filter, x), strides, padding, gaps), groups)


def depthwise_conv(
    x: Tensor,
    filter: Operand,
    *,
    strides: PerAxis = 1,
    padding: PaddingLike = "valid",
    dilations: PerAxis = 1,
    name: str | None = None,
) -> Tensor:
    """Convolves each channel by itself. The filter is [*window, channels, multiplier]."""
    x, filter = alike(x, filter)
    moves = _sliding(_space_rank(filter, x), strides, padding, dilations)
    return apply(DepthwiseConv(moves), x, filter, name=name)


def conv_transpose(
    x: Tensor,
    filter: Operand,
    *,
    strides: PerAxis = 1,
    padding: PaddingLike = "valid",
    dilations: PerAxis = 1,
    groups: int = 1,
    size: Sequence[int | Tensor] | None = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv` with these options. Its filter is [*window, outputs / groups, x's].

    Strides map several sizes to that of x. `size` picks one for each axis of the space; by default
    it is stride * size for "same", and otherwise the smallest.
    """
    x, filter = alike(x, filter)
    forward = _conv(x, filter, strides, padding, dilations, groups)
    moves = forward.sliding
    given, window = (creation.shape(z, dtype=INT64) for z in (x, filter))

    def length(i: int) -> Tensor:
        if size is not None:
            return alike(given, size[i])[1].astype(INT64)
        if moves.padding == "same":
            return given[i + 1] * moves.strides[i]
        reach = (given[i + 1] - 1) * moves.strides[i] + (window[i] - 1) * moves.dilations[i] + 1
        return reach - sum(moves.padding[i])

    if size is not None and len(size) != moves.rank:
        raise GraphError(f"size needs an entry for each of {moves.rank} axes, not {len(size)}.")
    shape = stack([given[0], *map(length, range(moves.rank)), window[moves.rank] * groups])
    return backward_data(forward, x, filter, shape, name)


def max_pool(
    x: Tensor,
    window: PerAxis,
    *,
    strides: PerAxis | None = None,
    padding: PaddingLike = "valid",
    name: str | None = None,
) -> Tensor:
    """The largest value in each window. By default windows do not overlap."""
    return apply(_pool("max_pool", x, window, strides, padding), x, name=name)


def avg_pool(
    x: Tensor,
    window: PerAxis,
    *,
    strides: PerAxis | None = None,
    padding: PaddingLike = "valid",
    name: str | None = None,
) -> Tensor:
    """The mean of each window, not counting padding. By default windows do not overlap."""
    return apply(_pool("avg_pool", x, window, strides, padding), x, name=name)


def max_pool_with_argmax(
    x: Tensor, window: PerAxis, *, strides: PerAxis | None = None, padding: PaddingLike = "valid"
) -> tuple[Tensor, Tensor]:
    """`max_pool`, and the first place of each result, counted through its example's elements."""
    pool = _pool("max_pool", x, window, strides, padding)
    largest = apply(pool, x)
    return largest, patches.places_of(largest, x, pool.window, pool.sliding)


def extract_patches(
    x: Tensor,
    window: PerAxis,
    *,
    strides: PerAxis | None = None,
    padding: PaddingLike = "valid",
    dilations: PerAxis = 1,
    name: str | None = None,
) -> Tensor:
    """Each window's elements as the channels of one pixel. By default windows do not overlap."""
    rank = _space_rank(x) if isinstance(window, int) else len(window)
    moves = _sliding(rank, window if strides is None else strides, padding, dilations)
    parts = patches.patches(x, _per_axis("window", window, rank), moves, 0)
    *outer, places, channels = creation.shape(parts, dtype=INT64)
    return reshape(parts, [*outer, places * channels], name=name)


def dilate(
    x: Tensor,
    filter: Operand,
    *,
    strides: PerAxis = 1,
    padding: PaddingLike = "valid",
    dilations: PerAxis = 1,
    name: str | None = None,
) -> Tensor:
    """Morphological dilation: the largest of x + filter, which is [*window, channels]."""
    x, filter = alike(x, filter)
    moves = _sliding(_space_rank(x), strides, padding, dilations)
    return identity(patches.dilated(x, filter, moves), name=name)


def _pool(
    kind: Literal["max_pool", "avg_pool"],
    x: Tensor,
    window: PerAxis,
    strides: PerAxis | None,
    padding: PaddingLike,
) -> Pool:
    rank = _space_rank(x) if isinstance(window, int) else len(window)
    moves = _sliding(rank, window if strides is None else strides, padding, 1)
    return Pool(kind, _per_axis("window", window, rank), moves)


def _space_rank(*tensors: Tensor) -> int:
    telling = next((tensor for tensor in tensors if tensor.ndim is not None), tensors[0])
    return max(rank_of(telling, "a sliding window") - 2, 1)


def _per_axis(what: str, given: PerAxis, rank: int) -> tuple[int, ...]:
    values = (given,) * rank if isinstance(given, int) else as_axes(given)
    if len(values) != rank or min(values) < 1:
        raise GraphError(f"{what} must be one positive number or {rank} of them, not {given}.")
    return values


def _sliding(
    rank: int, strides: PerAxis, padding: PaddingLike, dilations: PerAxis
) -> WindowAttributes:
    steps, gaps = _per_axis("strides", strides, rank), _per_axis("dilations", dilations, rank)
    if padding == "same":
        return WindowAttributes(steps, gaps, "same")
    given = [(0, 0)] * rank if padding == "valid" else padding
    pairs = [as_axes(pair) for pair in given] if isinstance(given, list | tuple) else []
    if len(pairs) != rank or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise GraphError(
            f"padding must be 'same', 'valid' or {rank} pairs (before, after), not {padding!r}."
        )
    return WindowAttributes(steps, gaps, tuple((pair[0], pair[1]) for pair in pairs))
