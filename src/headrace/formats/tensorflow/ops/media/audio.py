"""Spectrograms and cepstral coefficients."""

from __future__ import annotations

import math

from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import ensure_shape, reshape
from headrace.functional.fft import rfft
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64


@converts("AudioSpectrogram")
def audio_spectrogram(
    samples: Tensor, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Tensor:
    """From [time, channels] to [channels, frames, frequencies], under a periodic Hann window."""
    graph, channels = samples.graph, ensure_shape(samples, [None, None]).T
    count = (creation.shape(channels, dtype=INT64)[1] - window_size) // stride + 1
    within = creation.arange(graph.constant(window_size, INT64))
    frames = take(channels, creation.arange(count)[:, None] * stride + within, axis=1)
    window = 0.5 - 0.5 * maths.cos(within.astype(FLOAT64) * (2 * math.pi / window_size))
    length = 1 << (window_size - 1).bit_length()
    magnitude = abs(rfft(frames.astype(FLOAT64) * window, n=length))
    return (magnitude * magnitude if magnitude_squared else magnitude).astype(FLOAT32)


@converts("Mfcc")
def mfcc(
    spectrogram: Tensor,
    sample_rate: Tensor,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Tensor:
    power, bands = ensure_shape(spectrogram, [None] * 3), filterbank_channel_count
    limits = (lower_frequency_limit, upper_frequency_limit)
    filters = _mel_filters(creation.shape(power)[2], reshape(sample_rate, []), limits, bands)
    energies = maths.maximum(maths.sqrt(power.astype(FLOAT64)) @ filters, 1e-12)
    centres, orders = _counting(power, bands) + 0.5, _counting(power, dct_coefficient_count)
    cosines = maths.cos(centres[:, None] * orders * (math.pi / bands))
    return (maths.log(energies) @ (cosines * math.sqrt(2 / bands))).astype(FLOAT32)


def _counting(beside: Tensor, count: int) -> Tensor:
    """Nodes rather than an array, since a file may give any count."""
    return creation.arange(beside.graph.constant(count, INT64)).astype(FLOAT64)


def _mel_filters(count: Tensor, rate: Tensor, limits: tuple[float, float], bands: int) -> Tensor:
    """A weight for each of `count` frequencies and each band: triangles, even on the mel scale."""
    low, high = (math.log1p(limit / 700) for limit in limits)
    bins = creation.arange(count).astype(FLOAT64)[:, None]
    hertz_per_bin = rate.astype(FLOAT64) / 2 / (count - 1).astype(FLOAT64)
    place = (maths.log1p(bins * hertz_per_bin / 700) - low) * ((bands + 1) / (high - low))
    weights = maths.maximum(1 - abs(place - (_counting(count, bands) + 1)), 0)
    return maths.where(bins >= maths.floor(1.5 + limits[0] / hertz_per_bin), weights, 0)
