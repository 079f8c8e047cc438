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
    """Convolves a channels-last tensor with a filter, over any number of spatial axes.

    Args:
        x: A tensor of shape `[batch, *spatial, channels]`.
        filter: The weights, of shape `[*window, channels / groups, outputs]`.
        strides: The step between windows, as one number or one for each spatial axis.
        padding: `"valid"`, `"same"`, or a `(before, after)` pair for each spatial axis.
        dilations: The spacing of the window's elements, as one number or one for each spatial axis.
        groups: The number of groups into which the input and output channels are divided.
        name: A name for the result's node.

    Returns:
        A tensor of shape `[batch, *new_spatial, outputs]`.

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 32, 32, 3])
        >>> hr.nn.conv(x, np.ones((3, 3, 3, 16)), strides=2, padding="same").shape
        (None, 16, 16, 16)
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
    """Convolves each channel separately with its own filters.

    Args:
        x: A tensor of shape `[batch, *spatial, channels]`.
        filter: The weights, of shape `[*window, channels, multiplier]`.
        strides: The step between windows, as one number or one for each spatial axis.
        padding: `"valid"`, `"same"`, or a `(before, after)` pair for each spatial axis.
        dilations: The spacing of the window's elements, as one number or one for each spatial axis.
        name: A name for the result's node.

    Returns:
        A tensor of shape `[batch, *new_spatial, channels * multiplier]`.

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 32, 32, 3])
        >>> hr.nn.depthwise_conv(x, np.ones((3, 3, 3, 2))).shape
        (None, 30, 30, 6)
    """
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
    """Computes a transposed convolution, which is the input gradient of `conv`.

    Args:
        x: A tensor of shape `[batch, *spatial, channels]`.
        filter: The weights, of shape `[*window, outputs / groups, channels]`.
        strides: The strides of the forward convolution, which here enlarge the result.
        padding: The padding of the forward convolution, as for `conv`.
        dilations: The spacing of the window's elements, as one number or one for each spatial axis.
        groups: The number of groups into which the input and output channels are divided.
        size: The spatial shape of the result, since a strided convolution maps several sizes to the
            same one. The default is the input's size times the stride for `"same"`, and otherwise
            the smallest size that fits.
        name: A name for the result's node.

    Returns:
        A tensor of shape `[batch, *size, outputs]`.

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 16, 16, 8])
        >>> hr.nn.conv_transpose(x, np.ones((3, 3, 4, 8)), strides=2, padding="same").shape
        (None, 32, 32, 4)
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
    """Takes the maximum of each window, separately for each channel.

    Args:
        x: A tensor of shape `[batch, *spatial, channels]`.
        window: The window's size, as one number or one for each spatial axis.
        strides: The step between windows. It defaults to `window`, so windows do not overlap.
        padding: `"valid"`, `"same"`, or a `(before, after)` pair for each spatial axis.
        name: A name for the result's node.

    Returns:
        A tensor of shape `[batch, *new_spatial, channels]`.

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 32, 32, 3])
        >>> hr.nn.max_pool(x, 2).shape
        (None, 16, 16, 3)
    """
    return apply(_pool("max_pool", x, window, strides, padding), x, name=name)


def avg_pool(
    x: Tensor,
    window: PerAxis,
    *,
    strides: PerAxis | None = None,
    padding: PaddingLike = "valid",
    name: str | None = None,
) -> Tensor:
    """Takes the mean of each window, separately for each channel. Padding is not counted.

    Args:
        x: A tensor of shape `[batch, *spatial, channels]`.
        window: The window's size, as one number or one for each spatial axis.
        strides: The step between windows. It defaults to `window`, so windows do not overlap.
        padding: `"valid"`, `"same"`, or a `(before, after)` pair for each spatial axis.
        name: A name for the result's node.

    Returns:
        A tensor of shape `[batch, *new_spatial, channels]`.

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 32, 32, 3])
        >>> hr.nn.avg_pool(x, 3, strides=1, padding="same").shape
        (None, 32, 32, 3)
    """
    return apply(_pool("avg_pool", x, window, strides, padding), x, name=name)


def max_pool_with_argmax(
    x: Tensor, window: PerAxis, *, strides: PerAxis | None = None, padding: PaddingLike = "valid"
) -> tuple[Tensor, Tensor]:
    """Returns the result of `max_pool`, and the index of each maximum in its flattened example.

    If a window has several equal maxima, the index is that of the first.
    """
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
    """Collects the elements of each window into the channels of one output pixel.

    By default the windows do not overlap.
    """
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
    """Computes a morphological dilation, which is the maximum of `x + filter` in each window.

    The filter has the shape `[*window, channels]`.
    """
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
