"""Layers that normalise by the statistics of a batch, an example or a group of channels."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import ArrayLike

from headrace.errors import GraphError, UnsupportedError
from headrace.functional import init, nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange, full, shape
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import broadcast_to, moveaxis, reshape
from headrace.functional.effects import with_moving_average
from headrace.functional.init import Initialiser
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.layers.axes import over, placed, positive, rank, shaped_like, size, sizes, with_rank
from headrace.layers.core import channels
from headrace.layers.dialect import Dialect
from headrace.layers.registry import layer
from headrace.layers.site import Masks, Site, note
from headrace.ops.operands import Axes, Operand, as_axes, as_tensor, is_tensor


@layer(
    "BatchNormalization",
    "BatchNormalizationV1",
    "BatchNormalizationV2",
    "SyncBatchNormalization",
    masks=Masks.KEEP,
    ignoring=["fused", "renorm_momentum", "renorm_clipping"],
)
def batch_normalization(
    site: Site,
    x: Tensor,
    *,
    axis: Axes = -1,
    momentum: float = 0.99,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    renorm: bool = False,
    synchronized: bool = False,
) -> Tensor:
    """Normalises each channel with the batch's statistics in training, and moving ones otherwise.

    Each step of `hr.fit` updates `moving_mean` and `moving_variance`. A frozen layer always uses
    the moving statistics.

    Args:
        x: The input.
        axis: The channel axis, or several. Statistics are computed over all other axes.
        momentum: The fraction of the moving statistics that each update keeps.
        epsilon: A small number that is added to the variance.
        center: Whether to add the learned offset `beta`.
        scale: Whether to multiply by the learned scale `gamma`.
        renorm: Must be False. Batch renormalisation is unsupported.
        synchronized: Has no effect, except in models loaded from Keras 2.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.layers.batch_normalization(g.constant([[10.0], [30.0]]))
        >>> g.run({}, y, training=True).round().tolist()
        [[-1.0], [1.0]]
    """
    if renorm:
        raise UnsupportedError("batch renormalisation (renorm=True) is not supported.")
    given, stated = x, as_axes(axis)
    if site.mask_of(x) is None and site.steps is None:
        x, axis = with_rank(x, axis)
    axes = sorted(positive(x, axis))
    others = [i for i in range(rank(x)) if i not in axes]

    def weight(name: str, first: Initialiser, learned: bool = True) -> Tensor:
        whole = [channels(x, i) if i in axes else 1 for i in range(rank(x))]
        dims = [whole[axes[0]]] if len(axes) == 1 else whole
        variable = site.weight(name, dims, first, learned=learned)
        if not learned and _debiases(site.dialect):
            note(variable, debiased=True)
        return placed(variable, axes, x) if len(axes) == 1 else variable

    gamma = weight("gamma", init.ones()) if scale else 1
    beta = weight("beta", init.zeros()) if center else 0
    moving = (
        weight("moving_mean", init.zeros(), False),
        weight("moving_variance", init.ones(), False),
    )

    def by(mean: Tensor, variance: Tensor) -> Tensor:
        return nn.batch_norm(x, mean, variance, scale=gamma, offset=beta, epsilon=epsilon)

    def by_batch() -> Tensor:
        mean, variance = _moments(site, x, others)
        y = by(mean, variance)
        weights = [w for w in (gamma, beta) if is_tensor(w) and not site.in_frozen_model]
        if not site.trainable:
            return y
        if not synchronized:
            variance = _variance_to_keep(site, given, stated, variance, epsilon)
        for statistic, target in zip(moving, (mean, variance), strict=True):
            target, kept = _over_steps(site, target, momentum)
            y = with_moving_average(y, statistic, target, momentum=kept, weights=weights)
        return y

    # Before TensorFlow 2, freezing stops the updates, but not the use of the batch's statistics.
    if not site.trainable and not (site.dialect.multi_backend or site.dialect.tensorflow_1):
        return shaped_like(by(*moving), given)
    return shaped_like(site.by_mode(by_batch, lambda: by(*moving)), given)


@layer("LayerNormalization", masks=Masks.KEEP)
def layer_normalization(
    site: Site,
    x: Tensor,
    *,
    axis: Axes = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    rms_scaling: bool = False,
) -> Tensor:
    """Normalises each example to mean 0 and variance 1 along `axis`, then scales and shifts it.

    Args:
        x: The input.
        axis: The axis or axes to normalise over.
        epsilon: A small number that is added to the variance.
        center: Whether to add the learned offset `beta`.
        scale: Whether to multiply by the learned scale `gamma`.
        rms_scaling: Whether to compute `gamma * x / sqrt(variance + epsilon)` instead, as Keras
            does. For RMSNorm, use `rms_normalization`.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.layers.layer_normalization(g.constant([[10.0, 30.0]]))
        >>> g.run({}, y).round().tolist()
        [[-1.0, 1.0]]
    """
    given, (x, axis) = x, with_rank(x, axis)
    axes = sorted(positive(x, axis))
    gamma = _weight(site, "gamma", init.ones(), x, axes) if scale or rms_scaling else 1
    if rms_scaling:
        y = x * maths.rsqrt(reductions.var(x, axes, keepdims=True) + epsilon) * gamma
        return shaped_like(y, given)
    beta = _weight(site, "beta", init.zeros(), x, axes) if center else 0
    y = nn.layer_norm(x, axis=axes, scale=gamma, offset=beta, epsilon=epsilon)
    return shaped_like(y, given)


@layer("GroupNormalization", masks=Masks.KEEP)
def group_normalization(
    site: Site,
    x: Tensor,
    groups: int = 32,
    *,
    axis: int = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """Splits the channels into groups, and normalises each group within each example.

    Args:
        x: The input, with the batch as its first dimension.
        groups: The number of groups, which must divide the channels. -1 gives one per channel.
        axis: The channel axis.
        epsilon: A small number that is added to the variance.
        center: Whether to add the learned offset `beta`.
        scale: Whether to multiply by the learned scale `gamma`.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> features = hr.Graph().placeholder("features", "float32", [None, 7, 7, 64])
        >>> hr.layers.group_normalization(features, 8).shape
        (None, 7, 7, 64)
    """
    if site.mask_of(x) is not None and not site.dialect.keras3:
        raise UnsupportedError("a mask is not supported in Keras 2's GroupNormalization.")
    x = moveaxis(x, axis, -1)
    *outer, depth = sizes(x)
    gamma = site.weight("gamma", [channels(x)], init.ones()) if scale else None
    depth = depth if gamma is None else size(gamma, 0)  # a file tells it where x does not
    if not isinstance(depth, int) or not groups or groups < -1 or depth % groups:
        raise GraphError(f"Cannot make {groups} groups of the channels of {x.type}.")
    count = depth if groups == -1 else groups
    grouped = reshape(x, [*outer, count, depth // count])
    y = nn.layer_norm(grouped, axis=[*range(1, len(outer)), -1], epsilon=epsilon)
    y = reshape(y, [*outer, depth])
    if gamma is not None:
        y = y * gamma
    if center:
        y = y + site.weight("beta", [depth], init.zeros())
    return moveaxis(y, -1, axis)


@layer("UnitNormalization", masks=Masks.KEEP)
def unit_normalization(site: Site, x: Tensor, *, axis: Axes = -1) -> Tensor:
    """Scales x to an L2 norm of 1 along `axis`.

    Args:
        x: The input.
        axis: The axis or axes that the norm is taken over.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> g.run({}, hr.layers.unit_normalization(g.constant([[3.0, 4.0]])))
        array([[0.6, 0.8]], dtype=float32)
    """
    return unit_length(x, axis, 1e-24 if site.dialect.keras3 else 1e-12)


@layer("RMSNormalization")
def rms_normalization(site: Site, x: Tensor, *, axis: Axes = -1, epsilon: float = 1e-6) -> Tensor:
    """Divides x by its root mean square along `axis`, and multiplies by the learned `scale`.

    Args:
        x: The input.
        axis: The axis or axes to normalise over.
        epsilon: A small number that is added to the mean square.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.layers.rms_normalization(g.constant([[5.0, -5.0]]))
        >>> g.run({}, y).round().tolist()
        [[1.0, -1.0]]
    """
    axes = sorted(positive(x, axis))
    scale = _weight(site, "scale", init.ones(), x, axes)
    return x * maths.rsqrt(reductions.mean(x * x, axes, keepdims=True) + epsilon) * scale


@layer("Normalization")
def normalization(
    site: Site,
    x: Tensor,
    *,
    axis: Axes = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    invert: bool = False,
) -> Tensor:
    """Standardises features with fixed statistics: `(x - mean) / sqrt(variance)`.

    Args:
        x: The input.
        axis: The axis or axes that have a separate mean and variance for each index.
        mean, variance: The statistics. If you give neither, they are non-trainable variables of
            those names, which start at 0 and 1.
        invert: Whether to undo the standardisation instead.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.layers.normalization(g.constant([[3.0, 30.0]]), mean=[1, 10], variance=[4, 100])
        >>> g.run({}, y).tolist()
        [[1.0, 2.0]]
    """
    axes = sorted(positive(x, axis))
    kept = [channels(x, i) for i in axes]
    if mean is None and variance is None:
        statistics = [
            site.weight("mean", kept, init.zeros(), learned=False),
            site.weight("variance", kept, init.ones(), learned=False),
        ]
        site.weight("count", [], init.zeros(), learned=False)
    elif mean is None or variance is None:
        raise GraphError("Give both the mean and the variance, or neither.")
    else:
        statistics = [as_tensor(x.graph, given, x.dtype) for given in (mean, variance)]
    centre, spread = (
        placed(s, axes[-rank(s) :], x) if 0 < rank(s) <= len(axes) else s for s in statistics
    )
    deviation = maths.maximum(maths.sqrt(spread), 1e-7)
    y = centre + x * deviation if invert else (x - centre) / deviation
    return site.masked(y, site.mask_of(x) if site.dialect.keras3 else None)


def unit_length(x: Tensor, axis: Axes | None, least: float) -> Tensor:
    """x over its length, whose square counts as no less than `least`."""
    return x * maths.rsqrt(maths.maximum(reductions.sum(x * x, axis, keepdims=True), least))


def _weight(site: Site, name: str, first: Initialiser, x: Tensor, axes: Sequence[int]) -> Tensor:
    weight = site.weight(name, [channels(x, axis) for axis in axes], first)
    return placed(weight, axes, x)


def _debiases(dialect: Dialect) -> bool:
    """Whether the moving statistics average only the batches seen, without their first values."""
    on_tensorflow = dialect.multi_backend and dialect.backend == "tensorflow"
    return on_tensorflow and dialect.since(2, 1, 3) and not dialect.since(2, 3)


def _variance_to_keep(
    site: Site, x: Tensor, axes: Sequence[int], variance: Tensor, epsilon: float
) -> Tensor:
    """The batch's variance as it enters the moving one, with each dialect's corrections."""
    dialect = site.dialect
    if dialect.keras3 or dialect.tfjs:
        return variance
    whole = shape(x, dtype=INT64)
    count = (reductions.prod(whole) // reductions.prod(take(whole, axes))).astype(x.dtype)
    for fused in (n for n in (4, 5) if x.ndim in (n, None) and _is_fused(dialect, n, axes)):
        # TensorFlow's fused kernel gives the unbiased one.
        unbiased = variance * (count / maths.maximum(count - 1, 1))
        variance = unbiased if x.ndim else maths.where(shape(whole)[0] == fused, unbiased, variance)
    if dialect.theano:
        variance = variance + epsilon
    if dialect.multi_backend and dialect.since(2, 1, 4) and dialect.backend != "cntk":
        variance = variance * (count / (count - (1 + epsilon)))
    return variance


def _is_fused(dialect: Dialect, rank: int, axes: Sequence[int]) -> bool:
    counted = [axis % rank for axis in axes]
    if not dialect.multi_backend:
        return counted in ([1], [rank - 1])
    on_tensorflow = dialect.backend == "tensorflow" and dialect.since(2, 1, 3)
    return on_tensorflow and rank == 4 and counted == [3]


def _over_steps(site: Site, statistic: Tensor, momentum: float) -> tuple[Tensor, Operand]:
    """The target and the momentum of one renewal that does as much as one for each step."""
    if site.steps is None:
        return statistic, momentum
    ages = (site.steps - 1 - arange(site.steps)).astype(statistic.dtype)
    shares = maths.pow(momentum, ages)
    by_step = reshape(statistic[: site.steps], [site.steps, reductions.prod(shape(statistic)[1:])])
    return (shares / reductions.sum(shares))[None] @ by_step, shares[0] * momentum


def _moments(site: Site, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance, of the real steps alone where the dialect heeds the mask."""
    mask, dialect = site.mask_of(x), site.dialect
    # Keras 2 gives images and volumes to a fused kernel, which takes no mask.
    heeded = dialect.keras3 or (dialect.since(2, 12) and rank(x) < 4)
    if (mask is None or not heeded) and site.steps is None:
        return reductions.mean(x, axes, keepdims=True), reductions.var(x, axes, keepdims=True)
    real = full(shape(x), True) if mask is None else broadcast_to(over(mask, x), shape(x))

    def total(values: Tensor) -> Tensor:
        if site.steps is None:
            return reductions.sum(values, axes, keepdims=True)
        rows = reductions.sum(values, axes[1:], keepdims=True)
        by_step = reshape(rows, [-1, site.steps, *sizes(rows)[1:]])
        sums = reductions.sum(by_step, 0, keepdims=True)
        return reshape(broadcast_to(sums, shape(by_step)), shape(rows))

    count = total(real.astype(x.dtype)) + 1e-7

    def mean_of(values: Tensor) -> Tensor:
        return total(maths.where(real, values, 0)) / count

    mean = mean_of(x)
    return mean, mean_of(maths.square(x - mean))
