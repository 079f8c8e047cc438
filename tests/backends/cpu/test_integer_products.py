"""The products of quantised models, in integers."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import headrace as hr
from headrace.backends.cpu import backend as native
from headrace.backends.cpu.kernels.conv import winograd_choice
from headrace.backends.cpu.kernels.gemm import integers
from headrace.backends.cpu.llvm.target import current_target, target_named
from headrace.ir.dtypes import INT32
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply


@pytest.fixture(params=["", "avx2", "sse2"])
def isa(request, monkeypatch):
    monkeypatch.setenv("HEADRACE_ISA", request.param if current_target().is_x86 else "")


def random_bytes(dtype, *shape, largest=255):
    """With many of the extremes, which would show a sum that saturates."""
    low, high = max(np.iinfo(dtype).min, -largest), min(np.iinfo(dtype).max, largest)
    values = np.random.default_rng(0).integers(low - 200, high + 200, shape)
    return values.clip(low, high).astype(dtype)


def ops_of_exact_product(dtype, zero_shape, weights, zero=0, *, variable=False, open_depth=False):
    g, depth = hr.Graph(), len(weights)
    shape = [2, None, None if open_depth else depth]
    a, a_zero = g.placeholder("a", dtype, shape), g.placeholder("z", dtype, zero_shape)
    b = g.variable("b", weights, trainable=False) if variable else g.constant(weights)
    y = apply(MatMul(INT32), a, b, a_zero, g.constant(np.array(zero, weights.dtype))) + 1
    for rows, backend in itertools.product((1, 29), ("native", "numpy")):
        left, zeros = random_bytes(dtype, 2, rows, depth), random_bytes(dtype, *zero_shape)
        expected = ((left.astype(int) - zeros) @ (weights.astype(int) - zero)).astype(np.int32) + 1
        result = g.run({a: left, a_zero: zeros}, y, backend=backend)
        np.testing.assert_array_equal(result, expected, strict=True)
    return [op for step in g.explain(None, y).steps for op in step.ops]


@pytest.mark.parametrize("largest", [64, 65, 128])
def test_each_instruction_set_is_exact(isa, largest):
    weights = random_bytes("int8", 74, 70, largest=largest)
    assert "integer_matmul" in ops_of_exact_product("uint8", (), weights)


def test_the_tiles_of_other_cpus(target):
    assert "integer_matmul" in ops_of_exact_product("int8", (), random_bytes("int8", 9, 67))


def test_signed_inputs_zeros_by_row_and_by_column_and_an_odd_depth():
    weights, zero = random_bytes("uint8", 7, 5), [0, 255, 3, 128, 200]
    assert "integer_matmul" in ops_of_exact_product("int8", (2, 1, 1), weights, zero)


@pytest.mark.parametrize("depth", [258, 259])
@pytest.mark.parametrize("by_depth", ["left", "right"])
def test_zero_points_along_the_depth_run_in_floats(by_depth, depth):
    weights = random_bytes("int8", depth, 3)
    zero_shape, zero = ((depth,), 0) if by_depth == "left" else ((), weights[::-1, :1])
    assert "matmul" in ops_of_exact_product("uint8", zero_shape, weights, zero)


def test_a_variable_may_come_to_hold_any_bytes():
    g, left = hr.Graph(), np.full((3, 8), 255, np.uint8)
    a, b = g.placeholder("a", "uint8", left.shape), g.variable("b", np.ones((8, 9), np.int8))
    y = apply(MatMul(INT32), a, b, g.constant(np.uint8(1)), g.constant(np.int8(0)))
    assert (g.run({a: left}, y) == 8 * 254).all()
    g.run(None, hr.assign(b, np.full((8, 9), -128, np.int8)))
    assert (g.run({a: left}, y) == 8 * 254 * -128).all()


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_sum_beyond_int32_wraps(backend):
    g, full = hr.Graph(), np.full((1, 40_000), 255, np.uint8)
    a, zero = g.placeholder("a", "uint8", full.shape), g.constant(np.uint8(0))
    y = apply(MatMul(INT32), a, g.constant(full.T), zero, zero)
    assert g.run({a: full}, y, backend=backend).item() == 40_000 * 255**2 - 2**32


def test_a_depth_that_only_the_weights_declare():
    assert "integer_matmul" in ops_of_exact_product(
        "uint8", (), random_bytes("int8", 7, 5), open_depth=True
    )


def plain_convolution(x, filter, sliding, groups):
    """Of integers whose zero points are already taken off."""
    *window, inputs, outputs = filter.shape
    axes = tuple(range(1, len(window) + 1))
    padded = np.pad(x, [(0, 0), *sliding.widths(x.shape[1:-1], window), (0, 0)])
    strides = [slice(None, None, step) for step in sliding.strides]
    gaps = [slice(None, None, step) for step in sliding.dilations]
    patches = sliding_window_view(padded, sliding.extents(window), axes)[:, *strides, :, *gaps]
    pixels = patches.shape[: len(window) + 1]
    rows = patches.reshape(np.prod(pixels), groups, inputs, -1)
    sums = np.einsum("pgit,tigo->pgo", rows, filter.reshape(-1, inputs, groups, outputs // groups))
    return sums.reshape(*pixels, outputs).astype(np.int32)


def require_exact_convolution(x, filter, zeros, stride=1, dilation=1, groups=1, open_sizes=False):
    rank, g = x.ndim - 2, hr.Graph()
    sliding = WindowAttributes((stride,) * rank, (dilation,) * rank, "same")
    fed = g.placeholder(
        "x", x.dtype, [*[None] * (rank + 1), x.shape[-1]] if open_sizes else x.shape
    )
    constants = [
        g.constant(np.array(z, each.dtype)) for z, each in zip(zeros, (x, filter), strict=True)
    ]
    weights = g.constant(filter)
    y = apply(Conv(sliding, groups, INT32), fed, weights, *constants)
    centred = x.astype(int) - zeros[0], filter.astype(int) - zeros[1]
    np.testing.assert_array_equal(
        g.run({fed: x}, y), plain_convolution(*centred, sliding, groups), strict=True
    )
    np.testing.assert_array_equal(g.run(None, weights), filter)
    return g.explain({fed: x}, y)


@pytest.mark.parametrize(("dtype", "largest"), [("uint8", 64), ("int8", 64), ("int8", 128)])
def test_a_first_layer_is_padded_with_its_zero_point(isa, dtype, largest):
    x, filter = random_bytes(dtype, 2, 9, 11, 3), random_bytes("int8", 7, 7, 3, 33, largest=largest)
    plan = require_exact_convolution(x, filter, (101, 0), stride=2)
    assert plan.steps[-1].ops[0] == "integer_conv"


@pytest.mark.parametrize(
    ("image", "filter", "options"),
    [
        ((1, 6, 7, 10), (3, 2, 5, 18), {"groups": 2, "dilation": 2}),
        ((1, 6, 7, 2), (3, 3, 1, 6), {"groups": 2}),
        ((2, 5, 3, 7), (1, 1, 7, 17), {"open_sizes": True}),
        ((2, 13, 6), (5, 6, 3), {"stride": 3, "open_sizes": True}),
        ((1, 3, 4, 5, 1), (2, 2, 2, 1, 9), {}),
    ],
)
def test_other_windows(image, filter, options):
    weights = random_bytes("int8", *filter, largest=64)
    require_exact_convolution(random_bytes("uint8", *image), weights, (7, 0), **options)


@pytest.mark.parametrize("zero", [128, 3, [0, 255, 17] * 11])
def test_a_filter_with_zero_points(zero):
    x, filter = random_bytes("uint8", 1, 4, 5, 15), random_bytes("uint8", 3, 3, 15, 33)
    require_exact_convolution(x, filter, (255, zero))


@pytest.mark.parametrize("window", [(3, 3), (16, 16), (17, 16)])
def test_a_depthwise_convolution_is_exact_beyond_the_integers_of_float32(window):
    g, sliding = hr.Graph(), WindowAttributes((1, 1), (1, 1), ((0, 0), (1, 0)))
    x, filter = np.full((1, 17, 17, 9), 255, np.uint8), np.full((*window, 9, 1), 255, np.uint8)
    filter[0, 0, ::2] = 254
    fed, zero = g.placeholder("x", "uint8", x.shape), g.constant(np.uint8(0))
    y = apply(DepthwiseConv(sliding, INT32), fed, g.constant(filter), zero, zero)
    expected = plain_convolution(x.astype(int), filter.astype(int).swapaxes(2, 3), sliding, 9)
    np.testing.assert_array_equal(g.run({fed: x}, y), expected, strict=True)


def kernels_of(plan):
    return " ".join(kernel for step in plan.steps for kernel in step.kernels)


@pytest.fixture
def by_winograd(monkeypatch):
    """Wherever it is exact, even with instructions for which it would not pay."""
    monkeypatch.setattr(winograd_choice, "_WORTHWHILE", 100)


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 255), ("int8", -128)])
def test_winograd_is_exact(isa, by_winograd, dtype, zero):
    x, filter = random_bytes(dtype, 2, 11, 13, 34), random_bytes("int8", 3, 3, 34, 19)
    assert "IntegerWinograd" in kernels_of(require_exact_convolution(x, filter, (zero, 0)))


@pytest.mark.parametrize(("window", "zero"), [((3, 3), 255), ((1, 3), 0), ((2, 5), 128)])
def test_winograd_with_other_filters(by_winograd, window, zero):
    x, filter = random_bytes("uint8", 1, 9, 6, 16), random_bytes("uint8", *window, 16, 17)
    plan = require_exact_convolution(x, filter, (9, zero), open_sizes=True)
    assert "IntegerWinograd" in kernels_of(plan)


@pytest.mark.parametrize("channels", [112, 116])
def test_winograd_leaves_room_for_the_largest_sums(by_winograd, channels):
    """They lie on both sides of 2^25, which is as much as the largest patches can give."""
    x = np.full((1, 16, 16, channels), 255, np.uint8)
    require_exact_convolution(x, np.full((3, 3, channels, 16), -128, np.int8), (0, 0))


def run_and_explain_for(monkeypatch, cpu):
    """A generation without VNNI, whatever this CPU has."""
    if not current_target().supports("avx2"):
        pytest.skip("it takes the instructions of AVX2")
    monkeypatch.setattr(native, "current_target", lambda: target_named(cpu))


def mostly_small(largest, *shape):
    """With runs of the extremes, which a sum of two or of four products could not hold."""
    weights = np.random.default_rng(0).integers(-largest, largest + 1, shape, np.int8)
    rows = weights.reshape(-1, shape[-1])
    rows[8:16, 3], rows[-9:, -1], rows[40:42, 17] = -128, 127, (64, 65)
    rows[[48, 49, 52, 53], 1], rows[[58, 59, 62, 63], 2] = (32, 32, 32, 33), (-32, -32, -32, -33)
    return weights


@pytest.mark.parametrize("largest", [32, 64])
@pytest.mark.parametrize("filter", [(1, 1, 999, 37), (3, 2, 167, 24)])
def test_steps_that_may_overflow_int16_are_split(monkeypatch, filter, largest):
    run_and_explain_for(monkeypatch, "x86-64-v3")
    x = random_bytes("uint8", 1, 5, 7, filter[2])
    x[:, :3] = 255
    plan = require_exact_convolution(x, mostly_small(largest, *filter), (255, 0), open_sizes=True)
    assert "SplitStepGemm" in kernels_of(plan)


@pytest.mark.parametrize(
    ("cpu", "largest", "kind"),
    [("x86-64-v3", 32, "SplitStep"), ("x86-64-v3", 64, "SplitStep"), ("x86-64", 127, "int16 x")],
)
def test_one_row_streams_large_weights(monkeypatch, cpu, largest, kind):
    run_and_explain_for(monkeypatch, cpu)
    g, weights = hr.Graph(), mostly_small(largest, 509, 573)
    a = g.placeholder("a", "uint8", [None, 509])
    y = apply(MatMul(INT32), a, g.constant(weights), *map(g.constant, (np.uint8(3), np.int8(0))))
    kernels = kernels_of(g.explain(None, y))
    assert "Gemv" in kernels and kind in kernels
    for rows in (np.full((1, 509), 255, "uint8"), *(random_bytes("uint8", n, 509) for n in (1, 2))):
        np.testing.assert_array_equal(
            g.run({a: rows}, y, threads=1), (rows - np.int32(3)) @ weights
        )


def test_the_layout_for_vnni_on_any_cpu(monkeypatch, tmp_path, target):
    """With plain arithmetic in place of its one instruction."""

    def vpdpbusd(unsigned, signed, total):
        for shift in (0, 8, 16, 24):
            total += ((unsigned >> shift) & 255) * ((signed << (24 - shift)) >> 24)
        return total

    monkeypatch.setattr(integers, "has_vnni", lambda _: True)
    monkeypatch.setattr(integers, "_has_sdot", lambda _: False)
    monkeypatch.setattr(integers, "add_quad_dots", vpdpbusd)
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path))
    x, filter = random_bytes("int8", 1, 3, 5, 7), random_bytes("int8", 2, 2, 7, 67)
    assert "uint8 x int8" in kernels_of(require_exact_convolution(x, filter, (99, 0), stride=2))
