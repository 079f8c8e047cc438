"""Matrix products, convolutions and pooling, at the edges of their tiles."""

import dataclasses

import numpy as np
import pytest

import headrace as hr
from against_numpy import around, assert_backends_agree, some_axes
from comparing import floats
from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes
from headrace.backends.cpu.kernels.gemm.tiling import Walk, choose_tiling
from headrace.backends.cpu.llvm.target import current_target
from headrace.ir.types import TensorType
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply


def usual_tile(target):
    return choose_tiling(
        target,
        GemmTypes.all(np.dtype("f")),
        Walk((720,), (64,)),
        Walk((64,), (1,)),
        960,
        packed=True,
    )


def with_random_ending(rng, y, residual):
    """What may follow a product, and be applied before it stores."""
    channels = y.shape[-1]
    endings = [
        lambda: y,
        lambda: hr.nn.relu6(y + floats(channels)),
        lambda: hr.nn.silu(y * floats(channels) - 0.5),
        lambda: hr.nn.relu(y + floats(channels) + residual(y)),
        lambda: hr.nn.leaky_relu(y, floats(channels)).astype("float64"),
    ]
    return endings[rng.integers(len(endings))]()


@pytest.mark.parametrize("packed", [True, False])
def test_products_around_the_tile(target, packed):
    tile = usual_tile(target)
    for rows, columns in zip(around(tile.rows), reversed(around(tile.columns)), strict=False):
        a, b = floats(rows, 7), floats(7, columns)
        assert_backends_agree(lambda x, y, b=b: x @ (b if packed else y), a, b)


def test_one_kernel_serves_every_size_of_a_product(target):
    tile, g = usual_tile(target), hr.Graph()
    a, b = (g.placeholder(name, "float32", [None, None]) for name in "ab")
    f = g.function([a, b], a @ b)
    for rows in [*range(11), *around(tile.rows), 700]:
        for depth in (0, 1, 33):
            for columns in [0, *around(tile.columns), 300]:
                x, y = floats(rows, depth), floats(depth, columns)
                np.testing.assert_allclose(f(x, y), x @ y, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 700, 333), (50, 3000, 70), (999, 9, 40), (900, 300, 300), (21, 77, 1), (9, 64, 2)],
)
def test_products_that_are_cut_into_blocks(target, rows, depth, columns):
    weights = floats(depth, columns)
    assert_backends_agree(lambda x: hr.tanh(x @ weights * 0.01 + 1), floats(rows, depth))


@pytest.mark.parametrize("rows", [0, 1, 8, 65, 400])
def test_large_weights_meet_any_number_of_rows(rows):
    weights = floats(130, 701)
    assert_backends_agree(lambda x: x @ weights + 1, floats(rows, 130), open_axes=(0,))


@pytest.mark.parametrize("activation", [hr.nn.relu, hr.tanh])
def test_a_tile_past_the_last_row_stores_each_row_once(target, activation):
    g, weights = hr.Graph(), floats(40, 40) / 6
    x = g.placeholder("x", "float32", [None, 40])
    f = g.function([x], y := activation(x @ weights + hr.cumulative_sum(x, axis=1)))
    for rows in range(1, 18):
        value = floats(rows, 40)
        np.testing.assert_allclose(f(value), g.run({x: value}, y, backend="numpy"), atol=2e-5)


@pytest.mark.parametrize("columns", [512, 333])
def test_a_large_operand_that_is_fed_is_packed_in_the_run(target, columns):
    a, b = floats(19, 801), floats(801, columns)
    assert_backends_agree(lambda x, y: x @ y + 1, a, b, open_axes=(0,))
    assert_backends_agree(lambda y, x: x @ y, b, a, open_axes=(0,))
    report = assert_backends_agree(lambda x, y: x @ y.mT, a, b.T.copy())
    assert report.steps[0].kernels[0] == "PackMatrix(float32)"


@pytest.mark.parametrize("dtype", ["float64", "int32", "uint8"])
@pytest.mark.parametrize(("left", "right"), [((2, 1, 5, 4), (3, 4, 9)), ((5, 4), (2, 4, 3))])
def test_batches_of_products_broadcast(dtype, left, right):
    a, b = (abs(floats(*shape) * 9).astype(dtype) for shape in (left, right))
    assert_backends_agree(lambda x, y: x @ y, a, b, open_axes=(0, 1))
    assert_backends_agree(lambda x: x @ b, a)


def random_sliding(rng, rank):
    window = rng.integers(1, 5, rank).tolist()
    options = {
        "strides": rng.integers(1, 4, rank).tolist(),
        "padding": ["same", "valid", rng.integers(0, 3, (rank, 2)).tolist()][rng.integers(3)],
    }
    return window, rng.integers(1, 3, rank).tolist(), options, rng.integers(7, 24, rank).tolist()


@pytest.mark.parametrize("seed", range(10))
def test_random_convolutions(target, seed):
    rng = np.random.default_rng([seed, target.vector_bytes])
    rank, groups = int(rng.choice([1, 2, 2, 2, 3])), int(rng.choice([1, 1, 3]))
    window, dilations, options, space = random_sliding(rng, rank)
    inputs, outputs = int(rng.integers(1, 9)), int(rng.choice(around(usual_tile(target).columns)))
    x, w = floats(2, *space, inputs * groups), floats(*window, inputs, outputs * groups)

    def build(x, fed):
        filter = fed if seed % 4 == 0 else w
        y = hr.nn.conv(x, filter, dilations=dilations, groups=groups, **options)
        return with_random_ending(rng, y, lambda y: hr.flip(hr.full_like(y, fed[(0,) * w.ndim])))

    assert_backends_agree(build, x, w, open_axes=some_axes(rng, x.ndim))


@pytest.mark.parametrize("seed", range(10))
def test_random_depthwise_convolutions(target, seed):
    rng = np.random.default_rng([seed, target.vector_bytes])
    window, dilations, options, space = random_sliding(rng, int(rng.choice([1, 2, 2, 2])))
    channels = int(rng.choice([*around(target.vector_bytes // 4), 300]))
    x, w = floats(2, *space, channels), floats(*window, channels, int(rng.choice([1, 1, 2])))

    def build(x):
        y = hr.nn.depthwise_conv(x, w, dilations=dilations, **options)
        return with_random_ending(rng, y, hr.flip)

    assert_backends_agree(build, x, open_axes=some_axes(rng, x.ndim - 1))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("pool", [hr.nn.max_pool, hr.nn.avg_pool])
def test_random_pooling(target, pool, seed):
    rng = np.random.default_rng([seed, target.vector_bytes])
    window, _, options, space = random_sliding(rng, int(rng.choice([1, 2, 2])))
    x = floats(3, *space, int(rng.choice([*around(target.vector_bytes // 4), 300]))) - 2
    x[0, 3] = np.nan
    assert_backends_agree(lambda x: pool(x, window, **options), x, open_axes=some_axes(rng, x.ndim))


def test_one_kernel_serves_every_size_of_an_image(target):
    g, lanes = hr.Graph(), target.vector_bytes // 4
    x = g.placeholder("x", "float32", [None, None, None, lanes + 1])
    y = hr.nn.depthwise_conv(x, floats(3, 5, lanes + 1, 1), strides=[1, 2], padding="same")
    y = hr.nn.avg_pool(hr.nn.conv(y, floats(3, 3, lanes + 1, 5), padding="same"), 2, padding="same")
    for height, width in [(0, 3), (3, 0), (1, 1), (2, 5), (9, 16), (4, 17), (3, 41), (60, 64)]:
        feed = {x: floats(2, height, width, lanes + 1)}
        np.testing.assert_allclose(g.run(feed, y), g.run(feed, y, backend="numpy"), atol=1e-4)


@immutable
class WideningMatMul(MatMul):
    """Operands of any types, and sums in another."""

    sums: str = "float32"

    def infer(self, check, a, b):
        return TensorType(np.dtype(self.sums), (a.dims[0], b.dims[1]))


@pytest.mark.parametrize(
    ("left", "right", "sums"),
    [
        ("int16", "int16", "int32"),
        ("int8", "uint8", "int64"),
        ("float32", "int8", "float32"),
        ("float32", "int16", "float64"),
    ],
)
@pytest.mark.parametrize(("columns", "fed"), [(37, False), (1, False), (37, True)])
def test_operands_are_stored_narrow_and_summed_wide(left, right, sums, columns, fed):
    rng, g = np.random.default_rng(0), hr.Graph()
    x = rng.integers(-128, 128, (15, 70)).astype(left)
    weights = rng.integers(-1000, 1000, (70, columns)).astype(right)
    a, b = g.placeholder("a", left, [None, 70]), g.placeholder("b", right, weights.shape)
    y = apply(WideningMatMul(sums=sums), a, b if fed else g.constant(weights))
    expected = x.astype(np.int64) @ weights.astype(np.int64)
    assert np.abs(expected).max() > 2**15  # beyond any of the integer operands
    assert not g.explain(None, y).fallbacks
    np.testing.assert_array_equal(g.run({a: x, b: weights}, y), expected.astype(sums), strict=True)


@pytest.mark.parametrize("space", [(4,), (4, 5), (4, 3, 3)])
@pytest.mark.parametrize("multiplier", [1, 2])
def test_depthwise_padding_does_not_meet_an_infinite_weight(space, multiplier, backend):
    """ONNX Runtime and PyTorch skip the padding too."""
    g, rank = hr.Graph(), len(space)
    x, filter = g.placeholder("x", "float32", [1, *space, 2]), np.ones((3,) * rank, "f")
    filter.flat[0] = np.inf
    filter = filter[..., None, None] * np.ones((2, multiplier), "f")
    y = hr.nn.depthwise_conv(x, filter, padding="same")
    result = g.run({x: np.ones((1, *space, 2), "f")}, y, backend=backend)[0]
    np.testing.assert_array_equal(result[(0,) * rank], 2**rank)
    np.testing.assert_array_equal(result[(1,) * rank], np.inf)


@pytest.mark.parametrize(
    ("isa", "declared", "depth", "columns"),
    [("", None, 300, 389), ("sse2", 1, 2100, 150), ("avx2", 1, 70, 960)],
)
def test_one_row_streams_large_weights_and_gives_the_same_bits(
    isa, declared, depth, columns, monkeypatch
):
    monkeypatch.setenv("HEADRACE_ISA", isa)
    g, row, weights, bias = hr.Graph(), floats(1, depth), floats(depth, columns), floats(columns)
    x = g.placeholder("x", "float32", [declared, depth])
    y = x @ g.constant(weights) + bias
    assert "Gemv" in str(g.explain(None, y))
    alone = g.run({x: row}, y, threads=1)
    np.testing.assert_allclose(alone, row.astype("float64") @ weights + bias, atol=1e-3)
    np.testing.assert_array_equal(g.run({x: row}, y, threads=16), alone)  # too many for its tasks


def test_a_transposed_operand_is_packed_in_the_narrow_panels_of_a_package(monkeypatch):
    host = current_target()
    lowest = dataclasses.replace(host, vector_bytes=32, registers=16)
    wide = dataclasses.replace(host, vector_bytes=64, registers=32, layout=lowest)
    monkeypatch.setattr("headrace.backends.cpu.backend.current_target", lambda: wide)
    assert_backends_agree(lambda x, y: x @ y.mT, floats(16, 260), floats(264, 260))
