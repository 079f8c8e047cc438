"""Convolutions by Winograd's method, against sums in float64."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import assert_backends_agree
from comparing import floats
from headrace.backends.native.kernels.cook_toom import schemes_for
from headrace.backends.native.lowering import winograd


@pytest.fixture
def chosen(monkeypatch):
    """How each convolution that was lowered is cut; None where it is direct."""
    patchings, choose = [], winograd.choose_patching

    def noted(*arguments):
        patchings.append(choose(*arguments))
        return patchings[-1]

    monkeypatch.setattr(winograd, "choose_patching", noted)
    return patchings


@pytest.mark.parametrize("scheme", [x for window in range(1, 6) for x in schemes_for(window)])
def test_the_matrices_correlate(scheme):
    x, taps = floats(scheme.points).astype(float), floats(scheme.window).astype(float)
    result = scheme.to_outputs @ ((scheme.of_inputs @ x) * (scheme.of_filter @ taps))
    np.testing.assert_allclose(result, np.correlate(x, taps), atol=1e-13)


@pytest.mark.parametrize(
    ("shape", "window", "columns", "padding", "open_axes"),
    [
        ((2, 23, 18, 40), (3, 3), 70, "same", ()),
        ((3, 14, 14, 64), (3, 3), 200, "same", (0,)),
        ((1, 21, 30, 33), (3, 3), 64, "valid", (0, 1, 2)),
        ((1, 20, 20, 32), (5, 5), 48, ((0, 3), (4, 1)), ()),
        ((2, 16, 32, 96), (1, 3), 96, "same", ()),
        ((2, 32, 16, 96), (4, 1), 96, "same", ()),
    ],
)
def test_patches_and_their_edges(target, chosen, shape, window, columns, padding, open_axes):
    filter, bias = floats(*window, shape[-1], columns), floats(columns)

    def build(x):
        y = hr.nn.conv(x, filter, padding=padding) + bias
        return hr.nn.relu(y + hr.sum(x) * 1e-3)

    assert_backends_agree(build, floats(*shape), open_axes=open_axes)
    assert chosen and all(chosen)


def residual_block(open_sizes):
    g, filter = hr.Graph(), floats(3, 3, 64, 64) / 24
    x = g.placeholder("x", "float32", [None] * 3 + [64] if open_sizes else [1, 28, 28, 64])
    doubled = x * 2
    return g, x, hr.nn.conv(hr.abs(x), filter, padding="same") + doubled, filter


def test_few_digits_are_lost(chosen):
    g, x, y, filter = residual_block(open_sizes=False)
    value = floats(1, 28, 28, 64)
    padded = np.pad(abs(value).astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    shifted = (padded[:, i : i + 28, j : j + 28] @ filter[i, j] for i, j in np.ndindex(3, 3))
    exact = sum(shifted) + 2.0 * value
    assert abs(g.run({x: value}, y) - exact).max() < 2e-6 * abs(exact).max()
    assert chosen[0].points == 36


def test_one_kernel_serves_every_size(chosen):
    g, x, y, _ = residual_block(open_sizes=True)
    for shape in [(0, 5, 5), (1, 1, 1), (3, 2, 9), (1, 41, 7)]:
        feeds = {x: floats(*shape, 64)}
        np.testing.assert_allclose(g.run(feeds, y), g.run(feeds, y, backend="numpy"), atol=3e-5)
    assert len(chosen) == 1 and chosen[0]


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e38])
def test_an_odd_value_stays_in_its_windows(odd):
    g, x, y, _ = residual_block(open_sizes=False)
    value = floats(1, 28, 28, 64)
    value[0, 9, 13, 5] = odd
    expected = g.run({x: value}, y, backend="numpy")
    assert np.isfinite(expected[0, :8]).all()
    np.testing.assert_allclose(g.run({x: value}, y), expected, rtol=1e-5, atol=3e-5)
