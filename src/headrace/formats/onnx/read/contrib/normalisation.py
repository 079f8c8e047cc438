"""Layer norms that are fused with the sums before them."""

from __future__ import annotations

from headrace.formats.onnx.read.contrib.domain import converts_contrib
from headrace.formats.onnx.read.ops.normalisation import layer_norm, rms_norm
from headrace.formats.onnx.read.ops.operands import shape
from headrace.formats.onnx.read.registry import Site, converts
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange, full
from headrace.functional.array.indexing import take
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32

converts("SimplifiedLayerNormalization")(rms_norm)


@converts_contrib("SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor | None]:
    total = (x if bias is None else x + bias) + skip
    y, mean, inverse = layer_norm(total, scale, offset, epsilon=epsilon)
    return [y, mean, inverse, total]


@converts_contrib("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor | None]:
    total = (x if bias is None else x + bias) + skip
    return [rms_norm(total, scale, epsilon=epsilon), None, None, total]


# The attribute only says whether the file has the second output.
@converts_contrib("EmbedLayerNormalization", ignoring=["mask_index_type"])
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    site: Site,
    epsilon: float = 1e-12,
) -> list[Tensor | None]:
    """The second output counts the tokens that the mask keeps."""
    places = arange(shape(ids)[1]) if position_ids is None else position_ids
    total = take(words, ids) + take(positions, places)
    if segment_ids is not None and segments is not None:
        total = total + take(segments, segment_ids)
    lengths = None
    if site.wants(1) and mask is None:
        lengths = full(shape(ids)[:1], 0, dtype=INT32)
    elif mask is not None:
        lengths = reductions.sum(maths.equal(mask, 1).astype(INT32), 1)
    return [layer_norm(total, scale, offset, epsilon=epsilon)[0], lengths, total]
