"""The `onnx.backend` interface."""

import numpy as np
import pytest
from onnx import helper

import headrace as hr
from formats.onnx.read.texts import parsed
from headrace import onnx_backend

MODEL = parsed("""g (float[2] a, optional(string[1]) b) => (float[2] y, optional(string[1]) z)
    { y = Neg(a)  z = Identity(b) }""")


def test_inputs_and_outputs_go_by_place_and_by_name():
    prepared = onnx_backend.prepare(MODEL, backend="numpy")
    results = prepared.run([np.float32([1, 2]), ["é"]])
    assert (results[0].tolist(), results["z"].tolist()) == ([-1, -2], ["é"])
    assert prepared.run({"a": [1, 2]}).z is None
    assert onnx_backend.run_model(MODEL, [[3, 4], None]).y.tolist() == [-3, -4]
    with pytest.raises(hr.FeedError, match="takes 'a', 'b', but was given 1"):
        prepared.run([[1, 2]])


def test_one_node_in_a_chosen_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert onnx_backend.run_node(node, [x], backend="numpy")[0].max() == 0.5
    assert onnx_backend.run_node(node, [x], backend="numpy", opset_version=11)[0].max() == 0.25


def test_what_is_compatible():
    foreign = parsed("g (float[2] x) => (float[2] y) { y = com.acme.Op(x) }")
    assert onnx_backend.is_compatible(MODEL) and not onnx_backend.is_compatible(foreign)
    assert onnx_backend.supports_device("CPU") and not onnx_backend.is_compatible(MODEL, "CUDA:1")
