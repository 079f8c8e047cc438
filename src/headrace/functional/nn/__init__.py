"""`hr.nn`: what neural networks are made of. Channels come last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from headrace.errors import GraphError
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    expand_dims,
    identity,
    moveaxis,
    pad,
    reshape,
    stack,
)
from headrace.functional.array.maths import sigmoid, tanh
from headrace.functional.nn import patches
from headrace.functional.nn.recurrent import gru_step, lstm_step
from headrace.ir.dtypes import INT64
from headrace.ops.conv.convolution import Conv, DepthwiseConv, backward_data
from headrace.ops.conv.pooling import Pool
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.operands import Axes, Operand, alike, apply, as_axes, rank_of
from headrace.ops.reduce.softmax import Softmax

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor

__all__ = [
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "depthwise_conv",
    "dilate",
    "elu",
    "extract_patches",
    "gelu",
    "gru_cell",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log_softmax",
    "lstm_cell",
    "max_pool",
    "max_pool_with_argmax",
    "one_hot",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "tanh",
]

PerAxis: TypeAlias = int | Sequence[int]
PaddingLike: TypeAlias = Literal["same", "valid"] | Sequence[Sequence[int]]

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(x: Tensor, *, name: str | None = None) -> Tensor:
    return maths.maximum(0, x, name=name)  # in this order, the gradient at 0 is 0


def relu6(x: Tensor, *, name: str | None = None) -> Tensor:
    return maths.minimum(6, relu(x), name=name)


def leaky_relu(x: Tensor, slope: Operand = 0.2, *, name: str | None = None) -> Tensor:
    """x where it is positive, else slope * x. With a variable for the slope, this is PReLU."""
    return maths.where(x > 0, x, x * slope, name=name)


def elu(x: Tensor, alpha: float = 1.0, *, name: str | None = None) -> Tensor:
    return maths.where(x > 0, x, maths.expm1(maths.minimum(x, 0)) * alpha, name=name)


def selu(x: Tensor, *, name: str | None = None) -> Tensor:
    # Not `elu`: at 0, TensorFlow gives the gradient of the linear side.
    curved = maths.expm1(maths.minimum(x, 0)) * SELU_ALPHA
    return maths.multiply(maths.where(x < 0, curved, x), SELU_SCALE, name=name)


def silu(x: Tensor, *, name: str | None = None) -> Tensor:
    """x * sigmoid(x), also called swish."""
    return maths.multiply(x, sigmoid(x), name=name)


def gelu(x: Tensor, *, approximate: bool = False, name: str | None = None) -> Tensor:
    if approximate:
        step = tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        step = maths.erf(x * math.sqrt(0.5))
    return maths.multiply(x * 0.5, step + 1, name=name)


def softplus(x: Tensor, *, name: str | None = None) -> Tensor:
    # Not -abs(x), whose gradient at 0 would cancel that of the whole.
    return maths.add(relu(x), maths.log1p(maths.exp(maths.where(x > 0, -x, x))), name=name)


def softsign(x: Tensor, *, name: str | None = None) -> Tensor:
    return maths.divide(x, abs(x) + 1, name=name)


def softmax(x: Tensor, axis: int = -1, *, name: str | None = None) -> Tensor:
    if axis == -1 or axis + 1 == x.ndim:
        return apply(Softmax(), x, name=name)
    powers = maths.exp(x - reductions.max(x, axis, keepdims=True))
    return maths.divide(powers, reductions.sum(powers, axis, keepdims=True), name=name)


def log_softmax(x: Tensor, axis: int = -1, *, name: str | None = None) -> Tensor:
    shifted = x - reductions.max(x, axis, keepdims=True)
    total = reductions.sum(maths.exp(shifted), axis, keepdims=True)
    return maths.subtract(shifted, maths.log(total), name=name)


def one_hot(
    indices: Tensor,
    depth: int | Tensor,
    *,
    on: Operand = 1.0,
    off: Operand = 0.0,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """`on` at each index along a new axis, `off` elsewhere. An index out of range has no `on`."""
    _, count = alike(indices := maths.astype(indices, INT64), depth)
    hit = maths.equal(expand_dims(indices, -1), maths.astype(creation.arange(count), INT64))
    return maths.where(hit if axis == -1 else moveaxis(hit, -1, axis), on, off, name=name)


def linear(
    x: Tensor, weights: Operand, bias: Operand | None = None, *, name: str | None = None
) -> Tensor:
    """x @ weights + bias."""
    return maths.add(x @ weights, 0 if bias is None else bias, name=name)


def batch_norm(
    x: Tensor,
    mean: Operand,
    variance: Operand,
    *,
    scale: Operand = 1,
    offset: Operand = 0,
    epsilon: float = 1e-3,
    name: str | None = None,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, with the statistics given."""
    x, mean, variance, scale, offset = alike(x, mean, variance, scale, offset)
    return maths.add((x - mean) * (scale / maths.sqrt(variance + epsilon)), offset, name=name)


def layer_norm(
    x: Tensor,
    *,
    axis: Axes = -1,
    scale: Operand = 1,
    offset: Operand = 0,
    epsilon: float = 1e-3,
    name: str | None = None,
) -> Tensor:
    """x normalised by its own mean and variance along some axes."""
    mean, variance = reductions.mean(x, axis, keepdims=True), reductions.var(x, axis, keepdims=True)
    return batch_norm(x, mean, variance, scale=scale, offset=offset, epsilon=epsilon, name=name)


def local_response_norm(
    x: Tensor,
    *,
    radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """x / (bias + alpha * s) ** beta, where s sums the squares of the channels within `radius`."""
    sizes, window = creation.shape(x, dtype=INT64), 2 * radius + 1
    # The channels become the one axis of a space, over which a pool can slide.
    rows = reshape(x * x, (reductions.prod(sizes[:-1]), sizes[-1], 1))
    means = avg_pool(pad(rows, [(0, 0), (radius, radius), (0, 0)]), window, strides=1)
    return maths.multiply(x, (reshape(means, sizes) * (alpha * window) + bias) ** -beta, name=name)


def lstm_cell(
    x: Tensor, state: Sequence[Tensor], weights: Operand, bias: Operand = 0
) -> tuple[Tensor, Tensor]:
    """The next (hidden, cell). `weights` takes x and hidden, joined, to the gates i, f, c and o."""
    hidden, cell = state
    step = lstm_step(concat([x, hidden], axis=-1) @ weights + bias, cell, "ifco")
    return step.hidden, step.cell


def gru_cell(x: Tensor, hidden: Tensor, weights: Operand, bias: Operand = 0) -> Tensor:
    """The next hidden. `weights` takes x and hidden, joined, to reset, update and candidate.

    The reset applies before the candidate's product.
    """
    _, weights, bias = alike(x, weights, bias)
    cut = creation.shape(hidden)[-1] * 2
    both = [weights, broadcast_to(bias, creation.shape(weights)[-1:])]
    return gru_step(x, hidden, *([w[..., :cut], w[..., cut:]] for w in both)).hidden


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
