"""The attention ops, spelled out in the form that plans turn into one kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.onnx.read.contrib.domain import converts_contrib, refuse_given
from headrace.formats.onnx.read.contrib.rotary import last_size, rotated
from headrace.formats.onnx.read.ops.operands import Ints, as_type, scalar, shape, shaped
from headrace.functional import nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange, full
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    ensure_shape,
    expand_dims,
    permute_dims,
    reshape,
    stack,
)
from headrace.functional.control import cond
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, finite_limits
from headrace.ops.operands import rank_of

_SWAP = (0, 2, 1, 3)  # tokens and heads


def _by_token(x: Tensor, heads: int) -> Tensor:
    """[batch, tokens, width] as [batch, tokens, heads, head]."""
    require(heads > 0, f"{heads} heads")
    x = ensure_shape(x, [None] * 3)
    return shaped(x, shape(x)[0], shape(x)[1], heads, last_size(x) // heads)


def _by_head(x: Tensor, heads: int) -> Tensor:
    return permute_dims(_by_token(x, heads), _SWAP)


def _merged(x: Tensor) -> Tensor:
    """[batch, heads, tokens, head] as [batch, tokens, width]."""
    batch, heads, tokens, head = shape(x)
    return shaped(permute_dims(x, _SWAP), batch, tokens, heads * head)


def _scores(queries: Tensor, keys: Tensor, scale: float) -> Tensor:
    """A scale of 0 stands for the usual one."""
    head, product = last_size(queries), queries @ keys.mT
    if isinstance(head, int):
        return product * (scale or 1 / math.sqrt(head))
    return product * (scale or maths.rsqrt(as_type(head, queries)))


def _kept(mask: Tensor, batch: Tensor, keys: Tensor) -> Tensor:
    """Which keys a mask keeps, as [batch, queries or 1, keys].

    A vector holds each row's end, and may go on with each row's start.
    """
    rank = rank_of(mask, "a mask")
    require(rank in (1, 2, 3), f"a mask of rank {rank}")
    if rank > 1:
        return (mask if rank == 3 else mask[:, None]) > 0
    count, places = shape(mask)[0], arange(keys)
    fits = maths.equal(count, batch) | maths.equal(count, 2 * batch)
    mask = checked(mask, fits, "a mask must hold one or two positions for each row:", mask)
    bounds = concat([mask.astype(INT64), full([batch], 0, dtype=INT64)])[: 2 * batch]
    ends, starts = shaped(bounds, 2, batch, 1, 1)
    return (places >= starts) & (places < ends)


def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past_length: Tensor | int,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Tensor:
    """Takes [batch, heads, tokens, head]. A masked score is lowered, and not dropped."""
    scores, tokens, total = _scores(queries, keys, scale), shape(queries)[2], shape(keys)[2]
    if bias is not None:
        scores = scores + bias
    if mask is not None:
        dropped = as_type(~_kept(mask, shape(queries)[0], total), scores)
        scores = scores + expand_dims(dropped * mask_filter_value, 1)
    if unidirectional:  # the last query sees all keys, however many there are
        last = maths.where(arange(tokens) < tokens - 1, arange(tokens) + past_length, total)
        scores = maths.where(arange(total) <= last[:, None], scores, finite_limits(scores.dtype)[0])
    return _merged(nn.softmax(scores) @ values)


@converts_contrib("Attention")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor | None]:
    """Self-attention with its projections. `past` stacks the keys and the values."""
    refuse_given(
        {
            "do_rotary": do_rotary,
            "rotary_embedding_dim": rotary_embedding_dim,
            "past_present_share_buffer": past_present_share_buffer,
            "past_sequence_length": past_sequence_length,
        }
    )
    widths: Sequence[Tensor | int] = [last_size(weights) // 3] * 3
    widths = qkv_hidden_sizes or widths
    projections = [
        x @ weights[:, part] if bias is None else x @ weights[:, part] + bias[part]
        for part in _thirds(widths[0], widths[1])
    ]
    y, *cache = self_attention(
        *(projections, num_heads, mask, attention_bias, past),
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [y, stack(cache) if len(set(qkv_hidden_sizes)) < 2 else None]


def self_attention(
    projections: Sequence[Tensor],
    heads: int,
    mask: Tensor | None,
    bias: Tensor | None,
    past: Tensor | None,
    **options: Any,
) -> list[Tensor]:
    """The result, and all keys and values, given the new queries, keys and values."""
    queries, keys, values = (_by_head(x, heads) for x in projections)
    past_length = 0 if past is None else shape(past)[3]
    if past is not None:
        keys, values = concat([past[0], keys], axis=2), concat([past[1], values], axis=2)
    y = checked_call(_attend, queries, keys, values, mask, bias, past_length, **options)
    return [y, keys, values]


def _thirds(first: Tensor | int, second: Tensor | int) -> list[slice]:
    """Where the queries, the keys and the values lie side by side, given two of their widths."""
    return [slice(first), slice(first, first + second), slice(first + second, None)]


@converts_contrib("MultiHeadAttention")
def multi_head_attention(
    queries: Tensor,
    keys: Tensor | None = None,
    values: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """Keys and values that come by head are a cache, and so have their bias already."""
    refuse_given(
        {"past_sequence_length": past_sequence_length, "cache_indirection": cache_indirection}
    )
    require(keys is not None and values is not None, "the packed form of keys and values")
    require((past_keys is None) == (past_values is None), "a cache of only keys or only values")
    assert keys is not None and values is not None
    parts = _thirds(last_size(queries), last_size(queries))
    queries, keys, values = (
        x if x.ndim == 4 else _by_head(x if bias is None else x + bias[part], num_heads)
        for x, part in zip((queries, keys, values), parts, strict=True)
    )
    past_length = 0 if past_keys is None else shape(past_keys)[2]
    if past_keys is not None and past_values is not None:
        keys, values = concat([past_keys, keys], axis=2), concat([past_values, values], axis=2)
    y = _attend(
        *(queries, keys, values, mask, attention_bias, past_length),
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [y, keys, values]


@converts_contrib("GroupQueryAttention")
def group_query_attention(
    queries: Tensor,
    keys: Tensor | None,
    values: Tensor | None,
    past_keys: Tensor | None,
    past_values: Tensor | None,
    last_positions: Tensor,
    total: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *later_inputs: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    sliding_window_cache: int = 0,
) -> list[Tensor]:
    """Attention in which groups of heads share their keys, and each row has its own length.

    A step that brings all `total` tokens is a prompt, which may be padded on the right. Any other
    step's tokens end at their row's last position.
    """
    require(not later_inputs, "an input after head_sink")
    require(k_quant_type == v_quant_type == "NONE", "a quantised cache")
    require(causal or local_window_size < 0, "a window that is not causal")
    refuse_given(
        {
            "qk_output": qk_output,
            "kv_cache_bit_width": kv_cache_bit_width,
            "sliding_window_cache": sliding_window_cache,
        }
    )
    if keys is None or values is None:
        packed = _by_token(queries, num_heads + 2 * kv_num_heads)
        queries, keys, values = (packed[:, :, part] for part in _thirds(num_heads, kv_num_heads))
    else:
        queries = _by_token(queries, num_heads)
        keys, values = _by_token(keys, kv_num_heads), _by_token(values, kv_num_heads)
    batch, tokens, _, head = shape(queries)
    total, lengths = scalar(total).astype(INT64), shaped(last_positions.astype(INT64), batch, 1) + 1
    is_prompt = maths.equal(total, tokens)
    cached = 0 if past_keys is None else shape(past_keys)[2]
    starts = maths.where(is_prompt, 0, lengths - tokens)
    fits = (starts >= 0) & (starts <= cached) & (lengths > 0) & (lengths <= total)
    problem = "seqlens_k and total_sequence_length do not fit the cache and the new tokens:"
    starts = checked(starts, fits, problem, last_positions, total)
    positions = starts + arange(tokens)
    if do_rotary:
        require(cos is not None and sin is not None, "do_rotary without its tables")
        assert cos is not None and sin is not None
        at = positions
        if position_ids is not None:
            given = position_ids.astype(INT64)
            at = maths.where(is_prompt, given[:1, :1] + arange(tokens), given)
        cos, sin = (expand_dims(take(table, at), 2) for table in (cos, sin))
        queries, keys = (rotated(x, cos, sin, rotary_interleaved) for x in (queries, keys))
    caches = (past_keys, permute_dims(keys, _SWAP)), (past_values, permute_dims(values, _SWAP))

    def attend(keys: Tensor, values: Tensor) -> list[Tensor]:
        places = arange(shape(keys)[2])
        groups = (kv_num_heads, num_heads // kv_num_heads)
        grouped = permute_dims(shaped(queries, batch, tokens, *groups, head), (0, 2, 3, 1, 4))
        scores = _scores(grouped, keys[:, :, None], scale)
        if softcap > 0:
            scores = maths.tanh(scores / softcap) * softcap
        if attention_bias is not None:
            bias = take(attention_bias, maths.minimum(places, shape(attention_bias)[3] - 1), axis=3)
            if (bias.shape or [None] * 4)[1] == 1:
                scores = scores + bias[:, None]
            else:
                bias = broadcast_to(bias, (batch, num_heads, tokens, shape(places)[0]))
                scores = scores + reshape(bias, shape(scores))
        seen = places < lengths[:, :, None]
        if causal:
            seen &= places <= positions[:, :, None]
        if local_window_size >= 0:
            seen &= places > positions[:, :, None] - local_window_size
        scores = maths.where(seen[:, None, None], scores, finite_limits(scores.dtype)[0])
        if head_sink is None and smooth_softmax != 1:
            probabilities = nn.softmax(scores)
        else:  # one more score, which takes its share and has no value
            sink = (
                scores.graph.constant(0, scores.dtype)
                if head_sink is None
                else shaped(head_sink, *groups, 1, 1)
            )
            sinks = broadcast_to(sink, (batch, *groups, tokens, 1))
            probabilities = nn.softmax(concat([sinks, scores], axis=-1))[..., 1:]
        mixed = permute_dims(probabilities @ values[:, :, None], (0, 3, 1, 2, 4))
        return [shaped(mixed, batch, tokens, num_heads * head), keys, values]

    def appended() -> list[Tensor]:
        return attend(*(new if old is None else concat([old, new], axis=2) for old, new in caches))

    def inserted() -> list[Tensor]:
        places = arange(maths.maximum(total, cached))
        return attend(*(_written(old, new, starts, places) for old, new in caches))

    # A cache that only grows at its end is joined by the kernel that reads it.
    grows = reductions.all(maths.equal(starts, cached)) & maths.equal(total, cached + tokens)
    return list(cond(grows, appended, inserted))


def _written(cache: Tensor | None, new: Tensor, starts: Tensor, places: Tensor) -> Tensor:
    """A cache with `places` in which each row has its new tokens from its start on, then zeros."""
    batch, heads, tokens, head = shape(new)
    blank = full((batch, heads, 1, head), 0, dtype=new.dtype)
    joined = concat([new, blank] if cache is None else [cache, new, blank], axis=2)
    length = shape(joined)[2] - 1
    source = maths.where(
        places < starts, places, maths.minimum(places - starts - tokens, 0) + length
    )
    firsts = shaped(arange(batch * heads), batch, heads, 1) * (length + 1)
    return take(shaped(joined, batch * heads * (length + 1), head), firsts + source[:, None])
