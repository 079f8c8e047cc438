"""`hr.nn` and `hr.image`, against SciPy and plain loops."""

import itertools
import math

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
import scipy.stats

import headrace as hr
from comparing import assert_builds, assert_same, computed, floats

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.maximum(x, 0.2 * x),
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "selu": lambda x: 1.05070098736 * np.where(x > 0, x, 1.67326324235 * (np.exp(x) - 1)),
    "silu": lambda x: x * scipy.special.expit(x),
    "gelu": lambda x: x * scipy.stats.norm.cdf(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "sigmoid": scipy.special.expit,
    "tanh": np.tanh,
}
SLIDINGS = [
    {"strides": (1, 1), "padding": "valid"},
    {"strides": (2, 3), "padding": "same"},
    {"strides": (2, 1), "padding": [(2, 0), (1, 1)]},
]
DILATED = {"strides": (1, 1), "padding": "same", "dilations": (2, 1)}


def windows(x, window, strides, padding, dilations=None, fill=0.0):
    """Each window of x as [batch, *position, *window, channels], picked one element at a time."""
    dilations = dilations or [1] * len(window)
    starts = []
    for axis, (size, stride) in enumerate(zip(x.shape[1:-1], strides, strict=True)):
        extent = (window[axis] - 1) * dilations[axis] + 1
        if padding == "same":
            total = max((math.ceil(size / stride) - 1) * stride + extent - size, 0)
            before, after = total // 2, total - total // 2
        else:
            before, after = (0, 0) if padding == "valid" else padding[axis]
        starts.append(range(-before, size + after - extent + 1, stride))
    result = np.full((len(x), *map(len, starts), *window, x.shape[-1]), fill)
    for position in np.ndindex(*map(len, starts)):
        for offset in np.ndindex(*window):
            at = [
                s[p] + o * d for s, p, o, d in zip(starts, position, offset, dilations, strict=True)
            ]
            if all(0 <= i < size for i, size in zip(at, x.shape[1:-1], strict=True)):
                result[:, *position, *offset] = x[:, *at]
    return result


def convolved(x, filter, **sliding):
    patches = windows(x, filter.shape[:-2], **sliding)
    return np.tensordot(patches, filter, filter.ndim - 1).astype("f")


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(backend, name):
    x = np.concatenate([floats(20) * 3, np.float32([0, -100, 100])])
    expected = ACTIVATIONS[name](x.astype(np.float64)).astype("f")
    assert_builds(backend, getattr(hr.nn, name), expected, x)


def test_approximate_gelu(backend):
    x = floats(20) * 3
    expected = x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))
    assert_same(computed(backend, lambda x: hr.nn.gelu(x, approximate=True), x), expected)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [-1, 0])
def test_softmax_of_large_and_masked_logits(backend, name, axis):
    x = floats(3, 21) + 500
    x[1, 2] = -np.inf
    expected = getattr(scipy.special, name)(x, axis)
    assert_builds(backend, lambda x: getattr(hr.nn, name)(x, axis), expected, x)


def test_one_hot(backend):
    def build(indices):
        return hr.nn.one_hot(indices, 3), hr.nn.one_hot(indices, 3, on=5, off=-1, axis=0)

    hits = np.array([[0, 0, 1], [1, 0, 0], [0, 0, 0], [0, 0, 0]])
    expected = hits.astype("f"), np.int32(hits.T * 6 - 1)
    assert_builds(backend, build, expected, np.int32([2, 0, 3, -1]), needs_rank=True)


def test_linear(backend):
    x, w, b = floats(5, 4), floats(4, 3), floats(3)
    expected = x @ w + b, x @ w
    assert_builds(backend, lambda x: (hr.nn.linear(x, w, b), hr.nn.linear(x, w)), expected, x)


def test_layer_norm(backend):
    x, scale = floats(4, 9), floats(9)
    expected = scipy.stats.zscore(x, -1) * scale + 2
    assert_builds(
        backend, lambda x: hr.nn.layer_norm(x, scale=scale, offset=2, epsilon=0), expected, x
    )


@pytest.mark.parametrize("sliding", [*SLIDINGS, DILATED])
def test_conv(backend, sliding):
    x, filter = floats(2, 7, 6, 3), floats(3, 2, 3, 5)
    expected = convolved(x, filter, **sliding)
    assert_builds(backend, lambda x: hr.nn.conv(x, filter, **sliding), expected, x)


@pytest.mark.parametrize(
    ("shape", "window"), [((2, 9, 3), (4,)), ((1, 4, 3, 5, 2), (2, 3, 2)), ((0, 4, 4, 2), (3, 3))]
)
def test_conv_of_lines_volumes_and_no_images_by_a_fed_filter(backend, shape, window):
    x, filter = floats(*shape), floats(*window, shape[-1], 4)
    sliding = {"strides": (2,) * len(window), "padding": "same"}
    expected = convolved(x, filter, **sliding)
    assert_builds(
        backend, lambda x, w: hr.nn.conv(x, w, **sliding), expected, x, filter, needs_rank=True
    )


def test_grouped_conv(backend):
    x, filter = floats(1, 5, 5, 6), floats(3, 3, 3, 4)
    pairs = zip(np.split(x, 2, -1), np.split(filter, 2, -1), strict=True)
    expected = np.concatenate([convolved(*pair, **SLIDINGS[0]) for pair in pairs], -1)
    assert_builds(backend, lambda x: hr.nn.conv(x, filter, groups=2), expected, x)


@pytest.mark.parametrize(("sliding", "multiplier"), [*((s, 1) for s in SLIDINGS), (DILATED, 2)])
def test_depthwise_conv(backend, sliding, multiplier):
    x, filter = floats(2, 7, 6, 5), floats(3, 2, 5, multiplier)
    products = np.einsum("nhwijc,ijcm->nhwcm", windows(x, (3, 2), **sliding), filter)
    expected = products.reshape(*products.shape[:3], -1).astype("f")
    assert_builds(backend, lambda x: hr.nn.depthwise_conv(x, filter, **sliding), expected, x)


@pytest.mark.parametrize(
    ("sliding", "size", "stated"),
    [
        (SLIDINGS[0], (5, 4), False),
        (SLIDINGS[1], (6, 6), False),
        (SLIDINGS[1], (5, 4), True),
        (SLIDINGS[2], (6, 3), True),
        (DILATED, (5, 3), False),
    ],
)
def test_conv_transpose_is_the_adjoint_of_conv(backend, sliding, size, stated):
    filter, count = floats(3, 2, 2, 3), math.prod(size) * 2
    matrix = convolved(np.eye(count).reshape(count, *size, 2), filter, **sliding)
    y = floats(1, *matrix.shape[1:])
    expected = np.tensordot(matrix, y[0], 3).reshape(1, *size, 2)
    options = {**sliding, "size": size if stated else None}
    assert_builds(backend, lambda y: hr.nn.conv_transpose(y, filter, **options), expected, y)


def test_conv_transpose_in_groups(backend):
    y, filter = floats(2, 3, 4), floats(2, 3, 4)
    halves = [np.einsum("blc,woc->blwo", y[..., i : i + 2], filter[..., i : i + 2]) for i in (0, 2)]
    expected = np.concatenate(halves, -1).reshape(2, 6, 6)
    options = {"strides": 2, "groups": 2}
    assert_builds(backend, lambda y: hr.nn.conv_transpose(y, filter, **options), expected, y)


def test_batch_norm_after_a_padded_conv(backend):
    def block(x):
        y = hr.nn.conv(hr.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), filter)
        return hr.nn.relu(hr.nn.batch_norm(y, mean, variance, scale=scale, offset=offset) + x)

    x, filter = floats(1, 5, 5, 4), floats(3, 3, 4, 4)
    mean, variance, scale, offset = floats(4, 4) ** 2
    y = convolved(x, filter, strides=(1, 1), padding="same")
    expected = np.maximum((y - mean) / np.sqrt(variance + 1e-3) * scale + offset + x, 0)
    assert_builds(backend, block, expected, x)


@pytest.mark.parametrize("sliding", SLIDINGS)
@pytest.mark.parametrize(("name", "reduce"), [("max_pool", np.nanmax), ("avg_pool", np.nanmean)])
def test_padding_takes_no_part_in_pooling(backend, name, reduce, sliding):
    x = floats(2, 7, 6, 3) - 5
    expected = reduce(windows(x, (3, 2), **sliding, fill=np.nan), (3, 4)).astype("f")
    assert_builds(backend, lambda x: getattr(hr.nn, name)(x, (3, 2), **sliding), expected, x)


@pytest.mark.parametrize("shape", [(1, 4, 4, 2), (1, 2, 2, 3), (2, 6, 3)])
def test_pooling_windows_do_not_overlap_by_default(backend, shape):
    x, rank = floats(*shape), len(shape) - 2
    x.flat[0] = np.nan
    expected = windows(x, [2] * rank, [2] * rank, "valid").max(tuple(range(-1 - rank, -1)))
    assert_builds(backend, lambda x: hr.nn.max_pool(x, 2), expected.astype("f"), x, needs_rank=True)


def source_coordinates(alignment, old, new):
    return {
        "half_pixel": (np.arange(new) + 0.5) * old / new - 0.5,
        "align_corners": np.linspace(0, old - 1, new),
        "asymmetric": np.arange(new) * old / new,
    }[alignment]


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("alignment", ["half_pixel", "align_corners", "asymmetric"])
def test_resize(backend, method, alignment):
    x, size = floats(2, 4, 8, 3), (7, 3)
    grid = [source_coordinates(alignment, *pair) for pair in zip(x.shape[1:3], size, strict=True)]
    if method == "nearest":
        grid = [np.floor(at if alignment == "asymmetric" else at + 0.5) for at in grid]
    points = np.transpose(list(itertools.product(range(2), *grid, range(3))))
    expected = scipy.ndimage.map_coordinates(x, points, order=1, mode="nearest")
    assert_builds(
        backend,
        lambda x: hr.image.resize(x, size, method=method, alignment=alignment),
        expected.reshape(2, *size, 3),
        x,
    )


def test_a_local_response_norm_of_any_radius_costs_no_more_than_its_channels(backend):
    g, x = hr.Graph(), np.float32([[1, 2, 3]])
    y = hr.nn.local_response_norm(g.placeholder("x", "float32", [None, 3]), radius=10**12)
    np.testing.assert_allclose(g.run({"x": x}, y, backend=backend), x / 15**0.5, rtol=1e-6)


def test_an_axis_that_is_no_integer_is_refused():
    x = hr.Graph().placeholder("x", "float32", [None, 3])
    with pytest.raises(hr.ShapeError, match="no axis None"):
        hr.concat([x, x], axis=None)
    for axis in (None, "last"):
        with pytest.raises(hr.ShapeError, match="An axis is an integer"):
            hr.expand_dims(x, axis)


@pytest.mark.parametrize(("pool", "reduce"), [(hr.nn.max_pool, np.max), (hr.nn.avg_pool, np.mean)])
def test_a_window_far_larger_than_its_input_costs_no_more_than_the_input(pool, reduce):
    x, g = np.arange(12, dtype="float32").reshape(1, 3, 4, 1), hr.Graph()
    y = pool(g.constant(x), 1_000_000, strides=1, padding="same")
    assert_same(g.run({}, y, backend="numpy"), np.full(x.shape, reduce(x)))
