"""`hr.edit.quantize`, against the float graph and in ONNX Runtime."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest

import headrace as hr
from edit.quantised_models import IMAGES, TOKENS, convnet, distance, encoder, result
from headrace.quantizer import grids

MODELS = {"convnet": (convnet, IMAGES), "encoder": (encoder, TOKENS)}
WAYS = {
    "calibrated": lambda data: {"data": data},
    "dynamic": lambda data: {},
    "8 bits": lambda data: {"weights_only": 8},
    "4 bits": lambda data: {"weights_only": 4},
}


def kinds(g):
    return collections.Counter(node.kind for node in g.nodes)


def float_weights(g):
    held = (x for x in g.tensors if x.producer.kind in ("constant", "variable"))
    return [
        x.name
        for x in held
        if x.dtype == "float32" and min(x.shape[-2:], default=0) > 4 and x.ndim > 1
    ]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("model", MODELS)
def test_it_stays_near_the_float_graph_and_is_saved_in_both_formats(model, way, tmp_path):
    build, data = MODELS[model]
    exact = result(g := build(), data)
    errors = hr.edit.quantize(g, **WAYS[way](data))
    assert list(errors.values()) == sorted(errors.values(), reverse=True)
    assert not float_weights(g)
    rounded = result(g, data)
    assert 0 < distance(rounded, exact) < (0.2 if way == "4 bits" else 0.03)
    g.save(tmp_path / "small.hr")
    np.testing.assert_array_equal(result(hr.load(tmp_path / "small.hr"), data), rounded)
    g.save(tmp_path / "small.onnx")
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    exported = onnxruntime.InferenceSession(tmp_path / "small.onnx", options).run(None, data)[0]
    assert distance(exported, rounded) < 2e-3  # a tie may round the other way


@pytest.mark.parametrize("model", MODELS)
def test_generated_code_gives_the_same(model):
    build, data = MODELS[model]
    hr.edit.quantize(g := build(), data)
    assert distance(g.run(data)["y"], result(g, data)) < 2e-3


def test_the_export_stays_in_bytes_between_convolutions(tmp_path):
    hr.edit.quantize(g := convnet(), IMAGES)
    g.save(tmp_path / "small.onnx")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(tmp_path / "small.onnx", options)
    ops = collections.Counter(x.op_type for x in onnx.load(tmp_path / "optimised.onnx").graph.node)
    assert (ops["QLinearConv"], ops["QLinearAdd"], ops["Conv"], ops["Gemm"]) == (3, 1, 0, 0)


def test_batch_norms_are_folded_and_dropout_is_gone():
    hr.edit.quantize(g := convnet(), IMAGES)
    assert not {"cond", "sqrt", "random_bits", "variable"} & set(kinds(g))
    np.testing.assert_array_equal(
        g.run(IMAGES, "y", training=True, backend="numpy"), result(g, IMAGES)
    )


def test_a_tensor_between_layers_can_still_be_fetched_and_fed():
    g = convnet()
    exact = g.run(IMAGES, "block", backend="numpy")
    hr.edit.quantize(g, IMAGES)
    block = g.run(IMAGES, "block", backend="numpy")
    assert distance(block, exact) < 0.03
    np.testing.assert_array_equal(g.run({"block": block}, "y", backend="numpy"), result(g, IMAGES))


def test_a_dynamic_result_does_not_depend_on_its_batch():
    hr.edit.quantize(g := convnet())
    loud = {"image": np.concatenate([IMAGES["image"][:1], IMAGES["image"][1:2] * 1000])}
    np.testing.assert_allclose(result(g, loud)[0], result(g, IMAGES)[0], 1e-5)


@pytest.mark.parametrize("key", ["scores", "sc*", "scores/kernel"])
def test_named_layers_stay_in_floats_and_trainable(key):
    errors = hr.edit.quantize(g := convnet(), IMAGES, keep_float=key)
    assert "scores" not in errors and len(errors) == 4
    assert set(g.variables) == {"scores/kernel", "scores/bias"}


def test_the_layer_that_loses_most_comes_first():
    g, rng = hr.Graph(seed=0), np.random.default_rng(0)
    x = g.placeholder("x", "float32", [None, 64])
    weights = rng.standard_normal((64, 8), "float32")
    uneven = weights * np.float32([1000] + [1] * 63)[:, None]
    g.outputs = {name: hr.matmul(x, w, name=name) for name, w in [("a", weights), ("b", uneven)]}
    data = rng.standard_normal((16, 64), "float32") * np.float32([0] + [1] * 63)
    errors = hr.edit.quantize(g, {"x": data})
    assert list(errors) == ["b", "a"] and errors["b"] > 0.5 and errors["a"] < 0.02


def test_a_channel_without_weights_keeps_its_bias():
    g = convnet()
    g.set_value("norm/gamma", np.float32([1e-20] + [1] * 7))
    exact = result(g, IMAGES)
    hr.edit.quantize(g, IMAGES)
    assert distance(result(g, IMAGES), exact) < 0.03


def test_products_in_a_loop_are_quantised():
    g = hr.Graph(seed=0)
    g.outputs = {"y": hr.layers.lstm(g.placeholder("x", "float32", [None, None, 8]), 8)}
    data = {"x": np.random.default_rng(0).standard_normal((8, 5, 8), "float32")}
    exact = result(g, data)
    hr.edit.quantize(g, data)
    assert not float_weights(g) and distance(result(g, data), exact) < 0.03


def test_calibration_leaves_a_state_as_it_was():
    g = hr.Graph(seed=0)
    h = hr.layers.gru(g.placeholder("x", "float32", [2, 5, 8]), 8, stateful=True)
    g.outputs = {"y": hr.layers.dense(h, 4)}
    data = {"x": np.random.default_rng(0).standard_normal((2, 5, 8), "float32") / 4}
    first = result(g, data)
    second = result(hr.edit.copy(g), data)
    (state,) = g.ir.metadata.states
    before = state.value
    hr.edit.quantize(g, data)
    np.testing.assert_array_equal(state.value, before)
    assert distance(result(g, data), second) < 0.03 < distance(first, second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": {"image": IMAGES["image"] * np.nan}}, "holds a NaN"),
        ({"data": {"other": IMAGES["image"]}}, "has no column 'image'"),
        ({"keep_float": "nothing*"}, "No layer to quantise has the name"),
        ({"weights_only": 3}, "weights_only is 4 or 8"),
        ({"rows": 0}, "rows must be"),
    ],
)
def test_a_refusal_leaves_the_graph_as_it_was(options, message):
    g = convnet()
    with pytest.raises(hr.Error, match=message):
        hr.edit.quantize(g, **options)
    assert hr.edit.difference(g, convnet(), names=True) is None


def test_a_graph_without_float_layers_is_refused():
    hr.edit.quantize(g := convnet())
    with pytest.raises(hr.Error, match=r"no convolution, matrix product .* quantised already"):
        hr.edit.quantize(g)


def test_a_range_clips_only_what_is_rare_enough():
    rng, histogram = np.random.default_rng(0), grids.Histogram()
    x = np.append(rng.standard_normal(1_000_000), 20).astype("float32")
    histogram.add(x)
    whole = grids.Grid.spanning(x.min(), x.max())
    assert distance(histogram.grid.rounded(x), x) < 0.7 * distance(whole.rounded(x), x)
    assert histogram.grid.rounded(np.float32([0]))[0] == 0


@pytest.mark.parametrize(
    "read",
    [
        lambda x: hr.layers.conv(hr.layers.zero_padding(x, 1), 8, 3, name="reader"),
        lambda x: hr.layers.conv(x, 12, 3, groups=2, padding="same", name="reader"),
        lambda x: hr.layers.dense(x, 8, name="reader"),
    ],
    ids=["padded", "grouped", "dense"],
)
def test_one_loud_channel_between_layers_does_not_drown_the_others(read):
    g, loudness = hr.Graph(seed=0), np.float32([1, 1, 1, 1, 1, 200, 1, 1])
    x = hr.layers.conv(g.placeholder("image", "float32", [None, 8, 8, 6]), 8, 1)
    g.outputs = {"y": read(hr.nn.relu(x * loudness))}
    kernel = g["reader/kernel"].value
    quiet = np.repeat(
        loudness.reshape(-1, kernel.shape[-2]).T, 6 if kernel.shape[-2] == 4 else 8, 1
    )
    g.set_value("reader/kernel", kernel / quiet)
    exact = result(g, IMAGES)
    hr.edit.quantize(g, IMAGES)
    assert distance(result(g, IMAGES), exact) < 0.08
    assert distance(g.run(IMAGES)["y"], result(g, IMAGES)) < 2e-3


def test_a_depthwise_filter_makes_up_for_the_smoothing_of_its_input():
    g, loudness = hr.Graph(seed=0), np.float32([1, 1, 200, 1, 1, 1])
    x = g.placeholder("image", "float32", [None, 8, 8, 6]) * loudness
    g.outputs = {"y": hr.layers.depthwise_conv(x, 3, depth_multiplier=2) / np.repeat(loudness, 2)}
    exact = result(g, IMAGES)
    hr.edit.quantize(g, IMAGES)
    assert distance(result(g, IMAGES), exact) < 0.15
