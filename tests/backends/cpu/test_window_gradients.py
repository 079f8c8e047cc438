"""The backward kernels, against NumPy's sums over a window's places."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import around, assert_backends_agree, some_axes
from comparing import floats


def gradient_of(build, index):
    """The gradient by one operand, under weights that differ for each element of the result."""

    def gradient(*inputs):
        return hr.grad(hr.sum(hr.sin(build(*inputs))), [inputs[index]])[0]

    return gradient


def random_options(rng, window):
    explicit = [tuple(rng.integers(0, size + 2, 2).tolist()) for size in window]
    return {
        "strides": rng.integers(1, 4, len(window)).tolist(),
        "padding": ["same", "valid", explicit][rng.integers(3)],
    }


def random_images(rng, rank, channels):
    return floats(2, *rng.integers(7, 11, rank), channels)


@pytest.mark.parametrize("seed", range(10))
def test_convolutions(seed):
    rng = np.random.default_rng(seed)
    rank, groups, inputs, outputs = rng.integers(1, [4, 3, 6, 20]).tolist()
    window = rng.integers(1, 4, rank).tolist()
    options = random_options(rng, window) | {"dilations": rng.integers(1, 4, rank).tolist()}
    x, w = random_images(rng, rank, inputs * groups), floats(*window, inputs, outputs * groups) / 8
    for index in (0, 1):
        build = gradient_of(lambda x, w: hr.nn.conv(x, w, groups=groups, **options), index)
        assert_backends_agree(build, x, w, open_axes=some_axes(rng, rank + 1))


@pytest.mark.parametrize("seed", range(8))
def test_depthwise_convolutions(seed):
    rng = np.random.default_rng(seed)
    rank, multiplier = 1 + seed % 2, 1 + (seed > 5)
    window, channels = rng.integers(1, 4, rank).tolist(), int(rng.choice([3, 40, 133]))
    options = random_options(rng, window) | {"dilations": rng.integers(1, 3, rank).tolist()}
    options |= {"strides": 1} if seed < 2 else {}
    x, w = random_images(rng, rank, channels), floats(*window, channels, multiplier)
    for index in (0, 1):
        build = gradient_of(lambda x, w: hr.nn.depthwise_conv(x, w, **options), index)
        assert_backends_agree(build, x, w, open_axes=some_axes(rng, rank + 1))


@pytest.mark.parametrize("pool", [hr.nn.max_pool, hr.nn.avg_pool])
@pytest.mark.parametrize("seed", range(4))
def test_poolings_with_ties(pool, seed):
    rng = np.random.default_rng(seed)
    window = rng.integers(2, 4, 1 + seed % 2).tolist()
    options = {"strides": int(rng.integers(1, 4)), "padding": ["same", "valid"][seed // 2]}
    x = random_images(rng, len(window), int(rng.choice([3, 40, 133]))).round()
    build = gradient_of(lambda x: pool(x, window, **options), 0)
    assert_backends_agree(build, x, open_axes=some_axes(rng, x.ndim))


def test_transposed_products_around_the_tile(target):
    lanes = target.vector_bytes // 4
    for rows, columns in zip([2, 5, 6, 7, 20], reversed(around(2 * lanes)), strict=False):
        steps = assert_backends_agree(lambda a, b: a.mT @ b, floats(9, rows), floats(9, columns))
        assert [step.ops for step in steps.steps] == [("transposed_matmul",)]


@pytest.mark.parametrize("depth", [0, 9, 300, 5000])
def test_a_transposed_product_adds_into_a_total(depth):
    def build(a, b, c):
        return a.mT @ b + (c + a.mT @ (b + 1))

    steps = assert_backends_agree(build, floats(depth, 7), floats(depth, 21), floats(7, 21)).steps
    assert [step.ops for step in steps].count(("add",)) == 1


@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_the_parts_of_a_long_integer_product_wrap(dtype):
    a, b = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(2, 2100, 5), dtype=dtype)
    assert_backends_agree(lambda a, b: a.mT @ b, a, b)


def test_a_total_that_is_an_operand_too_is_not_overwritten():
    assert_backends_agree(lambda x, b: (a := hr.exp(x)) + a.mT @ b, *floats(2, 40, 40))


def test_one_kernel_sums_any_number_of_examples():
    g = hr.Graph()
    x, w = g.placeholder("x", "float32", [None, 8, 8, 3]), g.variable("w", floats(3, 3, 3, 20))
    (dw,) = hr.grad(hr.sum(hr.nn.conv(x, w, padding="same") ** 2), [w])
    for count in (0, 1, 2, 3, 17, 150):
        feeds = {x: floats(count, 8, 8, 3)}
        expected = g.run(feeds, dw, backend="numpy")
        np.testing.assert_allclose(g.run(feeds, dw), expected, 1e-4, 1e-5 * abs(expected).max())


@pytest.mark.parametrize(
    ("shape", "filter", "options"),
    [
        ((2, 4, 5, 6), (3, 3, 2, 6), {"strides": 2, "padding": "same", "groups": 2}),
        ((1, 6, 20), (3, 2, 20), {"strides": 2, "dilations": 2}),
    ],
)
def test_a_transposed_convolution_keeps_infinities_and_nans_apart(shape, filter, options):
    rng = np.random.default_rng(0)
    x, weights = (rng.normal(size=each).astype(np.float32) for each in (shape, filter))
    x.flat[x.size // 2], x.flat[1] = np.inf, np.nan
    assert_backends_agree(lambda x: hr.nn.conv_transpose(x, weights, **options), x, open_axes=[1])


@pytest.mark.parametrize(
    ("depth", "rows", "columns", "dtype"),
    [(257, 397, 97, "float32"), (2300, 13, 33, "float32"), (20, 17, 2100, "float64")],
)
def test_transposed_products_around_the_blocks(depth, rows, columns, dtype):
    a, b = floats(depth, rows, dtype=dtype), floats(depth, columns, dtype=dtype)
    assert_backends_agree(lambda a, b: a.mT @ b, a, b)


@pytest.mark.parametrize(
    ("shape", "window", "options"),
    [
        ((2, 9, 8, 5), (3, 3), {"strides": 2, "padding": "same"}),
        ((2, 8, 7, 5), (1, 1), {"strides": 2}),
        ((3, 12, 5), (2,), {"strides": 3, "dilations": 3, "padding": [(4, 1)]}),
    ],
)
def test_strided_backward_data_multiplies_no_zeros(shape, window, options):
    build = gradient_of(lambda x, w: hr.nn.conv(x, w, **options), 0)
    report = assert_backends_agree(build, floats(*shape), floats(*window, 5, 96), open_axes=[0])
    assert sum("slice_add" in step.ops for step in report.steps) == np.prod(window)
