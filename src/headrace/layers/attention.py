"""Attention of queries to keys and values, with one head or many."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from functools import reduce

from headrace.errors import GraphError, UnsupportedError
from headrace.functional import init
from headrace.functional.array import maths, reductions
from headrace.functional.array.einsum import einsum
from headrace.functional.array.manipulation import expand_dims
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL
from headrace.layers.activations import masked_softmax
from headrace.layers.axes import counting, over, positive, rank, repeated, size
from headrace.layers.core import channels
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.ops.operands import Axes, as_axes, is_tensor

Attended = Tensor | tuple[Tensor, Tensor]


@layer("Attention", renaming={"causal": "use_causal_mask"})
def attention(
    site: Site,
    inputs: Sequence[Tensor],
    *,
    use_scale: bool = False,
    score_mode: str = "dot",
    dropout: float = 0.0,
    seed: int | None = None,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> Attended:
    """Applies single-head dot-product (Luong) attention, without projections.

    Args:
        inputs: [query, value] or [query, value, key], each of shape [batch, time, features]. By
            default the value is also the key.
        use_scale: Whether to learn a scalar that scales the scores.
        score_mode: "dot", or "concat" for scores from `tanh(query + key)`.
        dropout: The dropout rate of the attention probabilities.
        seed: A seed for the dropout.
        use_causal_mask: Whether to stop each position from attending to later ones.
        return_attention_scores: Whether to return the attention probabilities too.

    Returns:
        A tensor of shape [batch, queries, value features]. With `return_attention_scores`, a tuple
        of that and the probabilities, of shape [batch, queries, keys].

    Example:
        >>> g = hr.Graph()
        >>> query = g.placeholder("query", "float32", [None, 5, 16])
        >>> value = g.placeholder("value", "float32", [None, 20, 16])
        >>> hr.layers.attention([query, value]).shape
        (None, 5, 16)
    """
    query, value, key = _three(inputs)
    scale = site.weight("scale", [], init.ones()) if use_scale else 1
    if score_mode == "dot":
        scores = query @ key.mT * scale
    elif score_mode == "concat":
        weight = site.weight("concat_score_weight", [], init.ones())
        scores = reductions.sum(maths.tanh(_pair_sums(query, key) * scale), -1) * weight
    else:
        raise UnsupportedError(f"the score_mode '{score_mode}' is not known.")
    y, weights = _one_head(site, scores, query, value, use_causal_mask, dropout, seed)
    return (y, weights) if return_attention_scores else y


@layer("AdditiveAttention", renaming={"causal": "use_causal_mask"})
def additive_attention(
    site: Site,
    inputs: Sequence[Tensor],
    *,
    use_scale: bool = True,
    dropout: float = 0.0,
    seed: int | None = None,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> Attended:
    """Applies additive (Bahdanau) attention. See `attention` for the inputs and options."""
    query, value, key = _three(inputs)
    scale = site.weight("scale", [channels(query)], init.glorot_uniform()) if use_scale else 1
    scores = reductions.sum(maths.tanh(_pair_sums(query, key)) * scale, -1)
    y, weights = _one_head(site, scores, query, value, use_causal_mask, dropout, seed)
    return (y, weights) if return_attention_scores else y


@layer(
    "MultiHeadAttention", ignoring=["query_shape", "key_shape", "value_shape", "flash_attention"]
)
def multi_head_attention(
    site: Site,
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    *,
    num_heads: int,
    key_dim: int,
    value_dim: int | None = None,
    dropout: float = 0.0,
    use_bias: bool = True,
    use_gate: bool = False,
    output_shape: Axes | None = None,
    attention_axes: Axes | None = None,
    sliding_window: int | None = None,
    softmax_robust_masking: bool = False,
    seed: int | None = None,
    query_mask: Tensor | None = None,
    value_mask: Tensor | None = None,
    key_mask: Tensor | None = None,
    attention_mask: Tensor | None = None,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> Attended:
    """Applies a transformer's multi-head attention, with its input and output projections.

    Args:
        query: A tensor of shape [batch, queries, features].
        value: A tensor of shape [batch, keys, features]. For self-attention, pass the query again.
        key: A tensor of shape [batch, keys, features]. By default it is `value`.
        num_heads: The number of heads.
        key_dim: The size of each head's queries and keys.
        value_dim: The size of each head's values. By default it is `key_dim`.
        dropout: The dropout rate of the attention probabilities.
        use_bias: Whether the projections have biases.
        use_gate: Whether to multiply each head's result by a sigmoid gate computed from the query.
        output_shape: The output's last dimension or dimensions. By default it is the query's.
        attention_axes: The axes to attend over. By default, all between the batch and the features.
        sliding_window: If given, a query attends only to keys fewer than this many steps away.
        softmax_robust_masking: Has no effect, except in models loaded from older Keras versions.
        seed: A seed for the dropout.
        query_mask, value_mask, key_mask: Booleans of shape [batch, time] that are false at padding.
            By default they are the inputs' own masks.
        attention_mask: Booleans of shape [batch, queries, keys] that are true where attention is
            allowed.
        use_causal_mask: Whether to stop each position from attending to later ones.
        return_attention_scores: Whether to return the attention probabilities too.

    Returns:
        A tensor of shape [batch, queries, features]. With `return_attention_scores`, a tuple of
        that and the probabilities, of shape [batch, heads, queries, keys].

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 10, 32])
        >>> hr.layers.multi_head_attention(x, x, num_heads=4, key_dim=8, use_causal_mask=True).shape
        (None, 10, 32)
    """
    key = value if key is None else key
    own = _step_masks(site, (query, value, key), (query_mask, value_mask, key_mask))
    allowed = _allowed(query, value, own, attention_mask, use_causal_mask, sliding_window)
    depth = value_dim or key_dim
    q = _heads(site.part("query_dense"), query, num_heads, key_dim, use_bias)
    k = _heads(site.part("key_dense"), key, num_heads, key_dim, use_bias)
    gate = _heads(site.part("gate_dense"), query, num_heads, depth, use_bias) if use_gate else None
    v = _heads(site.part("value_dense"), value, num_heads, depth, use_bias)
    axes = range(1, rank(query) - 1) if attention_axes is None else positive(query, attention_axes)
    y, weights = _many_heads(
        site, q, k, v, axes, allowed, dropout, seed, return_attention_scores, softmax_robust_masking
    )
    shape = [channels(query)] if output_shape is None else as_axes(output_shape)
    y = site.masked(_joined(site.part("output_dense"), y, gate, shape, use_bias), own[0])
    return (y, weights) if return_attention_scores else y


@layer("GroupQueryAttention", "GroupedQueryAttention", ignoring=["flash_attention"])
def group_query_attention(
    site: Site,
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    *,
    head_dim: int,
    num_query_heads: int,
    num_key_value_heads: int,
    dropout: float = 0.0,
    use_bias: bool = True,
    use_gate: bool = False,
    sliding_window: int | None = None,
    seed: int | None = None,
    query_mask: Tensor | None = None,
    value_mask: Tensor | None = None,
    key_mask: Tensor | None = None,
    attention_mask: Tensor | None = None,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> Attended:
    """Applies grouped-query attention, in which several query heads share a key and value head.

    `num_key_value_heads` must divide `num_query_heads`, and `head_dim` is the size of each head.
    See `multi_head_attention` for the other options.
    """
    heads, groups = num_query_heads, num_key_value_heads
    if groups < 1 or heads % groups:
        raise GraphError(f"{heads} heads of queries do not make {groups} equal groups.")
    key = value if key is None else key
    own = _step_masks(site, (query, value, key), (query_mask, value_mask, key_mask))
    allowed = _allowed(query, value, own, attention_mask, use_causal_mask, sliding_window)
    q = _heads(site.part("query_dense"), query, heads, head_dim, use_bias)
    k = _heads(site.part("key_dense"), key, groups, head_dim, use_bias)
    gate = _heads(site.part("gate_dense"), query, heads, head_dim, use_bias) if use_gate else None
    v = _heads(site.part("value_dense"), value, groups, head_dim, use_bias)
    k, v = (repeated(x, heads // groups, 2) for x in (k, v))
    y, weights = _many_heads(site, q, k, v, [1], allowed, dropout, seed, return_attention_scores)
    y = site.masked(
        _joined(site.part("output_dense"), y, gate, [channels(query)], use_bias), own[0]
    )
    return (y, weights) if return_attention_scores else y


def _three(inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    if is_tensor(inputs) or len(inputs) not in (2, 3):
        raise GraphError("This layer takes [query, value] or [query, value, key].")
    return inputs[0], inputs[1], inputs[-1]


def _pair_sums(query: Tensor, key: Tensor) -> Tensor:
    return expand_dims(query, -2) + expand_dims(key, -3)


def _lags(query: Tensor, value: Tensor, axis: int) -> Tensor:
    """[queries, keys]: by how many steps the key comes before the query."""
    return counting(query, size(query, axis))[:, None] - counting(value, size(value, axis))


def _all_of(masks: Sequence[Tensor]) -> Tensor | None:
    return reduce(maths.logical_and, [mask.astype(BOOL) for mask in masks]) if masks else None


def _one_head(
    site: Site,
    scores: Tensor,
    query: Tensor,
    value: Tensor,
    causal: bool,
    dropout: float,
    seed: int | None,
) -> tuple[Tensor, Tensor]:
    """The values as the scores weigh them, and the weights."""
    masks = [_lags(query, value, -2) >= 0] if causal else []
    if (keys := site.mask_of(value)) is not None:
        masks.append(expand_dims(keys, -2))
    strict = keys is not None and site.dialect.since(3, 16)
    weights = masked_softmax(scores, -1, _all_of(masks), replacing=strict, zeroing=strict)
    weights = site.dropped(weights, dropout, seed)
    y, real = weights @ value, site.mask_of(query)
    return site.masked(y if real is None else maths.where(over(real, y), y, 0), real), weights


def _step_masks(
    site: Site, inputs: Sequence[Tensor], given: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """The masks of the query, the value and the key. Before Keras 2.10 they had no effect."""
    heeded = site.dialect.since(2, 10)
    return [
        site.mask_of(x) if mask is None and heeded else mask
        for x, mask in zip(inputs, given, strict=True)
    ]


def _allowed(
    query: Tensor,
    value: Tensor,
    steps: Sequence[Tensor | None],
    given: Tensor | None,
    causal: bool,
    window: int | None,
) -> Tensor | None:
    """Which query may attend to which key."""
    masks = [] if given is None else [given]
    for mask, axis in zip(steps, (-1, -2, -2), strict=True):
        if mask is not None:
            masks.append(expand_dims(mask, axis))
    if causal:
        masks.append(_lags(query, value, 1)[None] >= 0)
    if window is not None:
        masks.append(abs(_lags(query, value, 1)[None]) < window)
    return _all_of(masks)


def _heads(site: Site, x: Tensor, heads: int, depth: int, use_bias: bool) -> Tensor:
    """[..., features] projected to [..., heads, depth]."""
    kernel = site.weight("kernel", [channels(x), heads, depth], init.glorot_uniform())
    y = einsum("...f,fhd->...hd", site.floats(x), kernel)
    y = y + site.weight("bias", [heads, depth], init.zeros()) if use_bias else y
    return site.penalize_part(y)


def _joined(
    site: Site, y: Tensor, gate: Tensor | None, shape: Sequence[int | None], use_bias: bool
) -> Tensor:
    """[..., heads, depth] projected to [..., *shape]."""
    if gate is not None:
        y = y * maths.sigmoid(gate)
    kernel = site.weight("kernel", [channels(y, -2), channels(y), *shape], init.glorot_uniform())
    outputs = string.ascii_uppercase[: len(shape)]
    y = einsum(f"...hd,hd{outputs}->...{outputs}", y, kernel)
    y = y + site.weight("bias", shape, init.zeros()) if use_bias else y
    return site.penalize_part(y)


def _many_heads(
    site: Site,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    axes: Sequence[int],
    allowed: Tensor | None,
    dropout: float,
    seed: int | None,
    returns_scores: bool,
    robust: bool = False,
) -> tuple[Tensor, Tensor]:
    """What each head gathers along the axes, and its weights before dropout."""
    own = string.ascii_lowercase[: rank(q) - 1]
    other = "".join(letter.upper() if i in axes else letter for i, letter in enumerate(own))
    along = "".join(own[axis] for axis in axes)
    pairs = "".join(letter for letter in own if letter not in along) + along + along.upper()
    scores = einsum(f"{own}z,{other}z->{pairs}", q * (1 / math.sqrt(channels(q) or 1)), k)
    while allowed is not None and rank(allowed) < len(pairs):
        allowed = expand_dims(allowed, -2 * len(axes) - 1)
    # Where Keras 3 can use its fused attention, a query with no key allowed takes the values' mean.
    fused = rank(q) == 4 and not (dropout or returns_scores)
    # Whether such a query's scores are replaced, and so get no gradient.
    new = site.dialect.version >= ((3, 7) if fused else (3, 13))
    weights = masked_softmax(
        scores,
        range(-len(axes), 0),
        allowed,
        replacing=new or robust,
        zeroing=allowed is not None and not fused and site.dialect.since(3, 10),
    )
    return einsum(f"{pairs},{other}z->{own}z", site.dropped(weights, dropout, seed), v), weights
