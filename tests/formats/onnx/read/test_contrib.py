"""The ops that ONNX Runtime's optimisers write, against its CPU kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import headrace as hr
from formats.onnx.read.runtime import OPSETS, agrees, in_onnx_runtime, one_node
from formats.onnx.read.texts import loaded, parsed

RANDOM = np.random.default_rng(0)


def f(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def i32(values):
    return np.array(values, np.int32)


def case(op, *inputs, outputs=1, **attributes):
    name = op[1:] if op.startswith(".") else f"com.microsoft.{op}"
    label = "-".join([op.lstrip("."), *(f"{k}={v}" for k, v in attributes.items())])
    return pytest.param(*one_node(name, inputs, outputs, **attributes), id=label)


def conv(activation, *parameters, residual=None):
    listed = {"activation_params": parameters} if parameters else {}
    inputs = f(2, 4, 5, 5), f(6, 2, 3, 3), f(6), residual
    return case("FusedConv", *inputs, group=2, pads=[1] * 4, activation=activation, **listed)


def gemm(activation, **parameters):
    options = {f"activation_{name}": value for name, value in parameters.items()}
    return case(
        "FusedGemm", f(3, 4), f(5, 4), f(5), transB=1, alpha=0.5, activation=activation, **options
    )


X, COS, SIN, POSITIONS = f(2, 3, 32), f(12, 4), f(12, 4), np.array([[0, 1, 2], [7, 3, 5]])
IDS, LEFT_PADDED = i32([[1, 4, 2], [0, 3, 3]]), i32([[1, 1, 1], [0, 0, 1]])
PROJECTED = X, f(32, 48) / 4, f(48)
QKV = X, f(2, 5, 32), f(2, 5, 16)

FUSED = [
    *map(conv, ["Relu", "Tanh", "Sigmoid"]),
    conv("LeakyRelu", 0.3),
    conv("Clip", -1.0, 2.0, residual=f(2, 6, 5, 5)),
    conv("HardSigmoid", 0.1, 0.4),
    *map(gemm, ["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"]),
    *(gemm(name, alpha=0.3) for name in ["Elu", "LeakyRelu", "ThresholdedRelu"]),
    gemm("HardSigmoid", alpha=0.3, beta=0.4),
    gemm("Selu", alpha=0.3, gamma=2.0),
    case("FusedMatMul", f(2, 4, 3), f(5, 4), transA=1, transB=1, alpha=0.5),
    case("FusedMatMul", f(4), f(4, 5), transA=1),
    case("FusedMatMul", f(3, 2, 6, 4), f(5, 2, 6, 4), transBatchA=1, transBatchB=1, transB=1),
    case("Gelu", X),
    case("BiasGelu", X, f(32)),
    case("FastGelu", X),
    case("FastGelu", X, f(32)),
    case("QuickGelu", X),
    case("QuickGelu", X, alpha=1.0),
    case(".LayerNormalization", X, f(3, 32), f(3, 32), axis=1, opsets={"": 12}),
    case(".SimplifiedLayerNormalization", X, f(32), epsilon=0.1),
    case("SkipLayerNormalization", X, f(3, 32), f(32)),
    case(
        "SkipLayerNormalization", X, f(2, 3, 32), f(32), f(32), f(32), outputs=[0, 3], epsilon=0.1
    ),
    case("SkipLayerNormalization", X, f(2, 3, 32), f(32), outputs=4),
    case("SkipSimplifiedLayerNormalization", X, f(2, 3, 32), f(32), f(32), outputs=[0, 3]),
    case(
        "EmbedLayerNormalization",
        IDS,
        None,
        f(5, 8),
        f(4, 8),
        None,
        f(8),
        f(8),
        outputs=2,
        constants=[2, 3, 5, 6],
    ),
    case(
        "EmbedLayerNormalization",
        *(IDS, IDS % 2, f(5, 8), f(4, 8), f(2, 8), f(8), f(8), LEFT_PADDED, i32([[3, 0, 1]])),
        outputs=3,
        constants=range(2, 7),
    ),
    case("RotaryEmbedding", X, POSITIONS, COS, SIN),
    case("RotaryEmbedding", X, np.array([4]), COS, SIN, interleaved=1),
    case("RotaryEmbedding", X, POSITIONS, COS, SIN, num_heads=2, rotary_embedding_dim=8),
    case("RotaryEmbedding", f(2, 5, 3, 8), POSITIONS, COS, SIN),
]


def grouped(tokens, cached, lengths, *later, packed=False, **attributes):
    new = [f(len(lengths), tokens, width) for width in (64, 32, 32)]
    new = (np.concatenate(new, -1), None, None) if packed else new
    cache = [None if cached is None else f(len(lengths), 2, cached, 16) for _ in "kv"]
    sizes = i32(lengths) - 1, i32(max(lengths))
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return case(
        "GroupQueryAttention", *new, *cache, *sizes, *later, outputs=3, **heads, **attributes
    )


TABLES = f(12, 8), f(12, 8)
MASKS = [None, i32([3, 2]), i32([3, 3, 0, 1]), LEFT_PADDED, i32(f(2, 3, 3) > 0), LEFT_PADDED * 0]
ATTENTION = [
    *(case("Attention", *PROJECTED, mask, num_heads=2, mask_filter_value=-3.0) for mask in MASKS),
    case(
        "Attention", *PROJECTED, LEFT_PADDED, num_heads=2, unidirectional=1, mask_filter_value=-3.0
    ),
    case("Attention", *PROJECTED, None, f(2, 2, 2, 4, 8), outputs=2, num_heads=2, unidirectional=1),
    case("Attention", *PROJECTED, None, None, f(1, 2, 3, 3), num_heads=2, scale=0.1),
    case("Attention", *PROJECTED, num_heads=2, qkv_hidden_sizes=[20, 20, 8]),
    case("MultiHeadAttention", *QKV, f(80), i32([5, 2]), num_heads=2),
    case(
        "MultiHeadAttention", *QKV, None, i32(f(2, 5) > -1), f(2, 1, 3, 5), num_heads=2, scale=0.1
    ),
    case("MultiHeadAttention", *QKV, num_heads=2, unidirectional=1),
    case("MultiHeadAttention", X, f(2, 2, 5, 16), f(2, 2, 5, 16), f(96), num_heads=2),
    case(
        "MultiHeadAttention",
        *(X, f(2, 3, 32), f(2, 3, 32), f(96), None, None, f(2, 2, 4, 16), f(2, 2, 4, 16)),
        outputs=3,
        num_heads=2,
        unidirectional=1,
    ),
    grouped(3, None, [3, 3]),
    grouped(3, 0, [3, 3], packed=True, softcap=1.5, scale=0.7),
    grouped(3, 8, [3, 3], *TABLES, do_rotary=1),
    grouped(1, 4, [5, 3], *TABLES, do_rotary=1, rotary_interleaved=1),
    grouped(1, 8, [5, 3], *TABLES, POSITIONS[:, 2:], do_rotary=1),
    grouped(3, 0, [3, 3], *TABLES, POSITIONS + 2, do_rotary=1),
    grouped(3, 4, [7], local_window_size=2),
    grouped(3, 4, [7], causal=0),
    grouped(3, 4, [7], None, None, None, f(1, 1, 3, 7)),
    grouped(1, 8, [5, 5], None, None, None, f(1, 4, 1, 5)),
    grouped(3, 4, [7], smooth_softmax=1),
    grouped(3, 4, [7], None, None, None, None, f(4)),
]


@pytest.mark.parametrize(("model", "feeds"), FUSED + ATTENTION)
def test_each_form_agrees(model, feeds):
    agrees(model, feeds)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances(metric):
    agrees(*one_node("com.microsoft.CDist", [f(3, 4), f(5, 4)], metric=metric))


@pytest.mark.parametrize("pattern", ["[a-zA-Z0-9_]+", r"\b\w\w+\b", ".", r"\S+"])
def test_tokenizer(pattern, backend):
    texts = np.array([["The cat, on a mat.", ""], ["née\n2 # x_y", "?!"]], object)
    options = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": pattern}
    agrees(*one_node("com.microsoft.Tokenizer", [texts], **options), backend)


def test_a_padded_prompt_agrees_in_its_tokens():
    model, feeds = grouped(3, 0, [3, 2]).values
    ours, theirs = loaded(model).run(feeds, "y0", backend="numpy"), in_onnx_runtime(model, feeds)[0]
    np.testing.assert_allclose(ours[:, :2], theirs[:, :2], 1e-4, 1e-5)


KINDS = [
    case("Attention", *PROJECTED, LEFT_PADDED, num_heads=2, unidirectional=1, constants=[1, 2]),
    case("MultiHeadAttention", *QKV, None, i32([5, 2]), f(2, 1, 3, 5), num_heads=2),
    grouped(1, 4, [5, 3], *TABLES, do_rotary=1, softcap=2.0, constants=[7, 8]),
]


@pytest.mark.parametrize(("model", "feeds"), KINDS)
def test_attention_is_one_kernel(model, feeds):
    plan = agrees(model, feeds, "native").explain(feeds, "y0")
    assert " attention -> " in str(plan)
    assert not plan.fallbacks


def test_a_growing_cache_is_joined_by_the_attention():
    model, feeds = grouped(1, 4, [5, 5], *TABLES, do_rotary=1).values
    assert "concat + concat + attention -> " in str(agrees(model, feeds, "native").explain(feeds))


@pytest.mark.parametrize(("model", "feeds"), KINDS[1:])
def test_the_gradient_is_the_slope_in_onnx_runtime(model, feeds):
    g = loaded(model)
    for name in ("x0", "x1", "x2"):
        slope = g.run(feeds, hr.grad(hr.sum(g["y0"] ** 2), g[name]), backend="numpy")
        step = f(*slope.shape) / 300
        up, down = (
            in_onnx_runtime(model, {**feeds, name: feeds[name] + x})[0] for x in (step, -step)
        )
        change = np.sum(up.astype(float) ** 2 - down.astype(float) ** 2) / 2
        np.testing.assert_allclose(np.sum(slope * step), change, 1e-2)


def test_float16_is_carried_in_float32():
    inputs = [x.astype(np.float16) for x in (X * 300, X, f(32))]
    agrees(*one_node("com.microsoft.SkipLayerNormalization", inputs), rtol=2e-3)


@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (case("Gelu", X, fast=1), "fast"),
        (case("Gelu", X, opsets={**OPSETS, "com.microsoft": 2}), "version 2"),
        (gemm("Relu", alpha=1.0), "activation_alpha"),
        (conv("Mish"), "the activation 'Mish'"),
        (case("Attention", *PROJECTED, num_heads=2, do_rotary=1), "do_rotary"),
        (case("MultiHeadAttention", *QKV, outputs=4, num_heads=2), "its output 'y3'"),
        (grouped(1, 4, [5, 5], k_quant_type="PER_TENSOR"), "a quantised cache"),
        (grouped(1, 2, [5, 5]), "do not fit the cache"),
        (case("nchwc.ReorderInput", X), "ORT_ENABLE_EXTENDED"),
    ],
)
def test_what_is_not_honoured_is_refused(refused, reason):
    model, feeds = refused.values
    g = loaded(model)
    with pytest.raises(hr.Error, match=reason):
        g.run(feeds, backend="numpy")


def test_what_the_optimiser_itself_writes(tmp_path, backend):
    model = parsed(
        """g (float[n,2,6,6] x, float[3,3] k) => (y)
        <float two = {2}, float tiny = {1e-5}> {
        c = Conv(x, filter)  r = LeakyRelu(c)  rows = Flatten(r)
        h = Gemm(rows, weights)  t = Tanh(h)  gate = Sigmoid(t)  s = Mul(t, gate)
        turned = Transpose(k)  p = MatMul(s, turned)  q = Div(p, two)
        squares = Pow(q, two)  mean = ReduceMean<axes=[-1]>(squares)
        sum = Add(mean, tiny)  root = Sqrt(sum)  unit = Div(q, root)  y = Mul(unit, gain)
    }""",
        '"": 14',
    )
    weights = {"filter": f(4, 2, 3, 3), "weights": f(64, 3) / 20, "gain": f(3)}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    optimised = onnx.load(tmp_path / "optimised.onnx")
    assert {"FusedConv", "FusedGemm", "FusedMatMul"} <= {x.op_type for x in optimised.graph.node}
    agrees(optimised, {"x": f(2, 2, 6, 6), "k": f(3, 3)}, backend)
