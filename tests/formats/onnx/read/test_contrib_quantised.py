"""The low-precision ops of com.microsoft, against ONNX Runtime."""

from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

import headrace as hr
from formats.onnx.read.runtime import agrees, in_onnx_runtime, one_node
from formats.onnx.read.texts import loaded

U8, I8, F32 = np.uint8, np.int8, np.float32


class Draws:
    """Seeded operands."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(F32)

    def scales(self, *shape, about=0.05):
        return np.array(self.rng.uniform(about / 2, about * 2, shape), F32)

    def integers(self, dtype, *shape):
        limits = ml_dtypes.iinfo(dtype)
        return np.array(self.rng.integers(limits.min, limits.max + 1, shape)).astype(dtype)

    def weights(self, dtype, *shape):
        """Of 7 bits, since ONNX Runtime's sums saturate on a CPU without VNNI."""
        return np.array(self.integers(dtype, *shape) // 2, dtype)

    def quantisation(self, dtype, about=0.05):
        return [self.scales(about=about), np.array(3 if dtype == I8 else 121, dtype)]

    def quantised(self, dtype, *shape):
        return [self.integers(dtype, *shape), *self.quantisation(dtype)]


@pytest.fixture
def draw():
    return Draws()


def node(op, inputs, outputs=1, fed=(0,), **attributes):
    constants = [i for i, x in enumerate(inputs) if x is not None and i not in fed]
    return one_node(f"com.microsoft.{op}", inputs, outputs, constants=constants, **attributes)


def exact(case, backend):
    agrees(*case, backend, rtol=0, atol=0)


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("dtype", [U8, I8])
def test_arithmetic(op, dtype, draw, backend):
    a, b, y = draw.quantised(dtype, 64, 99), draw.quantised(dtype, 99), draw.quantisation(dtype)
    exact(node(op, [*a, *b, *y], fed=(0, 3)), backend)
    half, one = np.array(0.5, F32), np.array(1, F32)  # many ties, and an odd zero point
    ties = [a[0] // 16, half, a[2] // 16, b[0] // 16, one, b[2] // 16, one, y[1]]
    exact(node(op, ties, fed=(0, 3)), backend)


@pytest.mark.parametrize("dtype", [U8, I8])
def test_activations_of_every_byte(dtype, draw, backend):
    x = [np.arange(256).astype(dtype), *draw.quantisation(dtype)]
    exact(node("QLinearSigmoid", [*x, *draw.quantisation(dtype, 0.005)]), backend)
    exact(node("QLinearLeakyRelu", [*x[:2], None, draw.scales(), None], alpha=0.3), backend)


@pytest.mark.parametrize(("dtype", "opset", "axis"), [(U8, 13, 1), (U8, 11, 1), (I8, 13, -1)])
def test_softmax(dtype, opset, axis, draw, backend):
    y = [np.array(1 / 200.7, F32), np.array(np.iinfo(dtype).min, dtype)]
    inputs = [*draw.quantised(dtype, 9, 7, 8), *y]
    exact(node("QLinearSoftmax", inputs, opset=opset, axis=axis), backend)


@pytest.mark.parametrize("dtype", [U8, I8])
def test_concat_and_where(dtype, draw, backend):
    a, b, y = draw.quantised(dtype, 9, 30), draw.quantised(dtype, 9, 30), draw.quantisation(dtype)
    exact(node("QLinearConcat", [*y, *a, *b, a[0], *y], fed=(2, 5), axis=-1), backend)
    exact(node("QLinearWhere", [draw.floats(9, 30) > 0, *a, *b, *y], fed=(0, 1, 4)), backend)


@pytest.mark.parametrize(("dtype", "channels_last"), [(U8, 0), (I8, 1)])
def test_global_pool(dtype, channels_last, draw, backend):
    x = draw.quantised(dtype, 20, 4, 4, 4)
    inputs = [*x, *x[1:]]
    exact(node("QLinearGlobalAveragePool", inputs, channels_last=channels_last), backend)
    whole = node("QLinearAveragePool", inputs, channels_last=channels_last, kernel_shape=[4, 4])
    exact(whole, backend)


@pytest.mark.parametrize(
    "window",
    [
        {"strides": [2, 2]},
        {"pads": [1, 0, 1, 1], "channels_last": 1},
        {"pads": [1, 1, 1, 1], "count_include_pad": 1},
        {"strides": [2, 2], "ceil_mode": 1},
        {"strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
    ],
    ids=str,
)
def test_average_pool(window, draw, backend):
    inputs = [*draw.quantised(U8, 2, 8, 8, 9), *draw.quantisation(U8)]
    exact(node("QLinearAveragePool", inputs, kernel_shape=[3, 2], **window), backend)
    ties = [inputs[0], *[np.array(0.25, F32), np.array(121, U8)] * 2]
    exact(node("QLinearAveragePool", ties, kernel_shape=[2, 2], **window), backend)


@pytest.mark.parametrize("dtype", [I8, np.int16, np.uint16, ml_dtypes.int4])
@pytest.mark.parametrize("slices", [(), (6,)])
def test_quantise_and_dequantise(dtype, slices, draw):
    how = [draw.scales(*slices, about=1e-3), draw.integers(dtype, *slices)]
    exact(node("DequantizeLinear", [draw.integers(dtype, 5, 6), *how], fed=()), "numpy")
    if dtype != ml_dtypes.int4:  # which ONNX Runtime cannot return
        exact(node("QuantizeLinear", [draw.floats(6, 50) * 30, *how], axis=0), "numpy")


@pytest.mark.parametrize("axis", [0, 1])
def test_blockwise_dequantise(axis, draw, backend):
    blocks = (3, 40) if axis == 0 else (40, 3)
    x, zero = draw.integers(ml_dtypes.uint4, 40, 40), draw.integers(ml_dtypes.uint4, *blocks)
    options = {"constants": (0, 2), "opsets": {"": 21}, "axis": axis, "block_size": 16}
    exact(one_node("DequantizeLinear", [x, draw.scales(*blocks), zero], **options), backend)


@pytest.mark.parametrize(("left", "right", "columns"), [(U8, I8, (7,)), (U8, U8, ()), (I8, I8, ())])
def test_gemm(left, right, columns, draw, backend):
    a, bias = draw.quantised(left, 20, 20), draw.integers(np.int16, 7).astype(np.int32)
    b, how = draw.weights(right, 7, 20), [draw.scales(*columns), draw.weights(right, *columns)]
    y = draw.quantisation(left, 2)
    exact(node("QGemm", [*a, b, *how, bias, *y], transB=1, alpha=0.7), backend)
    agrees(*node("QGemm", [*a, b.T.copy(), *how], transA=1), backend)


@pytest.mark.parametrize(("dtype", "columns"), [(I8, (7,)), (U8, ())])
def test_products_that_give_floats(dtype, columns, draw, backend):
    a, a_scale, a_zero = draw.quantised(U8, 2, 5, 20)
    b, bias = draw.weights(dtype, 20, 7), draw.floats(7)
    scale, zero = draw.scales(*columns), draw.weights(dtype, *columns)
    agrees(*node("MatMulIntegerToFloat", [a, b, a_scale, scale, a_zero, zero, bias]), backend)
    agrees(*node("MatMulIntegerToFloat", [a, b, draw.scales(2, 5, 1), scale]), backend)
    model, _ = node("DynamicQuantizeMatMul", [x := draw.floats(2, 5, 20), b, scale, zero, bias])
    for fed in (x, abs(x) + 1, -abs(x), x * 0, x[:0]):
        agrees(model, {"x0": fed}, backend)
    agrees(*node("DynamicQuantizeMatMul", [x[0, 0], b, scale]), backend)


def test_attention(draw, backend):
    x, scale, zero = draw.quantised(U8, 2, 3, 8)
    weights = [draw.weights(I8, 8, 24), draw.floats(24), scale, draw.scales(24, about=0.002)]
    rest = [np.array([5, 4], np.int32), zero, draw.weights(I8, 24), draw.floats(2, 2, 2, 2, 4)]
    agrees(*node("QAttention", [x, *weights, *rest], 2, num_heads=2, unidirectional=1), backend)
    agrees(*node("QAttention", [x, *weights], num_heads=4, scale=0.3), backend)


def lstm(draw, dtype, columns, direction, lengths=None):
    n = 2 if direction == "bidirectional" else 1
    inputs = [draw.floats(4, 2, 5), draw.weights(dtype, n, 5, 12), draw.weights(dtype, n, 3, 12)]
    inputs += [draw.floats(n, 24), lengths, *draw.floats(2, n, 2, 3), draw.floats(n, 9)]
    for _ in range(2):
        zero = np.full((n, *columns), 0 if dtype == I8 else 64, dtype)
        inputs += [draw.scales(n, *columns, about=0.01), zero]
    return node("DynamicQuantizeLSTM", inputs, 3, hidden_size=3, direction=direction)


@pytest.mark.parametrize("form", [(I8, (12,), "bidirectional"), (U8, (), "forward")])
def test_lstm(form, draw, backend):
    agrees(*lstm(draw, *form), backend)


def test_lstm_with_lengths(draw):
    agrees(*lstm(draw, I8, (), "bidirectional", np.array([4, 4], np.int32)))
    # A finished row changes the range of the batch's state, and so the steps of about 1 / 255.
    agrees(*lstm(draw, I8, (), "bidirectional", np.array([4, 2], np.int32)), atol=0.02)


def n_bits(draw, bits=4, block=16, depth=48, zeros=None, shuffled=False, dtype=F32, **options):
    blocks = -(-depth // block)
    inputs = [
        draw.floats(2, 3, depth).astype(dtype),
        draw.integers(U8, 5, blocks, block * bits // 8),
        draw.scales(5 * blocks, about=2.0**-bits).astype(dtype),
        {
            "packed": draw.integers(U8, 5, -(-blocks * bits // 8)),
            "float": draw.floats(5, blocks),
        }.get(zeros),
        draw.rng.permutation(depth).astype(np.int32) // block if shuffled else None,
        draw.floats(5).astype(dtype),
    ]
    return node("MatMulNBits", inputs, K=depth, N=5, bits=bits, block_size=block, **options)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"zeros": "packed", "depth": 40},
        {"zeros": "float", "block": 32, "depth": 64},
        {"zeros": "float", "shuffled": True},
        {"depth": 40, "shuffled": True},
        {"bits": 8, "block": 128, "depth": 130},
        {"bits": 8, "zeros": "packed"},
        {"bits": 2, "zeros": "packed"},
    ],
    ids=str,
)
def test_n_bits(form, draw, backend):
    g = agrees(*n_bits(draw, **form), backend)
    assert g["x1"].value.dtype == U8


def test_packed_zero_points_count_beside_g_idx(draw):
    """ONNX Runtime drops them there, so it gets the same blocks without g_idx."""
    model, feeds = n_bits(draw, zeros="packed")
    expected = in_onnx_runtime(model, feeds)[0]
    model.graph.node[0].input[4] = "g_idx"
    blocks = np.arange(48, dtype=np.int32) // 16
    model.graph.initializer.append(numpy_helper.from_array(blocks, "g_idx"))
    np.testing.assert_allclose(loaded(model).run(feeds, "y0"), expected, 1e-4, 1e-5)


def test_n_bits_in_float16(draw):
    model, feeds = n_bits(draw, dtype=np.float16)
    hr.edit.dequantize(g := agrees(model, feeds, rtol=2e-3, atol=2e-3))
    expected = in_onnx_runtime(model, feeds)[0]
    np.testing.assert_allclose(g.run(feeds, "y0", backend="numpy"), expected, 2e-3, 2e-3)


@pytest.mark.parametrize("level", [1, 2, 3])
def test_an_accuracy_level_of_floats_is_met_by_float32(level):
    model, feeds = n_bits(Draws(), accuracy_level=level)
    precise = in_onnx_runtime(*n_bits(Draws()))[0]
    np.testing.assert_allclose(loaded(model).run(feeds, "y0", backend="numpy"), precise, 1e-4, 1e-5)


@pytest.mark.parametrize("form", [{}, {"block": 128, "depth": 200, "zeros": "packed"}], ids=str)
def test_accuracy_level_4_rounds_as_onnx_runtime_does(form, draw, backend):
    agrees(*n_bits(draw, accuracy_level=4, **form), backend)


@pytest.mark.parametrize(
    "form",
    [
        {"accuracy_level": 4, "zeros": "packed"},
        {"zeros": "float", "depth": 40},
        {"bits": 2, "block": 4, "zeros": "packed", "depth": 18},
        {"bits": 8, "zeros": "float"},
        {"block": 48},
    ],
    ids=str,
)
@pytest.mark.parametrize("suffix", ["onnx", "hr"])
def test_n_bits_are_saved_packed(form, suffix, draw, tmp_path):
    model, feeds = n_bits(draw, **form)
    (g := loaded(model)).save(path := tmp_path / f"saved.{suffix}")
    expected, packed = g.run(feeds, "y0", backend="numpy"), g["x1"].value
    if suffix == "hr":
        again = hr.load(path)
        got, kept = again.run(feeds, "y0", backend="numpy"), again["x1"].value
    else:
        saved = onnx.load(path)
        (got,) = in_onnx_runtime(saved, feeds)
        kept = max(map(numpy_helper.to_array, saved.graph.initializer), key=np.size)
    np.testing.assert_allclose(got, expected, 1e-4, 1e-5)
    np.testing.assert_array_equal(kept.ravel(), packed.ravel(), strict=True)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_from_bytes(bits, has_zeros, draw, backend):
    zeros = draw.integers(U8, 9, -(-3 * bits // 8)) if has_zeros else None
    inputs = [draw.integers(U8, 9, 6 * bits), np.array([[0, -1], [4, 4]]), draw.scales(9, 3), zeros]
    exact(node("GatherBlockQuantized", inputs, fed=(1,), bits=bits, block_size=16), backend)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("along", "blocked"), [(0, 1), (1, 0), (-1, 1)])
def test_gather_from_nibbles(dtype, along, blocked, draw, backend):
    blocks = (40, 3) if blocked else (3, 40)
    zeros = draw.integers(dtype, *blocks) if along else None
    indices = np.array([[0, -9], [17, 39]], np.int32)
    inputs = [draw.integers(dtype, 40, 40), indices, draw.scales(*blocks), zeros]
    options = {"gather_axis": along, "quantize_axis": blocked, "block_size": 16}
    exact(node("GatherBlockQuantized", inputs, fed=(1,), **options), backend)


@pytest.mark.parametrize("name", ["weight_prepacked", "unheard_of"])
def test_what_is_not_honoured_is_refused(name, draw):
    model, feeds = n_bits(draw)
    model.graph.node[0].attribute.append(helper.make_attribute(name, 1))
    with pytest.raises(hr.UnsupportedError, match=name):
        loaded(model).run(feeds, "y0", backend="numpy")


@pytest.mark.parametrize("is_static", [True, False])
def test_what_the_quantiser_and_the_optimiser_write(is_static, draw, tmp_path, backend):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17]>
        g (float[n, 3, 8, 8] x) => (float[n, 5] y) {
            c = Conv<pads = [1, 1, 1, 1]>(x, filter)
            leaky = LeakyRelu(c)
            gate = Sigmoid(c)
            gated = Mul(leaky, gate)
            residual = Add(gated, x)
            joined = Concat<axis = 1>(residual, c)
            pooled = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(joined)
            mean = GlobalAveragePool(pooled)
            flat = Flatten(mean)
            hidden = MatMul(flat, first)
            logits = Gemm(hidden, second, bias)
            y = Softmax(logits)
        }""")
    shapes = {"filter": (3, 3, 3, 3), "first": (6, 9), "second": (9, 5), "bias": (5,)}
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(draw.floats(*shape) / 3, name))
    feeds, path = {"x": draw.floats(8, 3, 8, 8)}, tmp_path / "quantised.onnx"
    if is_static:
        samples = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
        form = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
        quantization.quantize_static(
            model, path, samples, quantization.QuantFormat.QOperator, **form
        )
    else:
        quantization.quantize_dynamic(model, path, ["MatMul"], reduce_range=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(path, options)
    optimised = onnx.load(options.optimized_model_filepath)
    expected = {"QGemm", "QLinearAdd", "QLinearConcat"} if is_static else {"DynamicQuantizeMatMul"}
    assert expected <= {node.op_type for node in optimised.graph.node}
    agrees(optimised, feeds, backend)


@pytest.mark.parametrize("op", ["QLinearConv", "QLinearMatMul"])
def test_the_standard_products_round_in_float32(op, backend):
    """25 times the float32 nearest to 0.1 is a tie only in float32."""
    x, one = np.arange(256, dtype=U8).reshape(1, 1, -1, 1), np.ones((1, 1, 1, 1), U8)
    unit = [np.array(1, F32), np.array(0, U8)]
    inputs = [x, np.array(0.1, F32), unit[1], one, *unit, *unit]
    exact(one_node(op, inputs, constants=range(1, 8)), backend)
