"""`hr.edit.dequantize`, on what ONNX Runtime's quantiser and our own make of float models."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime import quantization

import headrace as hr
from edit.quantised_models import IMAGES, TOKENS, convnet, distance, encoder, result
from headrace.functional.quantization import dequantize, quantize, quantize_dynamically
from headrace.ir.metadata import Quantization

MODELS = {"convnet": (convnet, IMAGES), "encoder": (encoder, TOKENS)}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.left = [feeds]

    def get_next(self):
        return self.left.pop() if self.left else None


def by_onnx_runtime(g, data, form, folder):
    source, path = folder / "float.onnx", folder / "small.onnx"
    g.save(source)
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(
            source,
            path,
            Samples(data),
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    return hr.load(path)


def assert_is_the_float_graph(g, exact, data, tolerance):
    """It is near that graph, and its weights have about the size of that graph's."""
    assert not {"quantize", "requantize", "matmul_nbits"} & {node.kind for node in g.nodes}
    assert distance(result(g, data), result(exact, data)) < tolerance
    kernels = [x for x in hr.edit.unfreeze(g).values() if sum(n > 1 for n in x.shape) > 1]
    assert len(kernels) == sum(x.ndim > 1 for x in exact.variables.values())
    assert all(0.01 < abs(x.value).max() < 5 for x in kernels)
    gradients = hr.grad(hr.sum(g.outputs["y"]), kernels)
    assert all(x.any() for x in g.run(data, list(gradients), backend="numpy"))


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("model", MODELS)
def test_what_onnx_runtime_quantised(model, form, tmp_path):
    build, data = MODELS[model]
    g = by_onnx_runtime(build(), data, form, tmp_path)
    hr.edit.dequantize(g)
    assert_is_the_float_graph(g, build(), data, 0.03)
    g.save(tmp_path / "again.onnx")
    again = onnxruntime.InferenceSession(tmp_path / "again.onnx").run(None, data)[0]
    assert distance(again, result(g, data)) < 1e-5


def test_what_was_padded_with_a_computed_zero_point_is_padded_with_zeros():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [3])
    levels, scale, zero = quantize_dynamically(x)
    g.outputs = {"y": dequantize(hr.pad(levels, [(1, 1)], value=zero), scale, zero)}
    hr.edit.dequantize(g)
    y = result(g, {"x": np.float32([-0.3, 0.1, 0.7])})
    np.testing.assert_allclose(y, [0, -0.3, 0.1, 0.7, 0], 1e-6)


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("way", ["calibrated", "dynamic", 8, 4])
@pytest.mark.parametrize("model", MODELS)
def test_what_we_quantised(model, way, exported, tmp_path):
    build, data = MODELS[model]
    options = {"calibrated": {"data": data}, "dynamic": {}}.get(way, {"weights_only": way})
    hr.edit.quantize(g := build(), **options)
    if exported:
        g.save(tmp_path / "small.onnx")
        g = hr.load(tmp_path / "small.onnx")
    hr.edit.dequantize(g)
    assert_is_the_float_graph(g, build(), data, 0.2 if way == 4 else 0.03)


def test_inputs_and_outputs_become_real_numbers_within_their_ranges():
    g = hr.Graph()
    x = g.placeholder("x", "uint8", [None])
    g.ir.metadata.quantization[x] = Quantization(g.constant(0.5), g.constant(10, "uint8"))
    levels = quantize(dequantize(x, 0.5, 10) * 2, 0.25, np.int8(-128))
    g.outputs = {"y": hr.reshape(levels, [1, -1], name="row"), "top": hr.argmax(levels, 0)}
    hr.edit.dequantize(g)
    assert [g[name].dtype for name in ("x", "row")] == ["float32"] * 2
    results = g.run({"x": [-1, 0.3, 100]}, backend="numpy")
    np.testing.assert_allclose(results["y"], [[0, 0.6, 63.75]])
    assert results["top"] == 2


def test_a_float_graph_gives_the_same_afterwards():
    hr.edit.dequantize(g := convnet())
    np.testing.assert_array_equal(result(g, IMAGES), result(convnet(), IMAGES))


def test_a_gradient_through_levels_names_the_edit():
    hr.edit.quantize(g := convnet(), IMAGES)
    with pytest.raises(hr.Error, match=r"hr\.edit\.dequantize"):
        hr.grad(hr.sum(g.outputs["y"]), g["image"])
    g.losses = {"loss": hr.sum(g.outputs["y"])}
    with pytest.raises(hr.Error, match=r"hr\.edit\.dequantize"):
        hr.fit(g, IMAGES, optimizer=hr.optim.SGD(), backend="numpy")


def calibrated_line(slope, scale, zero, **options):
    """y = slope * x, through levels."""
    g = hr.Graph()
    y = g.placeholder("x", "float32", [None]) * g.variable("slope", np.float32(slope))
    g.outputs = {"y": dequantize(quantize(y, scale, zero), scale, zero)}
    hr.edit.dequantize(g, **options)
    return g


def fitted_slope(g, wanted):
    g.losses = {"loss": hr.mean((g.outputs["y"] - wanted * g["x"]) ** 2)}
    options = {"optimizer": hr.optim.SGD(0.2), "progress": False, "backend": "numpy"}
    hr.fit(g, {"x": np.float32([0.9, 1])}, epochs=40, **options)
    return g["slope"].value


@pytest.mark.parametrize("slope", [-3, 3])
def test_a_fit_brings_back_what_has_left_its_range(slope, tmp_path):
    calibrated_line(slope, 0.01, np.int8(0)).save(tmp_path / "line.hr")
    g = hr.load(tmp_path / "line.hr")
    assert g.run({"x": [1]}, hr.grad(g.outputs["y"], g["slope"]), backend="numpy") == 0
    np.testing.assert_allclose(fitted_slope(g, 0.5), 0.5, 1e-3)


def test_a_fit_leaves_a_range_only_if_that_is_dropped():
    assert 1.27 / 0.9 < fitted_slope(calibrated_line(1, 0.01, np.int8(0)), 3) < 2
    free = calibrated_line(1, 0.01, np.int8(0), keep_ranges=False)
    np.testing.assert_allclose(fitted_slope(free, 3), 3, 1e-3)


def test_a_graph_that_is_cut_at_a_bound_can_be_fitted():
    g = calibrated_line(1, 0.01, np.int8(0))
    g.outputs = {"y": g.outputs["y"] * g.variable("gain", np.float32(1))}
    part = hr.edit.extract(g, {"x": "maximum"})
    part.losses = {"loss": hr.mean((part.outputs["y"] - 0.5 * part.inputs["x"]) ** 2)}
    options = {"optimizer": hr.optim.SGD(0.2), "progress": False, "backend": "numpy"}
    hr.fit(part, {"x": np.float32([0.9, 1])}, epochs=40, **options)
    np.testing.assert_allclose(part["gain"].value, 0.5, 1e-3)


def test_a_fit_gets_no_gradient_through_a_relu_that_is_off():
    assert fitted_slope(calibrated_line(-1, 0.01, np.uint8(0)), 0.5) == -1


@pytest.mark.parametrize(
    ("scale", "zero", "bounds"),
    [
        (6 / 255, 0, (0, 6)),
        (4.3 / 255, 0, (0, 6)),
        (9.3 / 255, 0, (0, 50)),
        (2 / 255, 128, (-1, 1)),
        (2.3 / 255, 128, (-50, 50)),
    ],
)
def test_a_bound_that_may_be_an_activation_outlives_the_ranges(scale, zero, bounds):
    g = calibrated_line(1, scale, np.uint8(zero), keep_ranges=False)
    np.testing.assert_allclose(result(g, {"x": np.float32([-50, 50])}), bounds, atol=scale)
