"""Each rewrite against the bound in docs/architecture.md, on large, tiny and non-finite values."""

import numpy as np
import pytest

import headrace as hr
from comparing import floats

BOUND = 2e-5  # of the sum of the magnitudes of a result's terms
SMALLEST, LARGEST = np.finfo("float32").tiny, np.finfo("float32").max
AROUND = [(0, 0), (1, 1), (2, 0), (0, 0)]


def normalised(y, w):
    return (y + w(8) + w(1, 8)) * w(1, 1, 8) + w(1, 1, 1, 8)


def transposed(window, **options):
    return lambda x, w: hr.nn.conv_transpose(x, w(*window, 5, 8), **options)


# Each takes x of [2, 6, 6, 8] and a maker of weights, and grows with every magnitude. So the same
# function of the magnitudes gives the sum of those of the terms.
REWRITES = {
    "batch norm behind a product": lambda x, w: normalised(x @ w(8, 8), w),
    "batch norm behind a convolution": lambda x, w: normalised(hr.nn.conv(x, w(3, 3, 8, 8)), w),
    "absorbed padding": lambda x, w: hr.nn.conv(hr.pad(x, AROUND), w(3, 3, 8, 4)),
    "skipped padding": lambda x, w: hr.nn.depthwise_conv(hr.pad(x, AROUND), w(3, 3, 8, 2)),
    "padding of a maximum": lambda x, w: hr.nn.max_pool(hr.pad(hr.nn.relu(x), AROUND), 3),
    "global pooling": lambda x, w: hr.nn.avg_pool(x, 6),
    "distant axes": lambda x, w: hr.mean(x, axis=(0, 2)),
    "transposed convolution": transposed((3, 3), padding="same"),
    "strided transposed convolution": transposed((3, 3), strides=2),
    "window below the stride": transposed((1, 2), strides=3),
    "strided and dilated": transposed((2, 2), strides=2, dilations=2),
    "transposed product": lambda x, w: x[0, 0].T @ x[1, 2] + x[0, :, 1].T @ x[0, 3],
    "moved reshape": lambda x, w: hr.reshape(hr.reshape(x, [-1, 8]) @ w(8, 8), x.shape) + w(8),
    "moved transpose": lambda x, w: hr.sum(hr.permute_dims(x, [0, 3, 1, 2]) * w(8, 1, 1), axis=1),
    "single column": lambda x, w: hr.reshape(x, [4, 144]) @ w(144, 1),
    "powers": lambda x, w: x**2 + x**3,
    "neutral operands": lambda x, w: (x * 1 - 0) / 1,
    "zero factor": lambda x, w: x * 0 + 0,
}


def values():
    plain = floats(2, 6, 6, 8)
    yield from (plain, plain * 1e30, plain * 1e-30, plain * (floats(6, 6, 1) > 1))
    for odd in (-9999, 1e9, 3e38, np.inf, -np.inf, np.nan):
        marked = plain.copy()
        marked[0, 2, 3, 1] = marked[1, 5, 0] = odd
        yield marked


def runner(build, dtype, weights, backend):
    g = hr.Graph()
    x = g.placeholder("x", dtype, [2, 6, 6, 8])
    y = build(x, lambda *shape: g.constant(weights(floats(*shape)).astype(dtype)))
    return lambda value: g.run({x: value.astype(dtype)}, y, backend=backend)


@pytest.mark.parametrize("scale", [1, 1e-20, 1e20])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewrite_changes_only_rounding(rewrite, scale):
    build = REWRITES[rewrite]
    native, plain = (runner(build, "float32", lambda w: w * scale, b) for b in ("native", "numpy"))
    magnitudes = runner(build, "float64", lambda w: abs(w * scale), "numpy")
    for x in values():
        result, expected, terms = native(x), plain(x), magnitudes(abs(x))
        fits, odd = np.isfinite(expected) & (terms < LARGEST), ~np.isfinite(terms)
        assert (abs(result[fits] - expected[fits]) <= BOUND * terms[fits] + SMALLEST).all()
        assert np.isfinite(result[fits]).all()
        np.testing.assert_array_equal(np.isfinite(result[odd]), np.isfinite(expected[odd]))
        if scale == 1:  # so that no finite term overflows beside an infinite one
            np.testing.assert_array_equal(result[odd], expected[odd])


def on_both_back_ends(build, *feeds):
    g = hr.Graph()
    inputs = {g.placeholder(f"x{i}", x.dtype, x.shape): x for i, x in enumerate(feeds)}
    y = build(*inputs)
    return [g.run(inputs, y, backend=backend) for backend in ("native", "numpy")]


@pytest.mark.parametrize("strides", [1, 2])
def test_an_infinite_weight_reaches_only_its_pixels_of_a_transposed_convolution(strides):
    filter = floats(4, 4, 3, 2)
    filter[0, 3, 1, 1] = np.inf
    result, expected = on_both_back_ends(
        lambda x, w: hr.nn.conv_transpose(x, w, strides=strides), floats(1, 5, 5, 2), filter
    )
    assert not np.isnan(expected).any()
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("odd", [-np.inf, np.inf, np.nan, -3e38, 1e-30])
@pytest.mark.parametrize("operand", range(4))
def test_attention_keeps_an_odd_value_where_it_belongs(operand, odd):
    feeds = [floats(2, 9, 4), floats(2, 4, 7), floats(2, 7, 5), floats(2, 9, 7)]
    feeds[operand][0, 1, 2] = feeds[operand][1, 3] = odd
    if operand < 2:
        feeds[operand][feeds[operand] == np.float32(-3e38)] = -1e30  # its products must fit
    result, expected = on_both_back_ends(
        lambda q, k, v, mask: hr.nn.softmax(q * 0.5 @ (k * 0.5) + mask) @ v, *feeds
    )
    np.testing.assert_allclose(result, expected, rtol=BOUND, atol=1e-6)


@pytest.mark.parametrize("source", ["constant", "variable"])
@pytest.mark.parametrize(
    ("size", "weight", "scale"), [(1e-30, 1e20, 1e20), (1e30, 1e-30, 1e-20), (1, 1, np.inf)]
)
def test_a_scale_is_applied_to_the_product(source, size, weight, scale):
    g, row = hr.Graph(), np.float32([[3, -1]]) * np.float32(size)
    x, matrix = g.placeholder("x", "float32", [1, 2]), np.float32([[1, 1], [1, -1]]) * weight
    scales = np.float32([scale, scale])
    factor = g.constant(scales) if source == "constant" else g.variable("scale", np.ones(2, "f4"))
    y = x @ g.constant(matrix) * factor + 0
    if source == "variable":
        g.run({x: row}, y)
        g.run({}, hr.assign(factor, scales))
    np.testing.assert_allclose(g.run({x: row}, y), row @ matrix * scales, rtol=1e-6)


@pytest.mark.parametrize("step", [1, 0.5])
def test_an_intended_rounding_is_kept(step):
    row, large = np.float32([[0.3, 1.6, 2.4, -7.7]]), 1.5 * 2**23
    result, _ = on_both_back_ends(lambda x: x @ np.eye(4, dtype="f4") * step + large - large, row)
    np.testing.assert_array_equal(result, np.rint(row * step))


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_a_zero_keeps_its_sign(zero):
    x = np.float32([0.0, -0.0])
    result, _ = on_both_back_ends(lambda x: hr.stack([x - zero, x + zero, x * zero]), x)
    np.testing.assert_array_equal(np.signbit(result), np.signbit([x - zero, x + zero, x * zero]))


@pytest.mark.parametrize(
    ("shape", "axis"), [((4,), 0), ((3, 999), 1), ((999, 3), 0), ((70_001,), 0), ((9999, 5), 0)]
)
def test_a_mean_does_not_overflow(shape, axis):
    result, _ = on_both_back_ends(lambda x: hr.mean(x, axis=axis), np.full(shape, -LARGEST))
    assert (result == -LARGEST).all()


DEPTH = 1 << 20
DEEP = {
    "dot product": lambda x: x @ x,
    "packed columns": lambda x: hr.reshape(x, [1, -1]) @ np.full((DEPTH, 5), 0.1, "f4"),
    "single column": lambda x: hr.reshape(x, [1, -1]) @ np.full((DEPTH, 1), 0.1, "f4"),
    "transposed product": lambda x: hr.reshape(x, [-1, 2]).T @ hr.reshape(x, [-1, 2]) * 2,
    "convolution": lambda x: hr.nn.conv(
        hr.reshape(x, [1, 1024, 64, 16]), np.full((1024, 32, 16, 5), 0.2, "f4"), strides=(1, 64)
    ),
    "depthwise convolution": lambda x: hr.nn.depthwise_conv(
        hr.reshape(x[: DEPTH // 64], [1, 256, 64, 1]), np.full((256, 64, 1, 1), 6.4, "f4")
    ),
    "depthwise filter's gradient": lambda x: hr.grad(
        hr.sum(
            hr.nn.depthwise_conv(hr.reshape(x, [1, 1, -1, 1]), w := hr.reshape(x[0], [1] * 4)) * 0.1
        ),
        w,
    ),
    "attention": lambda x: (
        hr.nn.softmax(x[:2, None] @ hr.cumulative_sum(x * 0)[None]) @ x[:, None] * (0.1 * DEPTH)
    ),
}


@pytest.mark.parametrize("declared", [DEPTH, None])
@pytest.mark.parametrize("sum", DEEP)
def test_a_deep_sum_is_taken_in_runs(sum, declared):
    """Equal terms are the worst case: one accumulator would be off by a hundredth."""
    g = hr.Graph()
    x = g.placeholder("x", "float32", [declared])
    result = g.run({x: np.full(DEPTH, 0.1, "float32")}, DEEP[sum](x))
    np.testing.assert_allclose(result, 0.01 * DEPTH, rtol=BOUND)
