"""Softmax and the normalisations."""

from __future__ import annotations

from collections.abc import Callable

from headrace.formats.common.registry import require
from headrace.formats.onnx.read.ops.array.shapes import flatten
from headrace.formats.onnx.read.ops.operands import along_axis, as_type, shape, widened
from headrace.formats.onnx.read.registry import Site, converts
from headrace.formats.onnx.read.tensors import dtype_of
from headrace.functional import nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import pad, reshape
from headrace.functional.tensor import Tensor
from headrace.ops.operands import rank_of


def _hardmax(x: Tensor, axis: int) -> Tensor:
    hits = nn.one_hot(reductions.argmax(x, axis), shape(x)[axis], on=True, off=False, axis=axis)
    return as_type(hits, x)


_SOFTMAXES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Softmax": nn.softmax,
    "LogSoftmax": nn.log_softmax,
    "Hardmax": _hardmax,
}


@converts(*_SOFTMAXES)
def shares_of_rows(x: Tensor, *, site: Site, axis: int = 1) -> Tensor:
    """Over all axes from `axis` on."""
    if axis == -1 or axis + 1 == x.ndim:
        return shares(x, site=site)
    return reshape(shares(flatten(x, axis=axis), site=site), shape(x))


@converts(*_SOFTMAXES, since=13)
def shares(x: Tensor, *, site: Site, axis: int = -1) -> Tensor:
    return as_type(_SOFTMAXES[site.node.op_type](widened(x), axis), x)


@converts("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tensor]:
    wide = widened(x)
    statistics, moved = [mean, variance], []
    if training_mode:
        axes = [0, *range(2, rank_of(x, "batch statistics"))]
        statistics = [reductions.mean(wide, axes), reductions.var(wide, axes)]
        pairs = zip((mean, variance), statistics, strict=True)
        moved = [old * momentum + as_type(new, old) * (1 - momentum) for old, new in pairs]
    centre, spread, gain, shift = (
        along_axis(as_type(values, wide), x, 1) if spatial else as_type(values, wide)
        for values in (*statistics, scale, offset)
    )
    y = nn.batch_norm(wide, centre, spread, scale=gain, offset=shift, epsilon=epsilon)
    return [as_type(y, x), *moved]


@converts("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, offset: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    wide, axes = widened(x), range(2, rank_of(x, "InstanceNormalization"))
    gain, shift = (along_axis(as_type(values, wide), x, 1) for values in (scale, offset))
    return as_type(nn.layer_norm(wide, axis=axes, scale=gain, offset=shift, epsilon=epsilon), x)


def _from_axis(x: Tensor, axis: int) -> range:
    return range(axis, 0 if axis < 0 else rank_of(x, "a normalisation"))


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """x in the precision that is asked for, unless it has a better one."""
    dtype = dtype_of(stash_type)
    return x.astype(dtype) if dtype.itemsize > x.dtype.itemsize else x


@converts("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    wide, axes = _stashed(x, stash_type), _from_axis(x, axis)
    mean = reductions.mean(wide, axes, keepdims=True)
    centred = wide - mean
    inverse = maths.rsqrt(reductions.mean(centred * centred, axes, keepdims=True) + epsilon)
    y = as_type(centred * inverse, x) * scale
    statistics = (values.astype(dtype_of(stash_type)) for values in (mean, inverse))
    return [y if offset is None else y + offset, *statistics]


@converts("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = _stashed(x, stash_type)
    power = reductions.mean(wide * wide, _from_axis(x, axis), keepdims=True)
    return as_type(wide * maths.rsqrt(power + epsilon), scale) * scale


@converts("LpNormalization")
def unit_length(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    require(p in (1, 2), f"p = {p}")
    wide = widened(x)
    total = reductions.sum(abs(wide) if p == 1 else wide * wide, axis, keepdims=True)
    norm = maths.where(maths.equal(total, 0), 1, total)
    return as_type(wide / (norm if p == 1 else maths.sqrt(norm)), x)


@converts("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide, channels = widened(x), shape(x)[1]
    spatial = rank_of(x, "LRN") - 2
    reach = (x.shape or ())[1] or size  # a wider window only adds zeros
    before, after = min((size - 1) // 2, reach), min(size // 2, reach)
    widths = [(0, 0), (before, after), *[(0, 0)] * spatial]
    squares = pad(wide * wide, widths)
    total = squares[:, :channels]
    for i in range(1, before + after + 1):
        total = total + squares[:, i : channels + i]
    return as_type(wide / (total * (alpha / size) + bias) ** beta, x)
