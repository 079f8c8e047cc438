"""Fourier transforms. ONNX holds a complex number as a last axis of size 2."""

from __future__ import annotations

import functools

from headrace.formats.common.registry import require
from headrace.formats.onnx.read.ops.operands import as_type, axis_mask, scalar, shape, widened
from headrace.formats.onnx.read.registry import Site, converts
from headrace.formats.onnx.read.tensors import dtype_of
from headrace.functional import fft
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import ensure_shape, stack
from headrace.functional.control import switch
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT64
from headrace.ops.operands import rank_of


def _transformed(
    x: Tensor, length: Tensor | None, axis: int, inverse: int, onesided: int
) -> Tensor:
    """`axis` counts the last axis of x too."""
    parts, axis, wide = (x.shape or [None])[-1], axis + (axis < 0), widened(x)
    require(parts in (1, 2), f"a signal of {x.type}, whose last size is not known to be 1 or 2,")
    n = None if length is None else scalar(length)
    signal = wide[..., 0] if parts == 1 else maths.complex(wide[..., 0], wide[..., 1])
    if inverse and onesided:
        return as_type(fft.irfft(signal, n=n, axis=axis)[..., None], x)
    y = (fft.ifft if inverse else fft.rfft if onesided else fft.fft)(signal, n=n, axis=axis)
    return as_type(stack([maths.real(y), maths.imag(y)], axis=-1), x)


@converts("DFT")
def transform_by_attribute(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return _transformed(x, length, axis, inverse, onesided)


@converts("DFT", since=20)
def transform(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    site: Site,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    along = functools.partial(_transformed, x, length, inverse=inverse, onesided=onesided)
    if axis is None:
        return along(-2)
    if known := site.integers(axis):
        return along(known[0])
    rank = rank_of(x, "an axis that is no constant")
    mask = axis_mask(axis, rank)
    place = checked(reductions.argmax(mask, 0), ~mask[-1], "the last axis is no signal:", axis)
    branches = [functools.partial(along, i) for i in range(rank - 1)]
    return switch(place, branches * 2 if rank == 2 else branches)  # type: ignore[no-any-return]


@converts("STFT")
def short_time_transform(
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    """PyTorch leaves out the last axis of a real signal."""
    signal = signal[..., None] if rank_of(signal, "STFT") == 2 else ensure_shape(signal, [None] * 3)
    if length is None:
        length = shape(signal)[1] if window is None else shape(window)[0]
    size, hop = scalar(length).astype(INT64), scalar(step).astype(INT64)
    starts = arange((shape(signal)[1] - size) // hop + 1) * hop
    frames = take(signal, starts[:, None] + arange(size), axis=1)
    return _transformed(
        frames if window is None else frames * window[:, None], None, 2, 0, onesided
    )


@converts("MelWeightMatrix")
def mel_weights(
    bands: Tensor,
    length: Tensor,
    rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles over whole bins, whose corners are evenly spaced in mels."""
    count, size = (scalar(x).astype(INT64) for x in (bands, length))
    low, high = (maths.log1p(scalar(x).astype(FLOAT64) / 700) for x in (lowest, highest))
    steps = arange(count + 2).astype(FLOAT64) / (count + 2).astype(FLOAT64)
    hertz = maths.expm1(low + steps * (high - low)) * 700
    corners = hertz * (size + 1).astype(FLOAT64) // scalar(rate).astype(FLOAT64)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = arange(size // 2 + 1).astype(FLOAT64)[:, None]
    rising = (bins - left) / maths.maximum(peak - left, 1)
    falling = (right - bins) / maths.maximum(right - peak, 1)
    sides = maths.maximum(maths.where(bins < peak, rising, falling), 0)
    return maths.where(maths.equal(bins, peak), 1, sides).astype(dtype_of(output_datatype))
