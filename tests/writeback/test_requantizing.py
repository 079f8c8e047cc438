"""A quantised model that was dequantised and tuned is quantised again on its way back."""

import contextlib
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import headrace as hr
from formats.onnx.read.texts import parsed
from formats.tflite import writing as tflite
from formats.tflite.recorded import model_bytes
from writeback.tuning import tune

RNG = np.random.default_rng(0)
LEVELS = np.int8([[127, 3, -20], [-40, -127, 9], [5, 60, 127]])
SCALES, BIAS = np.float32([0.01, 0.02, 0.04]), np.int32([100, -200, 300])
AROUND = {"xs": np.float32(0.05), "z": np.int8(0), "ys": np.float32(0.5)}


@pytest.fixture
def tuned(tmp_path):
    """Gives the initialisers of a model that went back with these real weights."""

    def save(nodes, arrays, change, match):
        model = parsed(
            f"g (float[N, D] x) => (float[N, E] y) {{ {nodes} }}", '"": 21, "com.microsoft": 1'
        )
        model.graph.initializer.extend(
            numpy_helper.from_array(np.array(x), k) for k, x in arrays.items()
        )
        onnx.save(model, source := tmp_path / "model.onnx")
        hr.edit.dequantize(g := hr.load(source))
        g.save(source, like=source)
        assert onnx.load(source) == model
        hr.edit.unfreeze(g, list(change))
        for name, value in change.items():
            g.set_value(name, value)
        with pytest.warns(UserWarning, match=match) if match else contextlib.nullcontext():
            g.save(source, like=source)
        return {x.name: numpy_helper.to_array(x) for x in onnx.load(source).graph.initializer}

    return save


def assert_nearest(levels, steps, values):
    assert (abs(levels * steps - values) <= abs(steps) * 0.501).all()


def test_a_scale_grows_with_its_channel_and_the_scale_of_the_bias_follows(tuned):
    nodes = """q = QuantizeLinear(x, xs, z)  a = DequantizeLinear(q, xs, z)
    k = DequantizeLinear<axis = 0>(w, ws)  c = DequantizeLinear<axis = 0>(b, bs)
    y = Gemm<transB = 1>(a, k, c)"""
    arrays = {**AROUND, "w": LEVELS, "ws": SCALES, "b": BIAS, "bs": SCALES * 0.05}
    new = LEVELS * SCALES[:, None] * np.float32([[0.9], [2], [0.33]])
    found = tuned(nodes, arrays, {"w": new}, "1 weight is rounded to int8")
    np.testing.assert_allclose(found["ws"], SCALES * [1, 2, 1], 1e-6)
    np.testing.assert_allclose(found["bs"], found["ws"] * 0.05, 1e-6)
    assert found["b"].tolist() == [100, -100, 300]
    assert found["xs"] == AROUND["xs"]
    assert_nearest(found["w"], found["ws"][:, None], new)


def test_an_integer_product_takes_its_bias_in_the_new_steps(tuned):
    nodes = """q = QuantizeLinear(x, xs, z)
    p = com.microsoft.QGemm(q, xs, z, w, ws, wz, b, ys, z)  y = DequantizeLinear(p, ys, z)"""
    arrays = {**AROUND, "w": LEVELS, "ws": SCALES, "wz": np.zeros(3, "b"), "b": BIAS}
    new = {"w": LEVELS * SCALES * np.float32([3, 1.5, 0.7]), "b": np.float32([1, -2, 0.123])}
    found = tuned(nodes, arrays, new, "2 weights are rounded to int32, int8")
    assert_nearest(found["w"], found["ws"], new["w"])
    assert_nearest(found["b"], found["ws"] * 0.05, new["b"])
    assert (found["xs"], found["ys"]) == (AROUND["xs"], AROUND["ys"])


def test_a_scale_may_be_divided_by_that_of_the_result(tuned):
    nodes = """q = QuantizeLinear(x, xs, z)  p = MatMulInteger(q, w)  s = Add(p, b)
    f = Cast<to = 1>(s)  ratio = Div(both, ys)  steps = Mul(f, ratio)
    r = QuantizeLinear(steps, one, z)  y = DequantizeLinear(r, ys, z)"""
    arrays = {**AROUND, "w": LEVELS, "b": BIAS, "both": SCALES * 0.05, "one": np.float32(1)}
    new = LEVELS * SCALES / AROUND["ys"] * np.float32([2, 1, 0.4])
    found = tuned(nodes, arrays, {"w": new}, "rounded to int8")
    np.testing.assert_allclose(found["both"], SCALES * 0.05 * [2, 1, 1], 1e-6)
    assert (found["b"].tolist(), found["ys"]) == ([50, -200, 300], AROUND["ys"])
    assert_nearest(found["w"], found["both"] / 0.05 / found["ys"], new)


def test_a_dynamic_product_keeps_its_zero_point_and_its_7_bits(tuned):
    nodes = """q, s, o = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, o, wz)
    f = Cast<to = 1>(p)  both = Mul(s, ws)  y = Mul(f, both)"""
    levels = np.uint8([[0, 127], [90, 31]])
    new = (levels - np.float32(60)) * 0.23 + 0.03
    found = tuned(
        nodes, {"w": levels, "ws": np.float32(0.1), "wz": np.uint8(60)}, {"w": new}, "7 bits"
    )
    assert (found["wz"], found["w"].max()) == (60, 127)
    assert_nearest(found["w"] - 60.0, found["ws"], new)


def test_a_scale_that_activations_share_stays_and_the_clipping_is_told(tuned):
    nodes = """q = QuantizeLinear(x, xs, z)  a = DequantizeLinear(q, xs, z)
    k = DequantizeLinear(w, xs, z)  y = MatMul(a, k)"""
    found = tuned(
        nodes, {**AROUND, "w": LEVELS}, {"w": LEVELS * np.float32(0.1)}, "47% of a weight"
    )
    assert found["xs"] == AROUND["xs"]
    assert found["w"].tolist() == np.clip(LEVELS * np.int32(2), -127, 127).tolist()


def test_blocks_of_4_bits_are_packed_again(tuned):
    nodes = "y = com.microsoft.MatMulNBits<K = 24, N = 2, bits = 4, block_size = 16>(x, w, ws)"
    arrays = {
        "w": RNG.integers(256, size=(2, 2, 8), dtype="B"),
        "ws": np.float32([0.1, -0.1, 0, 9]),
    }
    new = RNG.uniform(-3, 3, (2, 24)).astype("f")
    found = tuned(nodes, arrays, {"w": new}, "4 bits")
    levels = np.stack([found["w"] & 15, found["w"] >> 4], -1).reshape(2, 32)[:, :24] - 8.0
    assert_nearest(levels, found["ws"].repeat(16).reshape(2, 32)[:, :24], new)
    assert found["ws"][3] == 9


def test_one_weight_may_have_become_a_float_by_itself(tmp_path):
    text = "g (float[N, 3] x) => (float[N, 3] y) { k = DequantizeLinear(w, ws) y = MatMul(x, k) }"
    (model := parsed(text)).graph.initializer.extend(
        [numpy_helper.from_array(LEVELS, "w"), numpy_helper.from_array(np.float32(0.5), "ws")]
    )
    onnx.save(model, source := tmp_path / "model.onnx")
    g = hr.load(source)
    hr.edit.replace(g, "k", g.constant(LEVELS.T * np.float32(0.5)))
    g.save(source, like=source)
    assert (
        numpy_helper.to_array(onnx.load(source).graph.initializer[0]).tolist() == LEVELS.T.tolist()
    )


def test_a_nan_has_no_level(tuned):
    with pytest.raises(hr.GraphError, match="'w' holds a NaN"):
        nodes = "k = DequantizeLinear(w, xs)  y = MatMul(x, k)"
        tuned(nodes, {**AROUND, "w": LEVELS}, {"w": np.full((3, 3), np.nan)}, None)


def test_hybrid_weights_that_are_called_unsigned_stay_signed(tmp_path):
    main = (file := tflite.File()).main
    weights = main.constant("w", LEVELS.view(np.uint8), 0.01)
    main.op("FULLY_CONNECTED", [main.input("x", [1, 3]), weights, -1], "y")
    (source := tmp_path / "source.tflite").write_bytes(file.bytes())
    hr.edit.dequantize(g := hr.load(source))
    g.set_value("w", LEVELS * np.float32(-0.0201))
    with warnings.catch_warnings(action="ignore"):
        g.save(source, like=source)
    copy = hr.load(source)
    assert copy["w"].value.view(np.int8).tolist() == (-LEVELS).tolist()
    np.testing.assert_allclose(copy["w/scale"].value, 0.0201, 1e-6)


@pytest.mark.filterwarnings("ignore:.*are rounded to")
@pytest.mark.parametrize("name", ["int8 lstm", "int16 images"])
def test_unfreeze_chooses_only_what_can_go_back(name, tmp_path):
    """Not the tables of an integer sigmoid, nor zeros that stand in for two layers' biases."""
    (source := tmp_path / "source.tflite").write_bytes(model_bytes(name))
    hr.edit.dequantize(g := hr.load(source))
    values = tune(g)
    g.save(source, like=source)
    hr.edit.dequantize(copy := hr.load(source))
    for key, value in values.items():
        np.testing.assert_allclose(copy[key].value, value, atol=abs(value).max() / 50)


def test_a_table_whose_rows_go_on_as_levels_keeps_its_scale(tmp_path):
    main = (file := tflite.File()).main
    table = main.constant("table", LEVELS, 0.5)
    rows = main.tensor("rows", [2, 3], "int8", 0.5)
    main.op("GATHER", [table, main.input("ids", [2], "int32")], rows)
    (source := tmp_path / "model.tflite").write_bytes(file.bytes())
    hr.edit.dequantize(g := hr.load(source))
    g.set_value("table", LEVELS)
    with pytest.warns(UserWarning, match="rounded to int8"):
        g.save(source, like=source)
    assert (
        hr.load(source)["table"].value.tolist() == np.clip(LEVELS * np.int32(2), -127, 127).tolist()
    )


def test_a_model_that_keeps_some_levels_after_dequantising_goes_back(tmp_path):
    (source := tmp_path / "model.tflite").write_bytes(model_bytes("int8 windows"))
    hr.edit.dequantize(g := hr.load(source))
    g.save(source, like=source)
    assert source.read_bytes() == model_bytes("int8 windows")
