"""Convolutions by Winograd's method, against sums in float64."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import assert_backends_agree
from comparing import floats
from headrace.backends.cpu.kernels.conv.cook_toom import schemes_for
from headrace.backends.cpu.lowering.ops import winograd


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


def exact_conv(x, filter):
    """With "same" padding, in float64."""
    (height, width), window = x.shape[1:3], filter.shape[:2]
    padded = np.pad(x.astype(float), [(0, 0), *(((n - 1) // 2, n // 2) for n in window), (0, 0)])
    taps = np.ndindex(window)
    return sum(padded[:, i : i + height, j : j + width] @ filter[i, j] for i, j in taps)


def images():
    plain = abs(floats(1, 20, 20, 64))
    for mark in (30, 1e3, -9999, 1e9, 3e38, np.inf, np.nan):
        for channels in (slice(None), 5):
            marked = plain.copy()
            marked[0, 9, 13, channels] = marked[0, 0, 1, channels] = mark
            yield marked
    yield from (mask * plain for mask in (floats(20, 20, 1) > 1.5, plain > 3))
    yield from (plain * 1e-25, plain * 1e25, plain * 10 ** (2 * floats(20, 20, 1)))
    yield np.eye(64)[(plain[..., 0] * 2).astype(int)] + plain * 1e-4  # chances of classes


def filters(window):
    plain = floats(*window, 64, 64) / 24
    causal = (np.arange(np.prod(window)) < np.prod(window) // 2).reshape(*window, 1, 1)
    yield from (plain, abs(plain), plain * causal, plain * np.where(causal, 1, 1e-9))
    yield from (plain * 10 ** (2 * floats(64, 1)), plain * 10 ** (2 * floats(64)), plain * 1e-8)
    yield from (abs(plain) * np.eye(64), abs(plain) * (1 - np.eye(64)))


@pytest.mark.parametrize(("window", "count"), [((3, 3), None), ((5, 5), 2)])
def test_errors_are_small_beside_a_results_own_terms(chosen, window, count):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [1, 20, 20, 64])
    variable = g.variable("filter", floats(*window, 64, 64))
    y, assigned = hr.nn.conv(x, variable, padding="same"), g.placeholder("new", "float32", None)
    assignment = hr.assign(variable, assigned)
    for filter in (each.astype("float32") for each in [*filters(window)][:count]):
        g.run({assigned: filter}, assignment, backend="numpy")
        for image in (each.astype("float32") for each in images()):
            with np.errstate(all="ignore"):
                exact, terms = exact_conv(image, filter), exact_conv(abs(image), abs(filter))
                result, fits = g.run({x: image}, y), terms < 3e38
                assert (abs(result - exact) <= 2e-5 * terms + 1e-37)[fits].all()
            np.testing.assert_array_equal(result[~np.isfinite(terms)], exact[~np.isfinite(terms)])
    assert chosen == [chosen[0]] and chosen[0]


def test_a_result_whose_terms_are_all_zero_is_zero(chosen):
    g, filter = hr.Graph(), np.maximum(floats(3, 3, 64, 64), 0)
    x, mask = g.placeholder("x", "float32", [1, 20, 20, 64]), floats(1, 20, 20, 64) > 2.5
    y = hr.nn.conv(x, g.variable("filter", filter), padding="same")
    seen = g.run({x: mask.astype("float32")}, y > 0)
    np.testing.assert_array_equal(seen, exact_conv(mask, filter) > 0)
    assert chosen[0] and not seen.all()


def test_counts_are_exact():
    g, filter = hr.Graph(), np.ones((3, 3, 64, 64), "float32")
    x, mask = g.placeholder("x", "float32", [1, 20, 20, 64]), floats(1, 20, 20, 64) > 0
    counts = g.run({x: mask.astype("float32")}, hr.nn.conv(x, filter, padding="same"))
    np.testing.assert_array_equal(counts, exact_conv(mask, filter))
