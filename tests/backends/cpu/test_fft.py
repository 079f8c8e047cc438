"""The FFT kernel, and the complex arithmetic around it, against NumPy's."""

import numpy as np
import pytest

import headrace as hr


def run(build, x, shape=None):
    """The results of `build`, which must all come from generated code."""
    g = hr.Graph()
    fed = g.placeholder("x", x.dtype, [None, *x.shape[1:]] if shape is None else shape)
    outputs = build(fed)
    assert not g.explain({fed: x}, outputs).fallbacks
    return g.run({fed: x}, outputs)


def parts(z):
    return [hr.real(z), hr.imag(z)]


@pytest.mark.parametrize(
    ("name", "length", "given", "rows"),
    [
        ("rfft", 1, 3, 2),
        ("rfft", 512, 400, 9),
        ("rfft", 8192 * 3, 50, 2),
        ("fft", 2 * 3 * 5 * 7, 300, 5),
        ("ifft", 4 * 31, 124, 1),
        ("irfft", 16, 20, 4),
        ("irfft", 45, 12, 3),
    ],
)
def test_transforms(name, length, given, rows):
    x = np.random.default_rng(0).normal(size=(rows, given, 2))

    def build(x):
        signal = x[..., 0] if name == "rfft" else hr.complex(x[..., 0], x[..., 1])
        y = getattr(hr.fft, name)(signal, n=length)
        return [y] if name == "irfft" else parts(y)

    expected = getattr(np.fft, name)(x[..., 0] if name == "rfft" else x @ [1, 1j], length)
    for actual, part in zip(run(build, x, [None, None, 2]), (np.real, np.imag), strict=False):
        np.testing.assert_allclose(actual, part(expected), rtol=0, atol=1e-12)


def test_filtering_along_another_axis_leaves_no_complex_tensor():
    rng = np.random.default_rng(1)
    x, response = rng.normal(size=(3, 20, 6)).astype(np.float32), rng.normal(size=(20, 1, 2))
    response = (response @ [1, 1j]).astype(np.complex64)

    def build(x):
        z = hr.conj(hr.fft.fft(x, axis=1) * response - 1)
        return [abs(z[:, 2:7]), *parts(hr.fft.ifft(hr.concat([z, -z], axis=2), axis=1))]

    z = np.conj(np.fft.fft(x.astype(float), axis=1) * response - 1)
    back = np.fft.ifft(np.concatenate([z, -z], axis=2), axis=1)
    for actual, expected in zip(run(build, x), [abs(z[:, 2:7]), back.real, back.imag], strict=True):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_magnitude_overflows_only_if_it_must(dtype):
    big, tiny = np.finfo(dtype).max / 8, np.finfo(dtype).tiny
    x = np.array([[3 * big, 4 * big], [3 * tiny, 4 * tiny], [np.nan, -np.inf], [np.nan, 1]], dtype)
    (actual,) = run(lambda x: [abs(hr.complex(x[:, 0], x[:, 1]))], x)
    np.testing.assert_allclose(actual, [5 * big, 5 * tiny, np.inf, np.nan], rtol=1e-6)


def test_a_nan_stays_in_its_signal():
    x = np.ones((3, 8), np.float32)
    x[1, 2] = np.nan
    (actual,) = run(lambda x: [hr.real(hr.fft.rfft(x))], x)
    np.testing.assert_array_equal(actual[::2], [[8, 0, 0, 0, 0]] * 2)
    assert np.isnan(actual[1, 0])
