"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts
from headrace.functional import fft
from headrace.functional.array.manipulation import ensure_shape
from headrace.functional.tensor import Tensor

_RANKS = {"": 1, "2D": 2, "3D": 3}


def _names(*stems: str) -> list[str]:
    return [stem + ending for stem in stems for ending in _RANKS]


def _axes(site: Site) -> range:
    return range(-_RANKS[site.node.op.partition("FFT")[2]], 0)


@converts(*_names("FFT", "IFFT", "BatchFFT", "BatchIFFT"))
def complex_transform(x: Tensor, *, site: Site) -> Tensor:
    for axis in _axes(site):
        x = (fft.ifft if "IFFT" in site.node.op else fft.fft)(x, axis=axis)
    return x


@converts(*_names("RFFT"))
def real_transform(x: Tensor, lengths: Tensor, *, site: Site) -> Tensor:
    lengths = ensure_shape(lengths, [len(_axes(site))])
    x = fft.rfft(x, n=lengths[-1])
    for axis in _axes(site)[:-1]:
        x = fft.fft(x, n=lengths[axis], axis=axis)
    return x


@converts(*_names("IRFFT"))
def inverse_real_transform(x: Tensor, lengths: Tensor, *, site: Site) -> Tensor:
    lengths = ensure_shape(lengths, [len(_axes(site))])
    for axis in _axes(site)[:-1]:
        x = fft.ifft(x, n=lengths[axis], axis=axis)
    return fft.irfft(x, n=lengths[-1])
