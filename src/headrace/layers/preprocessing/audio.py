"""Layers that turn sound into spectrograms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from headrace.errors import GraphError
from headrace.functional import init, nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import (
    concat,
    matrix_transpose,
    pad,
    permute_dims,
    reshape,
)
from headrace.functional.fft import rfft
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64
from headrace.layers.axes import counting, is_channels_first, rank, size, sizes, to_channels_last
from headrace.layers.registry import layer
from headrace.layers.site import Site

_WINDOW_MEANS = {"hann": 0.5, "hamming": 0.54}
_EPSILON = 1e-7


@layer("MelSpectrogram")
def mel_spectrogram(
    site: Site,
    x: Tensor,
    *,
    fft_length: int = 2048,
    sequence_stride: int = 512,
    sequence_length: int | None = None,
    window: str | Sequence[float] | None = "hann",
    sampling_rate: int = 16000,
    num_mel_bins: int = 128,
    min_freq: float = 20.0,
    max_freq: float | None = None,
    power_to_db: bool = True,
    top_db: float = 80.0,
    mag_exp: float = 2.0,
    min_power: float = 1e-10,
    ref_power: float = 1.0,
) -> Tensor:
    """Converts audio of shape [..., samples] to a mel spectrogram of shape [..., bands, frames].

    As in Keras, `top_db` is relative to the loudest value in the whole batch.
    """
    length = sequence_length or fft_length
    if not 0 < length <= fft_length or sequence_stride < 1:
        raise GraphError("sequence_length must be from 1 to fft_length, and the stride positive.")
    x = pad(x, [(0, 0)] * (rank(x) - 1) + [(fft_length // 2,) * 2], mode="reflect")
    starts = counting(x, (size(x, -1) - fft_length) // sequence_stride + 1) * sequence_stride
    frames = take(x, starts[:, None] + counting(x, fft_length), axis=rank(x) - 1)
    if window is not None:
        before = (fft_length - length) // 2
        frames *= pad(_window(x, window, length), [(before, fft_length - length - before)])
    limits = (min_freq, max_freq or sampling_rate // 2)
    filters = _mel_filters(x, fft_length // 2 + 1, sampling_rate, limits, num_mel_bins)
    y = abs(rfft(frames, n=fft_length)) ** mag_exp @ filters
    if power_to_db:
        y = maths.log(maths.maximum(y, min_power) / max(abs(ref_power), min_power))
        y *= 10 / math.log(10)
        y = maths.maximum(y, reductions.max(y) - top_db)
    return matrix_transpose(y)


def _window(x: Tensor, window: str | Sequence[float], length: int) -> Tensor:
    if not isinstance(window, str):
        return reshape(x.graph.constant(window, x.dtype), [length])
    if (mean := _WINDOW_MEANS.get(window)) is None:
        raise GraphError(f"window must be 'hann', 'hamming', a list or None, not {window!r}.")
    if length == 1:
        return x.graph.constant([1], x.dtype)
    period = length - length % 2  # TensorFlow's windows of an odd length are symmetric
    angles = counting(x, length).astype(FLOAT64) * (2 * math.pi / period)
    return (mean - (1 - mean) * maths.cos(angles)).astype(x.dtype)


def _mel_filters(x: Tensor, count: int, rate: int, limits: Sequence[float], bands: int) -> Tensor:
    """A weight for each of `count` frequencies and each band. The first frequency has none."""
    low, high = (math.log1p(limit / 700) for limit in limits)
    bins = counting(x, count).astype(FLOAT64)[:, None]
    place = (maths.log1p(bins * (rate / 2 / (count - 1) / 700)) - low) * (
        (bands + 1) / (high - low)
    )
    weights = maths.maximum(1 - abs(place - (counting(x, bands) + 1).astype(FLOAT64)), 0)
    return maths.where(bins > 0, weights, 0).astype(x.dtype)


# The ignored options only give the kernels their first values.
@layer("STFTSpectrogram", ignoring=["window", "periodic", "scaling"])
def stft_spectrogram(
    site: Site,
    x: Tensor,
    *,
    mode: str = "log",
    frame_length: int = 256,
    frame_step: int | None = None,
    fft_length: int | None = None,
    padding: Literal["valid", "same"] = "valid",
    expand_dims: bool = False,
    data_format: str = "channels_last",
) -> Tensor:
    """The short-time Fourier transform of each channel, as convolutions with a file's kernels."""
    count = (fft_length or 1 << (frame_length - 1).bit_length()) // 2 + 1
    x = to_channels_last(x, data_format)
    batch, samples, channels = sizes(x)
    signals = reshape(matrix_transpose(x), [batch * channels, samples, 1])

    def part(name: str) -> Tensor:
        kernel = site.weight(f"{name}_kernel", [frame_length, 1, count], init.zeros())
        return nn.conv(signals, kernel, strides=frame_step or frame_length // 2, padding=padding)

    y = part(mode) if mode in ("real", "imag") else _combined(mode, part("real"), part("imag"))
    _, frames, bins = sizes(y)
    y = reshape(y, [batch, channels, frames, bins])
    if is_channels_first(data_format):
        return y if expand_dims else reshape(matrix_transpose(y), [batch, channels * bins, frames])
    if expand_dims:
        return permute_dims(y, (0, 2, 3, 1))
    return reshape(permute_dims(y, (0, 2, 1, 3)), [batch, frames, channels * bins])


def _combined(mode: str, real: Tensor, imaginary: Tensor) -> Tensor:
    if mode == "angle":
        return maths.atan2(imaginary, real)
    if mode == "stft":
        return concat([real, imaginary], axis=-1)
    power = real * real + imaginary * imaginary
    if mode == "psd":  # all but the outer frequencies stand for their negatives too
        return power + pad(power[..., 1:-1], [(0, 0), (0, 0), (1, 1)])
    if mode not in ("magnitude", "log"):
        raise GraphError(f"the mode '{mode}' is not known.")
    magnitude = maths.sqrt(maths.maximum(power, _EPSILON))
    return maths.log(magnitude) if mode == "log" else magnitude
