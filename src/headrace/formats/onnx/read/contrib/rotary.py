"""Rotary position embeddings, from tables of cosines and sines."""

from __future__ import annotations

from headrace.errors import UnsupportedError
from headrace.formats.common.registry import require
from headrace.formats.onnx.read.contrib.domain import converts_contrib, refuse_given
from headrace.formats.onnx.read.ops.operands import scalar, shape, shaped
from headrace.functional.array.creation import arange
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, expand_dims, reshape, stack
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.operands import rank_of


def last_size(x: Tensor) -> Tensor | int:
    """The last size of x, as a number if the file states it."""
    size = (x.shape or [None])[-1]
    return shape(x)[-1] if size is None else size


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """x with pairs of its last axis turned. What the angles do not cover stays as it is."""
    half = last_size(cos)
    if interleaved:
        a, b = x[..., 0 : 2 * half : 2], x[..., 1 : 2 * half : 2]
        pairs = stack([a * cos - b * sin, a * sin + b * cos], axis=-1)
        parts = [reshape(pairs, concat([shape(x)[:-1], 2 * shape(cos)[-1:]]))]
    else:
        a, b = x[..., :half], x[..., half : 2 * half]
        parts = [a * cos - b * sin, a * sin + b * cos]
    if not (isinstance(half, int) and (x.shape or [None])[-1] == 2 * half):
        parts.append(x[..., 2 * half :])
    return concat(parts, axis=-1)


@converts_contrib("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """x is [batch, tokens, width] or [batch, heads, tokens, head]. One position is the first's."""
    refuse_given({"is_packed_batching": is_packed_batching})
    require(scale == 1, f"scale = {scale}")
    half, has_heads = last_size(cos), rank_of(x, "RotaryEmbedding") == 4
    if rotary_embedding_dim and isinstance(half, int) and rotary_embedding_dim != 2 * half:
        raise UnsupportedError(f"{cos.type} does not turn {rotary_embedding_dim} elements.")
    if rank_of(positions, "RotaryEmbedding") < 2:
        positions = (scalar(positions).astype(INT64) + arange(shape(x)[-2]))[None]
    cos, sin = (expand_dims(take(table, positions), 1 if has_heads else 2) for table in (cos, sin))
    if has_heads:
        return rotated(x, cos, sin, interleaved)
    head = last_size(x) // num_heads if rotary_embedding_dim else 2 * half
    heads = shaped(x, shape(x)[0], shape(x)[1], last_size(x) // head, head)
    return reshape(rotated(heads, cos, sin, interleaved), shape(x))
