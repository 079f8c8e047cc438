"""Dense layers, normalisation, dropout and attention."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.dataflow.site import Site
from headrace.formats.samediff.ops.reductions import axes_of
from headrace.formats.samediff.registry import Flags, Floats, Ints, converts, filled
from headrace.functional import nn, random
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import ensure_shape, expand_dims, permute_dims, reshape
from headrace.functional.tensor import Tensor
from headrace.ir.op import Checker
from headrace.ops.operands import rank_of


def _on_axes(values: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Values for some axes of x, shaped to broadcast against it."""
    if list(axes) == [-1]:
        return reshape(values, [-1]).astype(x.dtype)
    rank, sizes = rank_of(x, "an op along its axes"), creation.shape(x)
    along = Checker().axes(axes, rank)
    return reshape(values, [sizes[i] if i in along else 1 for i in range(rank)]).astype(x.dtype)


@converts("biasadd")
def bias_add(x: Tensor, bias: Tensor, *, flags: Flags) -> Tensor:
    return x + _on_axes(bias, x, [1 if filled(flags, False)[0] else -1])


@converts("xw_plus_b", "relu_layer")
def dense(
    x: Tensor, weights: Tensor, bias: Tensor, *, site: Site, ints: Ints, flags: Flags
) -> Tensor:
    require(not any((*ints, *flags)), "a transposed operand")  # releases number them differently
    y = x @ weights + reshape(bias, [-1])
    return nn.relu(y) if site.node.op == "relu_layer" else y


@converts("softmax", "log_softmax")
def softmax(x: Tensor, *, site: Site, ints: Ints) -> Tensor:
    return (nn.softmax if site.node.op == "softmax" else nn.log_softmax)(x, *filled(ints, -1))


@converts("prelu")
def prelu(x: Tensor, slopes: Tensor, *, ints: Ints) -> Tensor:
    """The arguments are the axes, other than the batch's, that share a slope."""
    rank = rank_of(x, "prelu")
    shared = Checker().axes(ints, rank)
    return nn.leaky_relu(x, _on_axes(slopes, x, [i for i in range(1, rank) if i not in shared]))


@converts("batchnorm", "batchnorm_new")
def batch_norm(x: Tensor, *statistics: Tensor, ints: Ints, floats: Floats) -> Tensor:
    (scales, shifts, *axes), (epsilon,) = ints, floats
    mean, variance, *rest = (_on_axes(part, x, axes or [-1]) for part in statistics)
    scale, offset = rest[0] if scales else 1, rest[bool(scales)] if shifts else 0
    return nn.batch_norm(x, mean, variance, scale=scale, offset=offset, epsilon=epsilon)


@converts("standardize")
def standardize(x: Tensor, axes: Tensor | None = None, *, site: Site, ints: Ints) -> Tensor:
    """There is no epsilon: what does not vary becomes 0."""
    along = axes_of(site, axes, ints)
    variance = reductions.var(x, along, keepdims=True)
    spread = maths.sqrt(maths.where(variance > 0, variance, 1))
    return (x - reductions.mean(x, along, keepdims=True)) / spread


@converts("layer_norm")
def layer_norm(
    x: Tensor, gain: Tensor, bias: Tensor | None = None, *, site: Site, ints: Ints, flags: Flags
) -> Tensor:
    channels = [1 if filled(flags, True)[0] else -1]
    y = standardize(x, site=site, ints=ints) * _on_axes(gain, x, channels)
    return y if bias is None else y + _on_axes(bias, x, channels)


@converts("lrn")
def local_response_norm(x: Tensor, *, ints: Ints, floats: Floats) -> Tensor:
    (radius,), (bias, alpha, beta) = ints, floats
    return nn.local_response_norm(x, radius=radius, bias=bias, alpha=alpha, beta=beta)


@converts("dropout_inverted")
def dropout(x: Tensor, *, floats: Floats) -> Tensor:
    (kept,) = floats
    return random.dropout(x, 1 - kept)


@converts("dot_product_attention")
def attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, *, ints: Ints
) -> Sequence[Tensor]:
    """Each is [batch, perhaps heads, features, steps]. Also gives the weights."""
    scaled, _ = filled(ints, 0, 0)
    scores = keys.mT @ queries
    if scaled:
        scores /= maths.sqrt(creation.shape(keys)[-2].astype(scores.dtype))
    if mask is not None:
        heads = range(1, rank_of(scores, "a mask") - 2)
        scores += (expand_dims(mask.astype(scores.dtype), heads)[..., None] - 1) * 1e9
    weights = nn.softmax(scores, -2)
    return values @ weights, weights


@converts("multi_head_dot_product_attention")
def multi_head_attention(*inputs: Tensor, ints: Ints) -> Sequence[Tensor]:
    """Queries, keys and values; their weights, [heads, new, old]; those of the result; a mask."""
    pairs = zip(inputs[:3], inputs[3:6], strict=True)
    projected = (weights @ ensure_shape(x, [None] * 3)[:, None] for x, weights in pairs)
    heads, weights = checked_call(attention, *projected, *inputs[7:], ints=ints)
    batch, count, features, steps = creation.shape(heads)
    rows = reshape(permute_dims(heads, [0, 3, 1, 2]), [batch, steps, count * features])
    return (rows @ inputs[6]).mT, weights
