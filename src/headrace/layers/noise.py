"""Dropout, noise and activity regularisation: layers that act in training only."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from headrace.errors import GraphError
from headrace.functional import random
from headrace.functional.array import maths
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import size_operand
from headrace.functional.nn.activations import SELU_ALPHA, SELU_SCALE
from headrace.functional.tensor import Tensor
from headrace.layers.axes import is_channels_first, rank, size
from headrace.layers.convolution import in_all_ranks
from headrace.layers.registry import layer
from headrace.layers.site import Masks, Site, penalized

# What selu gives for a very negative input.
_SATURATED = -SELU_ALPHA * SELU_SCALE


def in_training(site: Site, x: Tensor, change: Callable[[], Tensor]) -> Tensor:
    y: Tensor = site.by_mode(change, lambda: x)
    return y


@layer("Dropout", masks=Masks.KEEP)
def dropout(
    site: Site,
    x: Tensor,
    rate: float,
    *,
    noise_shape: Sequence[int | None] | None = None,
    seed: int | None = None,
) -> Tensor:
    """In training, sets random elements to zero and scales the rest by `1 / (1 - rate)`.

    Args:
        x: The input.
        rate: The probability that an element is dropped.
        noise_shape: The shape of the random mask, which is broadcast to x. None stands for the
            size of x in that dimension.
        seed: A seed for this layer's random numbers.

    Returns:
        A tensor with the shape of x. At inference it equals x.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.layers.dropout(g.constant([1.0] * 100), 0.5)
        >>> np.unique(g.run({}, y, training=True)).tolist()
        [0.0, 2.0]
    """
    return site.dropped(x, _rate(rate), seed, _draws(x, noise_shape))


@layer(*in_all_ranks("SpatialDropout{}"), masks=Masks.KEEP)
def spatial_dropout(
    site: Site,
    x: Tensor,
    rate: float,
    *,
    data_format: str = "channels_last",
    seed: int | None = None,
) -> Tensor:
    """In training, drops whole channels instead of single elements."""
    space = [1] * (rank(x) - 2)
    draws = [None, None, *space] if is_channels_first(data_format) else [None, *space, None]
    return site.dropped(x, _rate(rate), seed, _draws(x, draws))


@layer("GaussianNoise", masks=Masks.KEEP)
def gaussian_noise(site: Site, x: Tensor, stddev: float, *, seed: int | None = None) -> Tensor:
    """In training, adds Gaussian noise with mean 0 and standard deviation `stddev`."""
    return in_training(site, x, lambda: x + _normal(x, 0, stddev, seed))


@layer("GaussianDropout", masks=Masks.KEEP)
def gaussian_dropout(site: Site, x: Tensor, rate: float, *, seed: int | None = None) -> Tensor:
    """In training, multiplies by Gaussian noise with mean 1 and variance `rate / (1 - rate)`."""
    if _rate(rate) in (0, 1):
        return x
    return in_training(site, x, lambda: x * _normal(x, 1, math.sqrt(rate / (1 - rate)), seed))


@layer("AlphaDropout", masks=Masks.KEEP)
def alpha_dropout(
    site: Site,
    x: Tensor,
    rate: float,
    *,
    noise_shape: Sequence[int | None] | None = None,
    seed: int | None = None,
) -> Tensor:
    """In training, applies the dropout for SELU networks, which keeps mean 0 and variance 1."""
    if _rate(rate) in (0, 1):
        return x

    def thinned() -> Tensor:
        kept = random.uniform(_draws(x, noise_shape), seed=seed) >= rate
        gain = 1 / math.sqrt((1 - rate) * (1 + rate * _SATURATED**2))
        return (maths.where(kept, x, _SATURATED) - _SATURATED * rate) * gain

    return in_training(site, x, thinned)


@layer("ActivityRegularization", masks=Masks.KEEP)
def activity_regularization(site: Site, x: Tensor, *, l1: float = 0.0, l2: float = 0.0) -> Tensor:
    """Returns x unchanged, and adds a penalty on it to the loss of `hr.fit`.

    The penalty is `l1 * sum(abs(x)) + l2 * sum(x ** 2)`, divided by the batch size.
    """
    return penalized(x, {"class": "L1L2", "config": {"l1": l1, "l2": l2}}, site.dialect)


def _rate(rate: float) -> float:
    if not 0 <= rate <= 1:
        raise GraphError(f"The rate of dropout must be from 0 to 1, not {rate}.")
    return rate


def _draws(x: Tensor, noise_shape: Sequence[int | None] | None) -> Tensor:
    """The shape of the noise. None stands for x's own size."""
    if noise_shape is None:
        return shape(x)
    given = enumerate(noise_shape, -len(noise_shape))
    return size_operand(x.graph, [size(x, axis) if n is None else n for axis, n in given])


def _normal(x: Tensor, mean: float, stddev: float, seed: int | None) -> Tensor:
    return random.normal(shape(x), mean, stddev, dtype=x.dtype, seed=seed)
