"""Large tensors, whose data goes around protobuf as a model is read and written."""

import io

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import headrace as hr
from headrace.formats.onnx.wire import field_header

VALUES = np.arange(40_000) % 7


def model_with(nodes=(), initialisers=()):
    output = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph(nodes, "main", [], [output], initialisers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def as_initialiser(array):
    return model_with(
        [helper.make_node("Identity", ["w"], ["y"])], [numpy_helper.from_array(array, "w")]
    )


def as_attribute(array):
    return model_with(
        [helper.make_node("Constant", [], ["y"], value=numpy_helper.from_array(array))]
    )


def in_branches(array):
    bodies = {
        "then_branch": as_initialiser(array[::-1]).graph,
        "else_branch": as_attribute(array).graph,
    }
    node = helper.make_node("If", ["c"], ["y"], **bodies)
    return model_with([node], [numpy_helper.from_array(np.array(False), "c")])


def result(g):
    return g.run({}, g.outputs["y"], backend="numpy")


@pytest.mark.parametrize("build", [as_initialiser, as_attribute, in_branches])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "bool"])
def test_a_large_tensor_is_read_wherever_it_lies_and_outlives_its_file(tmp_path, build, dtype):
    array, path = VALUES.astype(dtype).reshape(200, 200), tmp_path / "m.onnx"
    path.write_bytes(data := build(array).SerializeToString())
    graphs = hr.load(path), hr.load(io.BytesIO(data))
    path.write_bytes(bytes(len(data)))
    for g in graphs:
        np.testing.assert_array_equal(result(g), array, strict=True)


@pytest.mark.parametrize("split", [0, 3, 20_000])
def test_a_long_list_of_floats_is_read_in_however_many_parts(split):
    def field(number, value):
        return field_header(number, len(value)) + value

    w = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=VALUES.shape)
    parts = w, *(TensorProto(float_data=x.tolist()) for x in np.split(VALUES, [split]))
    stored = field(7, field(5, b"".join(x.SerializeToString() for x in parts)))
    data = model_with([helper.make_node("Identity", ["w"], ["y"])]).SerializeToString() + stored
    assert len(onnx.load_from_string(data).graph.initializer[0].float_data) == len(VALUES)
    np.testing.assert_array_equal(result(hr.load(io.BytesIO(data))), VALUES)


def test_a_large_tensor_of_half_bytes_is_unpacked():
    packed = (VALUES[::2] + 16 * VALUES[1::2]).astype("uint8").tobytes()
    w = TensorProto(name="w", data_type=TensorProto.UINT4, dims=VALUES.shape, raw_data=packed)
    model = model_with([helper.make_node("Cast", ["w"], ["y"], to=TensorProto.INT32)], [w])
    np.testing.assert_array_equal(result(hr.load(io.BytesIO(model.SerializeToString()))), VALUES)


def test_a_large_tensor_that_is_cut_off_or_misshapen_is_refused(tmp_path):
    model, path = as_initialiser(VALUES), tmp_path / "m.onnx"
    path.write_bytes(model.SerializeToString()[:100_000])
    with pytest.raises(hr.FormatError, match="cut off"):
        hr.load(path)
    model.graph.initializer[0].dims[0] += 1
    onnx.save(model, path)
    with pytest.raises(hr.FormatError, match="'w' does not fit"):
        hr.load(path)


def test_protobuf_reads_the_large_tensors_that_are_written(tmp_path):
    g, array = hr.Graph(), VALUES.astype("float32").reshape(100, 400).T
    g.outputs = {"y": g.placeholder("x", "float32", [None, 400]) @ g.variable("w", array)}
    g.save(tmp_path / "m.onnx")
    (stored,) = onnx.load(tmp_path / "m.onnx").graph.initializer
    np.testing.assert_array_equal(numpy_helper.to_array(stored), array, strict=True)
