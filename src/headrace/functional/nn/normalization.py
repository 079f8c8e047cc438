"""Batch, layer and local response normalisation."""

from __future__ import annotations

from headrace.errors import GraphError
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import pad, reshape
from headrace.functional.nn.windows import avg_pool
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.operands import Axes, Operand, alike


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
    """Normalises x with a given mean and variance.

    This function does not compute or update the statistics. `hr.layers.batch_normalization` does.

    Args:
        x: The tensor to normalise.
        mean: The mean, which broadcasts with x.
        variance: The variance, which broadcasts with x.
        scale: The factor to apply after normalising, often called gamma.
        offset: The value to add last, often called beta.
        epsilon: A small number that is added to the variance.
        name: A name for the result's node.

    Returns:
        `(x - mean) / sqrt(variance + epsilon) * scale + offset`.

    Example:
        >>> g = hr.Graph()
        >>> g.run({}, hr.nn.batch_norm(g.constant([1.0, 5.0]), 3, 4, epsilon=0)).tolist()
        [-1.0, 1.0]
    """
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
    """Normalises x with its own mean and variance along some axes.

    Args:
        x: The tensor to normalise.
        axis: The axis or axes over which the statistics are computed.
        scale: The factor to apply after normalising, often called gamma.
        offset: The value to add last, often called beta.
        epsilon: A small number that is added to the variance.
        name: A name for the result's node.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> g.run({}, hr.nn.layer_norm(g.constant([[1.0, 5.0]]), epsilon=0)).tolist()
        [[-1.0, 1.0]]
    """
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
    """Normalises each channel by its neighbouring channels, as in AlexNet.

    The result is `x / (bias + alpha * s) ** beta`, where `s` is the sum of the squares of the
    channels within `radius`.
    """
    if radius < 0:
        raise GraphError(f"radius must be at least 0, not {radius!r}.")
    if x.shape and (channels := x.shape[-1]) is not None:
        radius = min(radius, channels)  # a wider window only adds zeros
    sizes, window = creation.shape(x, dtype=INT64), 2 * radius + 1
    # The channels become the one axis of a space, over which a pool can slide.
    rows = reshape(x * x, (reductions.prod(sizes[:-1]), sizes[-1], 1))
    means = avg_pool(pad(rows, [(0, 0), (radius, radius), (0, 0)]), window, strides=1)
    return maths.multiply(x, (reshape(means, sizes) * (alpha * window) + bias) ** -beta, name=name)
