"""ONNX models take new weights, wherever they hold them."""

import hashlib

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import headrace as hr
from formats.onnx.read.texts import parsed
from writeback.tuning import files_in, tune

NESTED = """
g (float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}, float[2] unused = {0, 0}> {
    a = Mul(x, w)
    b = If(c) <
        then_branch = branch () => (float[2] r) <float[2] w2 = {3, 3}> { r = Add(a, w2) },
        else_branch = branch () => (float[2] r) <float[2] w2 = {3, 3}> { r = Sub(a, w2) }
    >
    y = own.f(b)
}
<domain: "own", opset_import: ["": 21]>
f (v) => (u) { k = Constant<value = float[2] {5, 6}>()  u = Mul(v, k) }
"""


def test_weights_change_in_branches_and_in_functions(tmp_path):
    onnx.save(model := parsed(NESTED, '"": 21, "own": 1'), source := tmp_path / "model.onnx")
    g = hr.load(source)
    for x in g.tensors:
        if x.producer.kind == "constant" and x.shape == (2,):
            is_subtracted = any(node.kind == "subtract" for node in x.readers)
            g.set_value(x, x.value + (20 if is_subtracted else 10))
    g.save(source, like=source)

    copy = onnx.load(source)
    for each, steps in ((model, [10, 10, 10, 20, 10]), (copy, [0] * 5)):
        branches = (a.g.initializer[0] for a in each.graph.node[1].attribute)
        held = [*each.graph.initializer, *branches, each.functions[0].node[0].attribute[0].t]
        for tensor, step in zip(held, steps, strict=True):
            values = numpy_helper.to_array(tensor) + np.float32(step)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    assert copy == model


def test_external_data_is_copied_under_the_new_name_with_its_checksum(tmp_path):
    model = parsed("g (float[N, 3] x) => (float[N, 3] y) { p = MatMul(x, w) y = Add(p, b) }")
    arrays = {"w": np.eye(3, dtype="f"), "b": np.float32([1, 2, 3])}
    model.graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in arrays.items())
    source = tmp_path / "model.onnx"
    onnx.save(model, source, save_as_external_data=True, location="weights", size_threshold=0)
    model.graph.initializer[0].external_data.add(key="checksum", value="stale")
    source.write_bytes(model.SerializeToString())
    before, g = files_in(tmp_path), hr.load(source)
    g.set_value("b", [7, 8, 9])
    g.save(tmp_path / "tuned.onnx", like=source)

    after = files_in(tmp_path)
    assert before.items() < after.items()
    assert after.keys() - before.keys() == {"tuned.onnx", "tuned_weights"}
    header = onnx.load(tmp_path / "tuned.onnx", load_external_data=False).graph.initializer[0]
    assert header.external_data[-1].value == hashlib.sha1(after["tuned_weights"]).hexdigest()
    w, b = map(numpy_helper.to_array, onnx.load(tmp_path / "tuned.onnx").graph.initializer)
    assert (w.tolist(), b.tolist()) == (np.eye(3).tolist(), [7, 8, 9])


def test_a_linear_model_has_its_weights_in_attributes(tmp_path):
    def model(coefficients, intercepts):
        options = f"targets = 2, coefficients = {coefficients}, intercepts = {intercepts}"
        node = f"y = ai.onnx.ml.LinearRegressor<{options}>(x)"
        text = f"g (float[N, 3] x) => (float[N, 2] y) {{ {node} }}"
        return parsed(text, '"": 21, "ai.onnx.ml": 1')

    onnx.save(model([1.0, 7.0, -3.0, 4.0, 0.5, 6.0], [9.0, -2.0]), source := tmp_path / "a.onnx")
    for x in hr.edit.unfreeze(g := hr.load(source)).values():
        g.set_value(x, x.value * 2)
    g.save(source, like=source)
    assert onnx.load(source) == model([2.0, 14.0, -6.0, 8.0, 1.0, 12.0], [18.0, -4.0])


def test_a_model_in_float16_is_tuned_in_float32_and_goes_back(tmp_path):
    model = parsed("g (float16[N, 2] x) => (float16[N, 2] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.float16([[1, 5], [-3, 2]]), "w"))
    onnx.save(model, source := tmp_path / "model.onnx")
    hr.edit.set_precision(g := hr.load(source), "float32")
    new = tune(g)
    with pytest.warns(UserWarning, match="rounded to float16"):
        g.save(source, like=source)
    stored = numpy_helper.to_array(onnx.load(source).graph.initializer[0])
    np.testing.assert_array_equal(stored, new["w"].astype(np.float16), strict=True)


def test_a_freed_batch_is_fixed_again(tmp_path):
    text = """g (float[1, 2, 2] x) => (float[1, 1] y)
    <int64[2] flat = {1, 4}, float[4, 1] w = {1, -7, 3, 2}>
    { r = Reshape(x, flat) y = MatMul(r, w) }"""
    onnx.save(parsed(text), source := tmp_path / "model.onnx")
    hr.edit.free_batch(g := hr.load(source))
    g.set_value("w", np.ones((4, 1)))
    g.save(source, like=source)
    flat, w = map(numpy_helper.to_array, onnx.load(source).graph.initializer)
    assert (flat.tolist(), w.tolist()) == ([1, 4], [[1]] * 4)
