"""Weights in bytes stay so in the export, in the form for which runtimes have integer kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest

import headrace as hr
from headrace.functional.quantization import dequantize, quantize


@pytest.mark.parametrize("shape", [(4, 3, 2, 2), (4, 3, 1, 1), (40, 30, 1, 1)])
def test_onnx_runtime_does_not_round_them_anew(shape, tmp_path):
    g, rng, step, zero = hr.Graph(), np.random.default_rng(0), 1 / 16, np.uint8(128)
    levels = g.constant(rng.integers(0, 256, shape, np.uint8))
    scales = 2.0 ** -rng.integers(6, 14, (shape[0], 1, 1, 1))
    filter = hr.permute_dims(dequantize(levels, scales, zero), (2, 3, 1, 0))
    x = dequantize(g.placeholder("x", "uint8", [1, 5, 5, shape[1]]), step, zero)
    g.outputs = {"y": quantize(hr.nn.conv(x, filter), step, zero)}
    g.save(path := tmp_path / "model.onnx")
    nodes = onnx.load(path).graph.node
    (conv,) = (node for node in nodes if node.op_type == "Conv")
    assert [x.op_type for x in nodes if conv.input[1] in x.output] == ["DequantizeLinear"]
    feeds = {"x": rng.integers(0, 256, (1, 5, 5, shape[1]), np.uint8)}
    (exported,) = onnxruntime.InferenceSession(path).run(None, feeds)
    np.testing.assert_array_equal(exported, g.run(feeds, "y", backend="numpy"))
